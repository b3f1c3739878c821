"""The points at which a process can be stopped. They wrap the drivers' calls, so the product has no test hooks."""

import contextvars
import functools
import resource
import sqlite3
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec

from signoff.gate import requests
from signoff.persistence.sqlite.connection import Connection

KILL_POINTS = ("commit", "committed", "model", "read", "tool", "sending", "sent")
"""`commit` is just before one. The last five are inside the bank's model and tools."""
ALL_POINTS = ("begin", *KILL_POINTS)
IN_TRANSACTION = ("commit", "tool")
WAITING = "waiting"
"""A file in the bank's folder, which a process makes when it waits for another's direct request."""


@dataclass
class Trap:
    """Springs at the point numbered `at`, counting from 0 those that are named in `points`."""

    at: int
    points: tuple[str, ...]
    spring: Callable[[str], None]
    passed: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


armed: Trap | None = None
_server_is_full = False


def reach(point):
    trap = armed
    if trap and point in trap.points:
        with trap.lock:
            due, trap.passed = trap.passed == trap.at, trap.passed + 1
        if due:
            contextvars.Context().run(trap.spring, point)  # it reports through a pipe, which a tool may not use


def fill_disk(database, room):
    """From now on SQLite's log can grow by only `room` bytes. A server's disk is out of reach, so that is simulated."""
    global _server_is_full
    if database.path is None:
        _server_is_full = True
    else:
        limit = room and database.path.with_name(f"{database.path.name}-wal").stat().st_size + room
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def free_disk():
    global _server_is_full
    _server_is_full = False
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))


def install():
    _wrap_sqlite()
    if find_spec("psycopg"):
        _wrap_postgres()


def report_waiting(folder):
    requests.backoff = lambda *_, **__: (folder / WAITING).touch() or 0.002


def _wrap_sqlite():
    begin, commit = Connection.begin, Connection.commit

    @functools.wraps(begin)
    def trapped_begin(self, **options):
        reach("begin")
        begin(self, **options)

    @functools.wraps(commit)
    def trapped_commit(self: sqlite3.Connection):
        if self._ticket is None:  # it has only read
            return commit(self)
        reach("commit")
        commit(self)
        reach("committed")

    Connection.begin, Connection.commit = trapped_begin, trapped_commit


def _wrap_postgres():
    import psycopg

    execute = psycopg.Connection.execute

    @functools.wraps(execute)
    def trapped_execute(self, query, *parameters, **options):
        if query != "COMMIT":
            return execute(self, query, *parameters, **options)
        reach("commit")
        if _server_is_full:
            self.rollback()
            raise psycopg.errors.DiskFull("could not extend file: No space left on device")
        cursor = execute(self, query)
        reach("committed")
        return cursor

    send = psycopg.Cursor.execute

    @functools.wraps(send)
    def trapped_send(self, query, *parameters, **options):
        if isinstance(query, str | bytes) and query[:5] in ("BEGIN", b"BEGIN"):
            reach("begin")
        return send(self, query, *parameters, **options)

    psycopg.Connection.execute = trapped_execute
    psycopg.Cursor.execute = psycopg.RawCursor.execute = trapped_send
