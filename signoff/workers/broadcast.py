"""Sending a streamed run's text, and the starts of its steps and calls, to the servers as they happen."""

import time

from signoff.encoding import clean
from signoff.events import Event, Reasoning, StepStart, Text, ToolEnd, ToolStart
from signoff.persistence.database import Database
from signoff.runs.invocation import Invocation
from signoff.runs.live import News

_PIECE_CHARS = 800
"""Short enough to fit the 8,000 bytes of a PostgreSQL NOTIFY, even if every character is escaped."""
_TEXT_SECONDS = 0.05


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
            # Text that arrives during this sleep is joined into one event, so there is not one NOTIFY for each word.
            time.sleep(max(0.0, self._next_text - time.monotonic()))
            for start in range(0, len(event.text), _PIECE_CHARS):
                self._send(event.model_copy(update={"text": clean(event.text[start : start + _PIECE_CHARS])}))
            self._next_text = time.monotonic() + _TEXT_SECONDS
        elif isinstance(event, StepStart | ToolStart):
            self._send(event)
        elif isinstance(event, ToolEnd):
            News(thread_id=self._thread_id, after=event.seq or 0, ended=event.call_id).send(self._database)
        else:
            self.nudge()

    def wait(self) -> None:
        """Does nothing, since a worker never waits for its readers."""

    def nudge(self) -> None:
        News(thread_id=self._thread_id).send(self._database)

    def _send(self, event: StepStart | Text | Reasoning | ToolStart) -> None:
        News(thread_id=self._thread_id, after=self._invocation.log.entries[-1].seq, event=event).send(self._database)
