"""Agno, with `SqliteDb`, the whole history in the context and its telemetry off."""

import asyncio

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat

from benchmarks.peers import KEY, MODEL, PROMPT, look_up


class Contender:
    def __init__(self, url, path, tool=look_up):
        self.agent = Agent(
            id="shop",  # by which another process finds its runs
            model=OpenAIChat(id=MODEL, base_url=url, api_key=KEY),
            instructions=PROMPT,
            tools=[tool],
            db=SqliteDb(db_file=path),
            add_history_to_context=True,
            num_history_runs=1_000_000,
            telemetry=False,
        )
        self.loop = asyncio.Runner()

    def run(self, text, thread):
        return self.agent.run(text, session_id=thread).content

    def arun(self, text, thread):
        return self.loop.run(self.agent.arun(text, session_id=thread)).content

    def stream(self, text, thread):
        return "".join(event.content or "" for event in self.agent.run(text, session_id=thread, stream=True))
