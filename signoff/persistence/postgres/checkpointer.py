"""LangGraph's PostgreSQL saver, on the database's own connections."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any, Self, cast

from langgraph.checkpoint.postgres import PostgresSaver
from psycopg import Cursor
from psycopg.pq import Format
from psycopg.rows import DictRow, dict_row

from signoff.persistence.checkpoints import (
    Saver,
    delete_conversation,
    on_our_tables,
    open_transaction,
)
from signoff.persistence.database import Database
from signoff.persistence.postgres.connection import Connection, Statements
from signoff.persistence.postgres.pool import Pool
from signoff.persistence.postgres.slots import STATEMENT

# Every part of one statement sees the rows as they were before it, so the last part must skip the deleted checkpoints.
_FORGET = """
WITH checkpoints_gone AS (DELETE FROM checkpoints WHERE {top_level} AND checkpoint_id < %(first)s),
writes_gone AS (DELETE FROM checkpoint_writes WHERE {top_level} AND checkpoint_id < %(first)s)
DELETE FROM checkpoint_blobs WHERE {top_level} AND (channel, version) NOT IN (
    SELECT key, value FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
    WHERE {top_level} AND checkpoint_id >= %(first)s
)""".format(top_level="thread_id = %(thread)s AND checkpoint_ns = ''")


class RenamingCursor(Cursor[DictRow]):
    """The cursor that the saver expects, on our tables."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, row_factory=dict_row)
        self.format = Format.BINARY

    def execute(self, query: Any, *parameters: Any, **options: Any) -> Self:
        return super().execute(on_our_tables(query), *parameters, **options)

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> None:
        super().executemany(on_our_tables(query), params_seq, **options)


class Checkpointer(Saver, PostgresSaver):
    """Checkpoints in the same database as the business tables. Threads do not wait for each other."""

    _HOLD_RUN = f"{Saver._HOLD_RUN} FOR KEY SHARE"

    def __init__(self, database: Database, pool: Pool) -> None:
        super().__init__(database)
        self.pipe = None
        self._pool = pool

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Generator[Cursor[DictRow], None, None]:
        if pipeline:  # which is how the saver asks for a transaction
            with RenamingCursor(cast(Statements, open_transaction.get()).connection) as cursor:
                yield cursor
            return
        connection, _ = self._pool.take(STATEMENT, lambda taken: taken.execute(""))
        try:
            with RenamingCursor(connection) as cursor:
                yield cursor
        finally:
            self._pool.give_back(connection)

    def delete_thread(self, thread_id: str) -> None:
        delete_conversation(self._database, str(thread_id))

    def forget_before(self, thread_id: str, checkpoint_id: str) -> None:
        with self._cursor() as cursor:
            cursor.execute(_FORGET, {"thread": thread_id, "first": checkpoint_id})
