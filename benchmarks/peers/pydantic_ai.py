"""Pydantic AI, keeping each run's new messages in SQLite as its chat example does."""

import asyncio
import sqlite3

from pydantic_ai import Agent, ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers import KEY, MODEL, PROMPT, look_up


class Contender:
    def __init__(self, url, path, tool=look_up, **settings):
        model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=KEY))
        self.agent = Agent(model, instructions=PROMPT, tools=[tool], **settings)
        self.loop = asyncio.Runner()
        self.store = sqlite3.connect(path)
        self.store.executescript("""PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS messages (thread, list);
            CREATE INDEX IF NOT EXISTS threads ON messages (thread)""")

    def run(self, text, thread):
        result = self.loop.run(self.agent.run(text, message_history=self._load(thread)))
        self._save(thread, result)
        return result.output

    arun = run

    def stream(self, text, thread):
        async def read():
            async with self.agent.run_stream(text, message_history=self._load(thread)) as result:
                pieces = [piece async for piece in result.stream_text(delta=True)]
            self._save(thread, result)
            return "".join(pieces)

        return self.loop.run(read())

    def _load(self, thread):
        rows = self.store.execute("SELECT list FROM messages WHERE thread = ? ORDER BY rowid", (thread,))
        return [message for (stored,) in rows for message in ModelMessagesTypeAdapter.validate_json(stored)]

    def _save(self, thread, result):
        with self.store:
            self.store.execute("INSERT INTO messages VALUES (?, ?)", (thread, result.new_messages_json()))
