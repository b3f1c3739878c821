"""LangGraph's SQLite saver, on the database's own connections."""

import sqlite3
import threading
from collections.abc import Generator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, Self, cast

from langgraph.checkpoint.sqlite import SqliteSaver

from signoff.logs import get_logger
from signoff.persistence.checkpoints import (
    Saver,
    delete_conversation,
    on_our_tables,
    open_transaction,
)
from signoff.persistence.database import Database
from signoff.persistence.erasing import CONVERSATION_TABLES, overwrite_erased

_log = get_logger("signoff")


class _Cursor(sqlite3.Cursor):
    def execute(self, statement: str, parameters: Any = (), /) -> Self:
        return super().execute(on_our_tables(statement), parameters)

    def executemany(self, statement: str, parameters: Any, /) -> Self:
        return super().executemany(on_our_tables(statement), parameters)


class _Connection(threading.local):
    """The connection that this thread has borrowed. It offers only cursors, so no statement goes unrenamed."""

    borrowed: sqlite3.Connection

    def cursor(self) -> sqlite3.Cursor:
        return self.borrowed.cursor(_Cursor)


class Checkpointer(Saver, SqliteSaver):
    """Checkpoints in the same file as the business tables. Its writes go through the write queue."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._connection = _Connection()
        self.conn = cast(sqlite3.Connection, self._connection)

    @contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor, None, None]:
        with nullcontext(open_transaction.get()) if transaction else self._database.read() as sql:
            self._connection.borrowed = cast(sqlite3.Connection, sql)
            with closing(self.conn.cursor()) as cursor:
                yield cursor

    def delete_thread(self, thread_id: str) -> None:
        existed = delete_conversation(self._database, str(thread_id))
        if existed and not overwrite_erased(self._database, CONVERSATION_TABLES):
            _log.warning("Thread %r is deleted, but its text stays on disk until a long read has ended.", thread_id)

    def forget_before(self, thread_id: str, checkpoint_id: str) -> None:
        older = "WHERE thread_id = ? AND checkpoint_ns = '' AND checkpoint_id < ?"
        with self._database.write() as sql:
            for table in ("signoff_checkpoints", "signoff_checkpoint_writes"):
                sql.execute(f"DELETE FROM {table} {older}", (thread_id, checkpoint_id))
