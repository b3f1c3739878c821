"""Sending what the journal does not have yet, such as a reply's text, from a worker to the servers.

It goes by NOTIFY and is not stored. A piece that is lost only comes later, with the whole reply.
"""

import time
from contextlib import suppress

import psycopg
from pydantic import BaseModel

from signoff.events import Event, Reasoning, StepStart, Text, ToolStart
from signoff.nodes.invocation import Invocation
from signoff.persistence.database import Database

CHANNEL = "signoff_live"

_MAX_BYTES = 7_999
_PIECE_CHARS = 800
_TEXT_SECONDS = 0.05


class Notice(BaseModel):
    """News of a thread. With no `event` it says that the journal has more."""

    thread_id: str
    after: int = 0
    """The journal entry that the event follows."""
    event: StepStart | Text | Reasoning | ToolStart | None = None


class Broadcast:
    """The listener of a streamed run."""

    left = False

    def __init__(self, database: Database, thread_id: str) -> None:
        self._database, self._thread_id = database, thread_id
        self._next_text = 0.0

    def follow(self, invocation: Invocation) -> None:
        self._invocation, invocation.listener = invocation, self

    def put(self, event: Event) -> None:
        if isinstance(event, Text | Reasoning):
            # What the model writes during this pause comes as one piece, which spares the database a statement a word.
            time.sleep(max(0.0, self._next_text - time.monotonic()))
            for start in range(0, len(event.text), _PIECE_CHARS):
                self._send(event.model_copy(update={"text": event.text[start : start + _PIECE_CHARS]}))
            self._next_text = time.monotonic() + _TEXT_SECONDS
        elif isinstance(event, StepStart | ToolStart):
            self._send(event)
        else:
            self.nudge()

    def wait(self) -> None:
        """Readers never hold a worker up."""

    def nudge(self) -> None:
        self._notify(Notice(thread_id=self._thread_id))

    def _send(self, event: StepStart | Text | Reasoning | ToolStart) -> None:
        self._notify(Notice(thread_id=self._thread_id, after=self._invocation.log.entries[-1].seq, event=event))

    def _notify(self, notice: Notice) -> None:
        payload = notice.model_dump_json()
        if len(payload.encode()) <= _MAX_BYTES:
            with suppress(psycopg.Error), self._database.read() as sql:
                sql.execute("SELECT pg_notify(?, ?)", (CHANNEL, payload))
