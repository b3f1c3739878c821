"""The limit on model calls across workers. Each call waits for a permit: an empty job in a rate-limited queue."""

import dataclasses
import re
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from dbos import DBOS

from signoff.errors import InvalidInputError
from signoff.llm.model import Check, Model
from signoff.llm.reply import Reply
from signoff.persistence.database import Database
from signoff.runs.invocation import Invocation
from signoff.runs.journal.records import Handback

_PERIODS = {"second": 1.0, "minute": 60.0}
_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.01, 0.1


class Rate(NamedTuple):
    """At most `calls` model calls in any period of `seconds`."""

    calls: int
    seconds: float

    @classmethod
    def parse(cls, text: str) -> "Rate":
        found = re.fullmatch(r"([1-9][0-9]{0,8})/(second|minute)", text.strip())
        if found is None:
            raise InvalidInputError(f"{text!r:.80} is not a rate.", hint="Write it like 600/minute or 10/second.")
        return cls(int(found[1]), _PERIODS[found[2]])


class Draining(Exception):
    """The worker is stopping, and no longer gets permits."""


def permit() -> None:
    """An empty job. Leaving the rate-limited queue is what grants the permit."""


class Pacer:
    """Makes one worker's model calls wait their turn."""

    def __init__(self, database: Database, queue: str, search: Callable[[], None], draining: threading.Event) -> None:
        self._database, self._queue, self._search, self._draining = database, queue, search, draining
        self._next_search = 0.0

    def pace(self, invocation: Invocation) -> None:
        def wait(check: Check) -> None:
            if self._draining.is_set() or not self._get_permit(check):
                invocation.record(Handback())  # so that a rolling restart does not look like a run that crashes
                raise Draining

        paced = cast(Model, _Paced(invocation.preset.model, wait))
        invocation.preset = dataclasses.replace(invocation.preset, chat_model=paced)
        invocation.pace = self.pace

    def _get_permit(self, check: Check) -> bool:
        """Wait for a permit. Returns false if the worker begins to drain first."""
        identity = DBOS.enqueue_workflow(self._queue, permit).workflow_id
        self._search()
        pause = _FIRST_POLL_SECONDS
        while not self._draining.wait(pause):
            check()
            # Poll the status and not the result, which would be late if the worker that dequeued the job has died.
            with self._database.read() as sql:
                query = "SELECT 1 FROM dbos.workflow_status WHERE workflow_uuid = ? AND status = 'ENQUEUED'"
                if not sql.execute(query, (identity,)).fetchall():
                    return True
            if time.monotonic() >= self._next_search:  # one search serves all the calls that wait
                self._next_search = time.monotonic() + _POLL_SECONDS
                self._search()
            pause = min(2 * pause, _POLL_SECONDS)
        return False


class _Paced:
    """A model whose replies and summaries each wait for a permit."""

    def __init__(self, model: Model, wait: Callable[[Check], None]) -> None:
        self._model, self._wait = model, wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def call(self, *args: Any, check: Check, **options: Any) -> Reply:
        self._wait(check)
        return self._model.call(*args, check=check, **options)

    def summarize(self, *args: Any, check: Check) -> Reply:
        self._wait(check)
        return self._model.summarize(*args, check=check)
