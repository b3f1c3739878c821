"""When a worker searches the queue of runs: on news of a job, or of room for one, and not by the clock.

The trigger that queues a job also sends a notification, which every worker gets. If all of them searched, all but one
would do so in vain, at up to ten statements each. So they take turns by the run's number. With four workers and run 6,
the third searches at once. The others ask 50 ms later whether a job still waits, in case that worker is full or dead.

While jobs wait and this worker has room, it goes on searching ten times a second. That covers a search that lost a
race, and a job that waits for the one before it in its thread.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from selectors import EVENT_READ, DefaultSelector

import psycopg

from signoff.errors import AgentPipelineError
from signoff.persistence.postgres.database import PostgresDatabase
from signoff.workers.queues import RUNS
from signoff.workers.roster import Roster

CHANNEL = "signoff_jobs"
"""A notification has the number of the run, a space and the schema."""
_BACKLOG = """SELECT worker_concurrency, EXISTS (SELECT FROM dbos.workflow_status
    WHERE queue_name = q.name AND status = 'ENQUEUED') FROM dbos.queues q WHERE name = ?"""
_OUTAGE = (psycopg.Error, AgentPipelineError)
"""The heartbeat reports it."""
_OTHERS_TURN_SECONDS, _AGAIN_SECONDS, _QUIET_SECONDS = 0.05, 0.1, 5.0
_OUTCOME_SECONDS = 0.01
"""Time for DBOS to record a job's end, which is when it has room for the next."""


class Lookout:
    """Calls `search` whenever this worker may be able to take a job, until `stopping` is set."""

    def __init__(
        self, database: PostgresDatabase, schema: str, roster: Roster, concurrency: int, stopping: threading.Event
    ) -> None:
        self._database, self._schema, self._roster, self._stopping = database, schema, roster, stopping
        self._concurrency = concurrency
        self._running: set[object] = set()
        self._news = threading.Event()
        self._delay = 0.0

    def start(self, search: Callable[[], None]) -> None:
        self._search = search
        for work in (self._listen, self._watch):
            threading.Thread(target=work, name="signoff-lookout", daemon=True).start()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Count a job as under way."""
        self._running.add(job := object())
        try:
            yield
        finally:
            self._running.discard(job)
            self._look(_OUTCOME_SECONDS)

    def _look(self, delay: float = 0.0) -> None:
        """Ask after a delay whether jobs wait, and search if they do."""
        self._delay = delay
        self._news.set()

    def _has_room(self) -> bool:
        return len(self._running) < self._concurrency

    def _listen(self) -> None:
        while not self._stopping.is_set():
            with suppress(*_OUTAGE), self._database.connect() as connection, DefaultSelector() as selector:
                connection.execute(f"SET idle_session_timeout = 0; LISTEN {CHANNEL}".encode())
                self._look()  # for the jobs that came while nobody listened
                selector.register(connection.fileno(), EVENT_READ)
                while not self._stopping.is_set():
                    for notification in connection.notifies(timeout=0):
                        self._hear(notification.payload)
                    selector.select(_QUIET_SECONDS)  # psycopg's own wait would wake ten times a second
            self._stopping.wait(0.5)

    def _hear(self, payload: str) -> None:
        number, _, schema = payload.partition(" ")
        if schema == self._schema and number.isdecimal() and self._has_room():
            if self._roster.has_turn(int(number)):
                self._search()
            self._look(_OTHERS_TURN_SECONDS)

    def _watch(self) -> None:
        again = False
        while not self._stopping.is_set():
            if self._news.wait(_AGAIN_SECONDS if again else _QUIET_SECONDS):
                self._stopping.wait(self._delay)
                self._news.clear()
            elif again and not self._has_room():
                again = False
                continue
            with suppress(*_OUTAGE), self._database.read() as sql:
                # The limit is read too, since the newest worker sets it for all.
                for concurrency, waiting in sql.execute(_BACKLOG, (RUNS + self._schema,)).fetchall():
                    self._concurrency = concurrency
                    again = waiting and self._has_room()
            if again and not self._stopping.is_set():
                self._search()
