"""The OpenAI Agents SDK, with `SQLiteSession` and its tracing off."""

import asyncio
from contextlib import closing

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.peers import KEY, MODEL, PROMPT, look_up


class Contender:
    def __init__(self, url, path, tool=look_up, **options):
        set_tracing_disabled(True)
        model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key=KEY))
        self.agent = Agent(name="shop", instructions=PROMPT, model=model, tools=[function_tool(tool, **options)])
        self.loop, self.path = asyncio.Runner(), path

    def run(self, text, thread):
        with closing(SQLiteSession(thread, self.path)) as session:
            return self.loop.run(Runner.run(self.agent, text, session=session)).final_output

    arun = run

    def stream(self, text, thread):
        async def read(session):
            events = Runner.run_streamed(self.agent, text, session=session).stream_events()
            raw = [event.data async for event in events if event.type == "raw_response_event"]
            return "".join(data.delta for data in raw if data.type == "response.output_text.delta")

        with closing(SQLiteSession(thread, self.path)) as session:
            return self.loop.run(read(session))
