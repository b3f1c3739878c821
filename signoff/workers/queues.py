"""DBOS, set up so that a worker with nothing to do leaves the database alone.

Left to itself, DBOS has five loops that each query the database every second, for features that workers do not use:
finding new queues, an internal queue, delays, timeouts and schedules. No option turns them off. So once it has launched
they are stopped, and its loop for one queue is started for each of ours. That takes three private names, which is why
pyproject.toml holds DBOS to one minor version.
"""

import re
import threading
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import sqlalchemy
from dbos import DBOS, DBOSPortableJSONSerializer
from dbos._queue import queue_worker_thread
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus

from signoff.persistence.postgres.database import PostgresDatabase

# The function `signoff_queue_job` in the database has these names too.
JOB, RUNS = "signoff.advance", "signoff.runs."
_APPLICATION, _VERSION = "signoff", "signoff-1"

_UNPROMPTED_SECONDS = 5.0
"""How often a queue is searched with no reason to, in case a notification was lost."""
_LONGEST_REST_SECONDS = 0.1
_MORE_THAN_A_READ = re.compile(r"\b(INSERT|UPDATE|DELETE|INTO|FOR)\b|advisory|set_config|pg_notify", re.IGNORECASE)


class Queues:
    """This process's DBOS. It launches when it is made, and takes jobs from each queue that is then opened."""

    def __init__(
        self, database: PostgresDatabase, worker: str, jobs: dict[str, Callable[..., None]], *, frozen_seconds: float
    ) -> None:
        self._dbos = DBOS(
            config={
                "name": _APPLICATION,
                "application_version": _VERSION,  # DBOS's default changes with the code, which would strand queued jobs
                "executor_id": worker,
                "system_database_engine": _engine(database, frozen_seconds),
                "serializer": DBOSPortableJSONSerializer(),
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )
        for name, job in jobs.items():
            DBOS.workflow(name=name, max_recovery_attempts=None)(job)  # the journal counts a run's attempts
        DBOS.listen_queues([])
        DBOS.launch()
        for stop in (*self._dbos.background_thread_stop_events, self._dbos._background_jobs_stop_event):
            stop.set()
        self._closing = threading.Event()
        self._loops: dict[str, tuple[threading.Thread, threading.Event]] = {}

    def open(self, name: str, **limits: Any) -> None:
        queue = DBOS.register_queue(
            name, polling_interval_sec=_UNPROMPTED_SECONDS, on_conflict="always_update", **limits
        )
        wake = _Wake()
        arguments = (self._closing, self._dbos, queue, wake)
        thread = threading.Thread(target=queue_worker_thread, args=arguments, name="signoff-queue", daemon=True)
        self._loops[name] = thread, wake
        thread.start()

    def search(self, name: str) -> None:
        """Have a queue searched now. As many of its jobs start as its limits allow."""
        self._loops[name][1].set()

    def close(self) -> None:
        """Take no more jobs, and wait for those under way."""
        self._closing.set()
        for thread, wake in self._loops.values():
            wake.set()
            thread.join()
        DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=10**9)


class _Wake(threading.Event):
    """DBOS waits for this between two searches, and clears it as one begins.

    A search of a deep backlog is slow. So each is followed by a rest of its own length, however often this is set.
    """

    _began: float | None = None

    def clear(self) -> None:
        self._began = time.monotonic()
        super().clear()

    def wait(self, timeout: float | None = None) -> bool:
        if self._began is not None:
            time.sleep(min(time.monotonic() - self._began, _LONGEST_REST_SECONDS))
        return super().wait(timeout)


def _engine(database: PostgresDatabase, frozen_seconds: float) -> sqlalchemy.Engine:
    """On our own kind of connection, which notices a vanished server and lets go of a frozen process's locks."""

    def connect() -> object:
        connection = database.server.connect(idle_in_transaction_session_timeout=int(frozen_seconds * 1000), jit="off")
        connection.autocommit = False
        return connection

    url = database.server.url.set(query={})
    engine = sqlalchemy.create_engine(
        url, creator=connect, pool_size=5, max_overflow=0, pool_pre_ping=True, use_native_hstore=False
    )
    sqlalchemy.event.listen(engine, "do_execute", _read_before_begin)
    return engine


def _read_before_begin(cursor: Any, statement: str, parameters: Any, _context: object) -> bool:
    """Put off `BEGIN` until a statement writes or locks, so that a transaction which only reads sends none.

    Under READ COMMITTED each statement has a snapshot of its own, so such a read sees the same outside the transaction.
    Returns whether it ran the statement.
    """
    connection = cursor.connection
    has_begun = connection.autocommit or connection.info.transaction_status != TransactionStatus.IDLE
    if has_begun or connection.isolation_level != IsolationLevel.READ_COMMITTED or not _only_reads(statement):
        return False
    connection.autocommit = True
    try:
        cursor.execute(statement, parameters)
    finally:
        if connection.info.transaction_status == TransactionStatus.IDLE:  # or else the connection is lost
            connection.autocommit = False
    return True


@lru_cache(256)
def _only_reads(statement: str) -> bool:
    return statement.startswith(("SELECT", "WITH")) and not _MORE_THAN_A_READ.search(statement)
