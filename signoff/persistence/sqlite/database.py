"""A SQLite file as a `Database`."""

import atexit
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from signoff.persistence.columns import Columns, read_columns
from signoff.persistence.installing import Installing
from signoff.persistence.sqlite import opening
from signoff.persistence.sqlite.connection import C, Connection, Pool, Reading, Writing
from signoff.persistence.sqlite.locks import Owners
from signoff.persistence.sqlite.write_queue import WriteQueue
from signoff.persistence.tool_session import refuse_second_transaction

if TYPE_CHECKING:
    import sqlalchemy
    from langgraph.checkpoint.base import BaseCheckpointSaver

Ours = TypeVar("Ours", bound=Connection)

_FORK_WAIT_SECONDS = 5.0
_databases: "weakref.WeakSet[SqliteDatabase]" = weakref.WeakSet()
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class SqliteDatabase(Installing):
    """Get one from `open_database`, which shares it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.location = str(path)
        self.lock_folder = Path(f"{path}-locks")
        self.write_queue = WriteQueue(path, self.lock_folder)
        self._owners = Owners(self.lock_folder)
        self._pools: list[Pool[Any]] = []
        self._pool = self.pool(self._connect_for_statements)
        self._made: dict[str, Any] = {}
        self._identity: tuple[int, int] | None = None
        try:
            with opening.explained(path):
                opening.create_file(path)
                self._upgrade()
                if self._installed or not path.stat().st_size:  # another program's file is left as it is for now
                    opening.use_wal(self)
        except BaseException:
            self.close()
            raise
        self._identity = self._identify()
        _databases.add(self)

    def __repr__(self) -> str:
        return f"SqliteDatabase({self.location!r})"

    @property
    def engine(self) -> "sqlalchemy.Engine":
        if "engine" not in self._made:
            from signoff.persistence.sqlite.engine import make_engine

            self._made.setdefault("engine", make_engine(self))
        engine: sqlalchemy.Engine = self._made["engine"]
        return engine

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[str]":
        if "checkpointer" not in self._made:
            from signoff.persistence.sqlite.checkpointer import Checkpointer

            self.install("checkpoints")
            self._made.setdefault("checkpointer", Checkpointer(self))
        checkpointer: BaseCheckpointSaver[str] = self._made["checkpointer"]
        return checkpointer

    @overload
    def connect(self) -> Connection: ...
    @overload
    def connect(self, factory: type[Ours]) -> Ours: ...
    def connect(self, factory: type[Connection] = Connection) -> Connection:
        """A new connection for any thread, in autocommit mode until its `begin`."""
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",  # never an empty, world-readable file in place of a deleted one
            uri=True,
            factory=factory,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        connection.write_queue = self.write_queue
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA secure_delete=ON")  # see `signoff.persistence.erasing`
        _connections.add(connection)
        return connection

    def _connect_for_statements(self) -> Connection:
        """Our own statements go by an index to a few pages, so a quarter of the usual page cache does for them."""
        connection = self.connect()
        connection.execute("PRAGMA cache_size=-500")
        return connection

    def pool(self, connect: Callable[[], C]) -> Pool[C]:
        """A pool whose idle connections are closed with the database, and before a fork."""
        pool = Pool(connect)
        self._pools.append(pool)
        return pool

    def columns(self, *tables: str) -> dict[str, Columns]:
        with self.read() as sql:
            return read_columns(sql.execute, tables, sqlite=True)

    def read(self) -> Reading:
        return Reading(self._pool)

    def write(self, *, durable: bool = False) -> Writing:
        refuse_second_transaction(self.location, readers_may=True)
        return Writing(self._pool, durable)

    def lock_for_writing(self, connection: "sqlalchemy.Connection") -> None:
        driver = connection.connection.driver_connection
        assert isinstance(driver, Connection)
        if not driver.in_transaction:
            driver.begin()

    def owner(self) -> str:
        return self._owners.mine()

    def retire_owner(self) -> Callable[[], None]:
        retired, self._owners = self._owners, Owners(self.lock_folder)
        return retired.close

    def is_alive(self, owner: str) -> bool:
        return self._owners.is_alive(owner)

    async def wait_for_room(self) -> None:
        """A file has no limit on connections."""

    def is_current(self) -> bool:
        return self._identity is not None and self._identity == self._identify()

    def rest(self) -> None:
        for pool in self._pools:
            pool.empty()
        if "engine" in self._made:
            self.engine.pool.dispose()
        self.write_queue.rest()

    def close(self) -> None:
        self._identity = None
        self.rest()
        self._owners.close()

    def _name(self) -> str:
        return self.location

    def _version_rows(self) -> list[str]:
        return opening.version_rows(self)

    def _migrate(self, parts: Collection[str]) -> None:
        opening.migrate(self, parts)

    def _identify(self) -> tuple[int, int] | None:
        try:
            found = os.stat(self.location)
        except OSError:
            return None
        return (found.st_dev, found.st_ino) if found.st_size else None


@atexit.register
def _rest_all() -> None:
    # The last connection to close moves the WAL into the file, so that a copy of the file alone is complete.
    for database in list(_databases):
        database.rest()


# SQLite keeps its record of which locks a process holds in memory. A child inherits that record but not the locks,
# so it must inherit no connection: writers are held back and idle connections closed for the moment of the fork.
_held: list[tuple[WriteQueue, threading.Lock]] = []
_inherited: list[Connection] = []


def _before_fork() -> None:
    for database in list(_databases):
        queue = database.write_queue
        if queue.holder != threading.get_ident() and (ticket := queue.join(_FORK_WAIT_SECONDS)):
            _held.append((queue, ticket))
        database.rest()


def _after_fork_in_parent() -> None:
    while _held:
        queue, ticket = _held.pop()
        queue.leave(ticket)


def _after_fork_in_child() -> None:
    _held.clear()
    _inherited.extend(_connections)  # closing one that is in use would roll back the parent's transaction
    for database in _databases:
        database.write_queue.reset_in_child()
        database._owners.forget()
        if "engine" in database._made:
            database.engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
