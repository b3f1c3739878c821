"""Checkpoints, copied through the savers, since SQLite's and PostgreSQL's lay them out differently."""

import sqlite3
from collections.abc import Callable, Generator
from contextlib import contextmanager

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from psycopg import Cursor
from psycopg.rows import DictRow

from signoff.errors import InvalidInputError
from signoff.persistence.postgres.checkpointer import RenamingCursor
from signoff.persistence.postgres.connection import Connection, Statements
from signoff.persistence.sqlite.database import SqliteDatabase

Savers = tuple[BaseCheckpointSaver[str], BaseCheckpointSaver[str]]
"""The one that reads the file, and the one that writes to the server in the copy's transaction."""

_LAYOUT = {"thread_id", "checkpoint_ns", "checkpoint_id", "parent_checkpoint_id", "type", "checkpoint", "metadata"}


class _OurWriter(PostgresSaver):
    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Generator[Cursor[DictRow], None, None]:
        with RenamingCursor(self.conn) as cursor:  # type: ignore[arg-type]
            yield cursor


def our_savers(source: SqliteDatabase, server: Connection) -> Savers:
    return source.checkpointer, _OurWriter(server, serde=source.checkpointer.serde)  # type: ignore[arg-type]


def has_langgraph_tables(source: SqliteDatabase) -> bool:
    """Whether the file's `checkpoints` and `writes` are those of a `SqliteSaver` of the app's."""
    found = source.columns("checkpoints", "writes")
    return found.get("checkpoints", {}).keys() == _LAYOUT and "task_path" in found.get("writes", {})


def langgraph_savers(file: sqlite3.Connection, server: Statements) -> Savers:
    """For the app's own checkpoints. The saver's `setup` cannot run in a transaction, so its steps are run here."""
    server.execute(PostgresSaver.MIGRATIONS[0])
    [(done,)] = server.execute("SELECT coalesce(max(v), -1) FROM checkpoint_migrations")
    for number in range(done + 1, len(PostgresSaver.MIGRATIONS)):
        server.execute(PostgresSaver.MIGRATIONS[number].replace(" CONCURRENTLY", ""))
        server.execute("INSERT INTO checkpoint_migrations (v) VALUES (?)", (number,))
    reader = SqliteSaver(file)
    reader.is_setup = True
    return reader, PostgresSaver(server.connection)  # type: ignore[arg-type]


def copy_checkpoints(file: sqlite3.Connection, table: str, savers: Savers, advance: Callable[[int], None]) -> None:
    reader, writer = savers
    for thread, namespace, name in file.execute(f"SELECT thread_id, checkpoint_ns, checkpoint_id FROM {table}"):
        place = {"thread_id": thread, "checkpoint_ns": namespace}
        config: RunnableConfig = {"configurable": {**place, "checkpoint_id": name}}
        if found := reader.get_tuple(config):  # ours hides one whose messages have been pruned from the journal
            parent = found.parent_config or {"configurable": place}
            writer.put(parent, found.checkpoint, found.metadata, found.checkpoint["channel_versions"])
            copied = writer.get_tuple(config)
            if not (copied and copied.checkpoint == found.checkpoint):
                raise InvalidInputError(f"The copy of thread {thread!r}'s checkpoint differs, so nothing was copied.")
        advance(1)
