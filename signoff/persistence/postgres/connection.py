"""Connections to the server, and pools that replace the ones it has dropped."""

import functools
import itertools
import os
import re
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from signoff.errors import DatabaseOpenError

T = TypeVar("T")
Connection = psycopg.Connection[TupleRow]

FROZEN_SECONDS = 20
"""After this much silence in a transaction of ours the server ends it, so that a frozen process loses its locks."""

_MAX_IDLE = 8
_FULL_SERVER_SECONDS = 60.0
_FULL_SERVER = re.compile("too many clients|too many connections|remaining connection slots")
_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|\?""")
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 3, "keepalives_count": 3, "tcp_user_timeout": 20_000}
# The server should notice a vanished machine as soon as we notice a vanished server.
_SETTINGS = {name if name.startswith("tcp") else f"tcp_{name}": value for name, value in _KEEPALIVES.items()}
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class Server:
    """Where a database is. Its `repr` and `name` leave the password out."""

    def __init__(self, location: str) -> None:
        try:
            url = make_url(location)
            if "@" in f"{url.host}{url.database}":
                raise ValueError
        except (ArgumentError, ValueError):
            raise DatabaseOpenError(
                "That is not a valid PostgreSQL URL.",
                hint="Write postgresql://user:password@host:port/name, and percent-encode an @ in the password.",
            ) from None
        self.url = url.set(drivername="postgresql+psycopg")
        self.name = url.set(query={}).render_as_string(hide_password=True)
        named = url.translate_connect_args(username="user", database="dbname")
        query = {key: value if isinstance(value, str) else ",".join(value) for key, value in url.query.items()}
        self._options: dict[str, Any] = {"application_name": "signoff", "connect_timeout": 10, **_KEEPALIVES}
        self._options.update(named, **query, client_encoding="utf8")

    def __repr__(self) -> str:
        return f"Server({self.name!r})"

    def connect(self, **settings: object) -> Connection:
        """A connection in autocommit mode, with these run-time settings as its defaults."""
        defaults = " ".join(f"-c {name}={value}" for name, value in {**_SETTINGS, **settings}.items())
        options = {**self._options, "options": f"{self._options.get('options', '')} {defaults}"}
        deadline = time.monotonic() + _FULL_SERVER_SECONDS
        while True:
            try:
                connection = psycopg.connect(autocommit=True, **options)
            except psycopg.Error as error:
                if not _FULL_SERVER.search(str(error)) or time.monotonic() > deadline:
                    raise type(error)(str(error)) from None  # the original carries the connection's password
                time.sleep(0.05)
            else:
                _connections.add(connection)
                return connection


class Pool:
    """Makes as many connections as are asked for at once, and keeps a few.

    It has no cap of its own, since a tool that holds one connection may wait for a second.
    """

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._idle: list[Connection] = []

    def take(self, first: Callable[[Connection], T]) -> tuple[Connection, T]:
        """A connection on which `first` has worked. One that was dropped while idle shows itself there."""
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._connect(), False
            try:
                return connection, first(connection)
            except BaseException as error:
                dropped = connection.broken and isinstance(error, psycopg.Error)
                connection.close()
                if not (reused and dropped):
                    raise

    def give_back(self, connection: Connection) -> None:
        if len(self._idle) < _MAX_IDLE and connection.info.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def empty(self) -> None:
        while True:
            try:
                self._idle.pop().close()
            except IndexError:
                return

    def forget(self) -> None:
        self._idle.clear()


class Statements:
    """A connection as `Sql`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> psycopg.RawCursor[TupleRow]:
        cursor = psycopg.RawCursor(self.connection)
        return cursor.execute(_numbered(statement), parameters) if parameters else cursor.execute(statement.encode())


class Reading:
    """A loan of a pooled connection, from the first statement on."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._connection: Connection | None = None

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> psycopg.RawCursor[TupleRow]:
        if self._connection is not None:
            return Statements(self._connection).execute(statement, parameters)
        self._connection, rows = self._pool.take(lambda taken: Statements(taken).execute(statement, parameters))
        return rows

    def __enter__(self) -> "Reading":
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection is not None:
            self._pool.give_back(self._connection)


class Writing:
    """A transaction on a pooled connection."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def __enter__(self) -> Statements:
        self._connection, _ = self._pool.take(lambda taken: taken.execute("BEGIN ISOLATION LEVEL READ COMMITTED"))
        return Statements(self._connection)

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                commit(self._connection)
            else:
                roll_back(self._connection)
        finally:
            self._pool.give_back(self._connection)


def commit(connection: Connection) -> None:
    # The server answers a COMMIT of a failed transaction with a rollback, and no error.
    if connection.execute("COMMIT").statusmessage != "COMMIT":
        raise psycopg.errors.InFailedSqlTransaction("A statement in this transaction failed, so it was rolled back.")


def roll_back(connection: Connection) -> None:
    try:
        connection.rollback()
    except psycopg.Error:
        connection.close()  # which rolls back too, and the error that led here is the one to report


@functools.lru_cache(1024)
def _numbered(statement: str) -> bytes:
    numbers = itertools.count(1)
    return _PLACEHOLDER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], statement).encode()


def _disown_in_child() -> None:
    """Let go of the parent's sockets without a word to the server, so that its locks still die with it."""
    inherited = [connection for connection in _connections if not connection.closed]
    if inherited:
        with open(os.devnull, "rb") as nothing:
            for connection in inherited:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
                connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)
