"""LangGraph's PostgreSQL saver, on the database's own connections."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg import Cursor
from psycopg.rows import DictRow, dict_row

from signoff.persistence.checkpoints import MessageSerializer, Saver
from signoff.persistence.postgres.connection import Pool, Writing

# Parts of one statement see the rows as they were before it, so the last part leaves the doomed checkpoints out itself.
_FORGET = """
WITH checkpoints_gone AS (DELETE FROM checkpoints WHERE {top_level} AND checkpoint_id < %(first)s),
writes_gone AS (DELETE FROM checkpoint_writes WHERE {top_level} AND checkpoint_id < %(first)s)
DELETE FROM checkpoint_blobs WHERE {top_level} AND (channel, version) NOT IN (
    SELECT key, value FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions')
    WHERE {top_level} AND checkpoint_id >= %(first)s
)""".format(top_level="thread_id = %(thread)s AND checkpoint_ns = ''")


class Checkpointer(Saver, PostgresSaver):
    """Checkpoints in the same database as the business tables. Threads do not wait for each other."""

    def __init__(self, pool: Pool) -> None:
        BaseCheckpointSaver.__init__(self, serde=MessageSerializer())
        self.pipe = None
        self._pool = pool

    def setup(self) -> None:
        """Opening the database makes the tables."""

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Generator[Cursor[DictRow], None, None]:
        if pipeline:  # which is how the saver asks for a transaction
            with Writing(self._pool) as sql, sql.connection.cursor(binary=True, row_factory=dict_row) as cursor:
                yield cursor
            return
        connection, _ = self._pool.take(lambda taken: taken.execute(""))
        try:
            with connection.cursor(binary=True, row_factory=dict_row) as cursor:
                yield cursor
        finally:
            self._pool.give_back(connection)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        # Read to the end at once: a reader that stops halfway would keep its connection.
        return iter([*super().list(config, **options)])

    def forget_before(self, thread_id: str, checkpoint_id: str) -> None:
        with self._cursor() as cursor:
            cursor.execute(_FORGET, {"thread": thread_id, "first": checkpoint_id})
