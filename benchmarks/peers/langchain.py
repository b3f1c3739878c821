"""LangChain's `create_agent`, with LangGraph's SQLite saver."""

import sqlite3

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from benchmarks.peers import KEY, MODEL, PROMPT, REFUND, look_up


class Contender:
    def __init__(self, url, path):
        business = sqlite3.connect(path, check_same_thread=False)

        def refund(order_id: int) -> str:
            """Refund an order."""
            with business:
                business.execute(REFUND)
            return f"Order {order_id} is refunded."

        model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY)
        shared = {"system_prompt": PROMPT, "checkpointer": SqliteSaver(sqlite3.connect(path, check_same_thread=False))}
        self.agent = create_agent(model, [look_up], **shared)
        self.gated = create_agent(model, [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})], **shared)

    def run(self, text, thread):
        return self.agent.invoke(*_turn(text, thread))["messages"][-1].content

    def stream(self, text, thread):
        return "".join(chunk.content for chunk, _ in self.agent.stream(*_turn(text, thread), stream_mode="messages"))

    def approve(self, text, thread):
        input, config = _turn(text, thread)
        assert self.gated.invoke(input, config)["__interrupt__"]
        return self.gated.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)["messages"][-1].content


def _turn(text, thread):
    return {"messages": [("user", text)]}, {"configurable": {"thread_id": thread}}
