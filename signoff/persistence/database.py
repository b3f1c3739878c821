"""One open database, and the small interface behind which SQLite and PostgreSQL differ."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from sqlalchemy import Engine


class Rows(Protocol):
    """What a statement returns: a DB-API cursor over tuples."""

    @property
    def rowcount(self) -> int: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def __iter__(self) -> Iterator[Any]: ...


class Sql(Protocol):
    """A driver connection for signoff's own statements, which take `?` parameters and run on both databases."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


class Database(Protocol):
    """An open, migrated database. `open_database` shares one for each location; a forked child gets new connections."""

    @property
    def location(self) -> str:
        """The absolute path or the URL, which `open_database` takes again."""

    @property
    def path(self) -> Path | None:
        """The SQLite file, or `None` on a server."""

    @property
    def engine(self) -> "Engine":
        """The engine that managers and users' own code share."""

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[str]":
        """A sync and async LangGraph saver in this database."""

    def read(self) -> AbstractContextManager[Sql]:
        """A connection for reading, outside any transaction."""

    def write(self, *, durable: bool = False) -> AbstractContextManager[Sql]:
        """A transaction that waits its turn, commits on success, and with `durable` is synced to disk."""

    def owner(self) -> str:
        """This process's name, free of colons, backed by a lock that dies with the process."""

    def is_alive(self, owner: str) -> bool:
        """Whether the process of that name still holds its lock."""
