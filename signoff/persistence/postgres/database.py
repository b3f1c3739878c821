"""A database on a PostgreSQL server as a `Database`."""

import os
import weakref
from collections.abc import Callable, Collection
from contextvars import Context
from typing import TYPE_CHECKING, Any

from signoff.persistence.columns import Columns, read_columns
from signoff.persistence.installing import Installing
from signoff.persistence.postgres import locks, opening
from signoff.persistence.postgres.connection import FROZEN_SECONDS, Connection, Server
from signoff.persistence.postgres.pool import Pool, Reading, Writing, connection_limit
from signoff.persistence.postgres.slots import TRANSACTION
from signoff.persistence.tool_session import refuse_second_transaction

if TYPE_CHECKING:
    import sqlalchemy
    from langgraph.checkpoint.base import BaseCheckpointSaver

_SLOW_ROWS_SECONDS = 120
"""How long a manager's transaction may be idle. It is longer, since a bulk upsert waits for the caller's rows."""
_databases: "weakref.WeakSet[PostgresDatabase]" = weakref.WeakSet()


class PostgresDatabase(Installing):
    """Get one from `open_database`, which shares it."""

    path = None

    def __init__(self, location: str) -> None:
        self.location = location
        self.server = Server(location)
        self._owner = locks.Owner(self.server)
        self.pool = Pool(self.connect, connection_limit() - 1)  # the owner has the other one
        self._made: dict[str, Any] = {}
        self._open = True
        try:
            with opening.explained(self.server):
                with self.read() as sql:
                    opening.require_recent_server(sql, self.server.name)
                self._upgrade()
        except BaseException:
            self.close()
            raise
        _databases.add(self)

    def __repr__(self) -> str:
        return f"PostgresDatabase({self.server.name!r})"

    @property
    def engine(self) -> "sqlalchemy.Engine":
        if "engine" not in self._made:
            from signoff.persistence.engines import remember
            from signoff.persistence.postgres.engine import make_engine

            made = make_engine(self.server, self.pool)
            # This teaches the dialect the server's version. In an empty context, in case a tool is running.
            Context().run(lambda: made.connect().close())
            remember(made, self.location)
            self._made.setdefault("engine", made)
        engine: sqlalchemy.Engine = self._made["engine"]
        return engine

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[str]":
        if "checkpointer" not in self._made:
            from signoff.persistence.postgres.checkpointer import Checkpointer

            self.install("checkpoints")
            self._made.setdefault("checkpointer", Checkpointer(self, self.pool))
        checkpointer: BaseCheckpointSaver[str] = self._made["checkpointer"]
        return checkpointer

    def connect(self) -> Connection:
        """A new connection in autocommit mode, whose transactions end if this process freezes."""
        frozen = f"{FROZEN_SECONDS}s"
        return self.server.connect(
            idle_in_transaction_session_timeout=frozen, TimeZone="UTC", DateStyle="ISO", jit="off"
        )

    def columns(self, *tables: str) -> dict[str, Columns]:
        with self.read() as sql:
            return read_columns(sql.execute, tables, sqlite=False)

    def read(self) -> Reading:
        return Reading(self.pool)

    def write(self, *, durable: bool = False) -> Writing:
        # Every commit is synced here. After a crash of the server, this process would go on as if lost rows existed.
        refuse_second_transaction(self.location, readers_may=True)
        return Writing(self.pool)

    def lock_for_writing(self, connection: "sqlalchemy.Connection") -> None:
        refuse_second_transaction(self.location)
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = '{_SLOW_ROWS_SECONDS}s';"
            f" SELECT pg_advisory_xact_lock({locks.MANAGERS})"
        )

    def owner(self) -> str:
        return self._owner.name()

    def retire_owner(self) -> Callable[[], None]:
        retired, self._owner = self._owner, locks.Owner(self.server)
        return retired.close

    def is_alive(self, owner: str) -> bool:
        with self.read() as sql:
            return locks.is_alive(sql, owner)

    async def wait_for_room(self) -> None:
        await self.pool.admission.wait()

    def is_current(self) -> bool:
        return self._open

    def rest(self) -> None:
        self.pool.empty()

    def close(self) -> None:
        self._open = False
        self.rest()
        self.retire_owner()()

    def _name(self) -> str:
        return self.server.name

    def _version_rows(self) -> list[str]:
        with self.read() as sql:
            return opening.version_rows(sql)

    def _migrate(self, parts: Collection[str]) -> None:
        # On a connection of its own, whose closing frees the lock. It still counts as one of the pool's.
        with opening.explained(self.server):
            connection = self.pool.lend(self.server.connect, TRANSACTION)
            try:
                opening.migrate(connection, parts, self.server.name)
            finally:
                self.pool.take_back(connection, keep=False)


def _after_fork_in_child() -> None:
    for database in _databases:
        database._owner = locks.Owner(database.server)
        database.pool.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
