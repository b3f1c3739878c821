"""LangChain's `create_agent`, with LangGraph's SQLite saver."""

import asyncio
import sqlite3
from functools import cached_property

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.peers import KEY, MODEL, PROMPT, look_up


class Contender:
    def __init__(self, url, path, tool=look_up, **settings):
        model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY)
        saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
        self.agent = create_agent(model, [tool], system_prompt=PROMPT, checkpointer=saver, **settings)
        self.loop, self.path = asyncio.Runner(), path

    @cached_property
    def async_agent(self):
        self.opened = AsyncSqliteSaver.from_conn_string(self.path)
        return self.agent.copy({"checkpointer": self.loop.run(self.opened.__aenter__())})

    def run(self, text, thread):
        return self.agent.invoke(*_turn(text, thread))["messages"][-1].content

    def arun(self, text, thread):
        return self.loop.run(self.async_agent.ainvoke(*_turn(text, thread)))["messages"][-1].content

    def stream(self, text, thread):
        return "".join(chunk.content for chunk, _ in self.agent.stream(*_turn(text, thread), stream_mode="messages"))


def _turn(text, thread):
    return {"messages": [("user", text)]}, {"configurable": {"thread_id": thread}}
