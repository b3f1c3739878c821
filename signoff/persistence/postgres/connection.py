"""Connections to the server, and running signoff's own statements on one."""

import functools
import itertools
import os
import re
import time
import weakref
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.rows import TupleRow
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from signoff.errors import DatabaseOpenError
from signoff.persistence.postgres import session

FROZEN_SECONDS = 20
"""The server ends a transaction of ours that is idle for this long, so that a frozen process loses its locks."""

_FULL_SERVER_SECONDS = 60.0
_FULL_SERVER = re.compile("too many clients|too many connections|remaining connection slots")
_OPTIONS_REFUSED = "unsupported startup parameter"
_PLACEHOLDER = re.compile(r"""'[^']*'|"[^"]*"|\?""")
_KEEPALIVES = {"keepalives_idle": 10, "keepalives_interval": 3, "keepalives_count": 3, "tcp_user_timeout": 20_000}
# The same limits on the server's side, so that it soon frees the locks of a client whose machine is gone.
_SETTINGS = {name if name.startswith("tcp") else f"tcp_{name}": value for name, value in _KEEPALIVES.items()}
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class Connection(psycopg.Connection[TupleRow]):
    """A connection, and what is known about its session."""

    backend: int
    """The server's process."""
    reset: str
    """SQL that takes back any settings made since connecting."""
    used = False
    """Whether it has come from the pool before, so that the server may have dropped it since."""
    lock_milliseconds: int | None = None
    """How long a database tool waits for a lock. It is `None` until the session is prepared for such tools."""
    log_bytes = 0
    """The size of its log of changed rows, after the last such tool."""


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
        self._refused_options = ""
        self.settings: dict[str, str] | None = None
        """What the URL's `options` or `$PGOPTIONS` set, once a connection has been made."""

    def __repr__(self) -> str:
        return f"Server({self.name!r})"

    def connect(self, **settings: object) -> Connection:
        """A connection in autocommit mode, with the user's run-time settings and then these."""
        connection = self._connect()
        try:
            if self.settings is None:
                self.settings = self._examine(connection)
            ours = {name: self._options[name] for name in ("application_name", "client_encoding")} | _SETTINGS
            forced = {name.lower(): value for name, value in settings.items()} | {"client_encoding": "utf8"}
            statement = session.setting_statement(connection, ours | self.settings | forced, local=False)
            connection.reset = f"RESET ALL; RESET ROLE; {statement}"
            connection.backend = connection.execute(f"{statement}, pg_backend_pid()".encode()).fetchall()[0][-1]
        except BaseException:
            connection.close()
            raise
        return connection

    def accepted_url(self) -> str:
        """The URL for a library that connects by itself, without `options` if a pooler has refused them."""
        url = self.url.difference_update_query(["options"]) if self._refused_options else self.url
        return url.render_as_string(hide_password=False)

    def _examine(self, connection: Connection) -> dict[str, str]:
        """Refuse a transaction pooler, before a setting can reach its other clients. Returns the user's settings."""
        if session.backend_of(connection) != connection.info.backend_pid:
            with self._connect() as second:
                if session.share_sessions([connection, second]):
                    raise DatabaseOpenError(
                        f"{self.name} is behind a pooler in transaction or statement mode. signoff needs a session of "
                        "its own for each connection, to hold advisory locks, settings and temporary tables.",
                        hint="Connect directly, or through a pool in session mode (PgBouncer's pool_mode=session).",
                    )
        self._options.setdefault("options", connection.info.options)  # so that a change to $PGOPTIONS splits no pool
        return session.users_settings(connection, self._refused_options or connection.info.options)

    def _connect(self) -> Connection:
        deadline = time.monotonic() + _FULL_SERVER_SECONDS
        while True:
            try:
                connection = Connection.connect(autocommit=True, **self._options)
            except psycopg.Error as error:
                if _OPTIONS_REFUSED in str(error) and error.pgconn and error.pgconn.options:
                    self._refused_options, self._options["options"] = error.pgconn.options.decode(), ""
                    continue
                if not _FULL_SERVER.search(str(error)) or time.monotonic() > deadline:
                    raise type(error)(str(error)) from None  # the original carries the connection's password
                time.sleep(0.05)
            else:
                _connections.add(connection)
                return connection


class Statements:
    """A connection as `Sql`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> psycopg.RawCursor[TupleRow]:
        cursor = psycopg.RawCursor(self.connection)
        return cursor.execute(_numbered(statement), parameters) if parameters else cursor.execute(statement.encode())


def is_ours(connection: object) -> bool:
    """Whether signoff made this connection, and not the app."""
    return connection in _connections


def commit(connection: Connection) -> None:
    # The server answers a COMMIT of a failed transaction with a rollback, and no error.
    if connection.execute("COMMIT").statusmessage != "COMMIT":
        raise psycopg.errors.InFailedSqlTransaction("A statement in this transaction failed, so it was rolled back.")


def roll_back(connection: Connection) -> None:
    try:
        connection.rollback()
    except psycopg.Error:
        connection.close()  # closing rolls back too, and the caller's own error is the one to raise


@functools.lru_cache(1024)
def _numbered(statement: str) -> bytes:
    numbers = itertools.count(1)
    return _PLACEHOLDER.sub(lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], statement).encode()


def _disown_in_child() -> None:
    """Close a forked child's copies of the sockets, sending nothing. The parent's locks must end with the parent."""
    inherited = [connection for connection in _connections if not connection.closed]
    if inherited:
        with open(os.devnull, "rb") as nothing:
            for connection in inherited:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
                connection.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_in_child)
