"""Which statements a tool may send. What they set off inside the server is checked when the call ends."""

import re
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import Context
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow

from signoff.gate.sandbox.interface import NO_COMMIT, NO_PREVIEW, READ_ONLY, RefusedError
from signoff.gate.sandbox.postgres.lock_waits import excusing_locks
from signoff.persistence.postgres.connection import Connection, Statements
from signoff.persistence.postgres.pool import Pool
from signoff.persistence.postgres.triggers import REFUSED
from signoff.threads import spawn

# Skips the spaces, brackets and comments before a statement's first word. It stops at a nested comment, which a regular
# expression cannot follow, so such a statement has no known first word and is refused.
_START = re.compile(r"(?:[\s(]|--[^\n\r]*|/\*(?:(?!/\*).)*?\*/)*+(.*)", re.DOTALL)
_ROWS = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|MERGE|WITH|VALUES|TABLE|SHOW|EXPLAIN|CALL)\b", re.IGNORECASE)
_SET_LOCAL = re.compile(r"SET\s+LOCAL\b", re.IGNORECASE)
_THIS_TRANSACTION = re.compile(r"(LOCK|SET\s+CONSTRAINTS)\b", re.IGNORECASE)
_SAVEPOINT = re.compile(r"(SAVEPOINT|RELEASE|ROLLBACK\s+TO)\b", re.IGNORECASE)
_TRANSACTION = re.compile(r"(BEGIN|START|COMMIT|END|ROLLBACK|ABORT|PREPARE\s+TRANSACTION)\b", re.IGNORECASE)
_OUR_SETTINGS = re.compile(r"signoff\W*\.\W*tool|session_replication_role|transaction_read_only", re.IGNORECASE)
_OUR_LOG = re.compile(r"\bsignoff_log\b", re.IGNORECASE)
SETVAL = re.compile(r'\bsetval"?\s*\(', re.IGNORECASE)
_INTERRUPT_SECONDS = 0.02
_FATAL_CLASSES = ("08", "40", "53", "55P03", "57P", "58", "XX")
"""A lost connection, a conflict, a full disk or memory, a lock that stayed taken, a shutdown, an I/O error."""


class PostgresGuard:
    """A pooled connection, for one tool call or one transaction."""

    writable = False

    def __init__(self, pool: Pool, connection: Connection) -> None:
        self.sql = Statements(connection)
        self.last_statement = ""
        self._pool = pool
        self._connection = connection
        self._interrupted = False
        self._released = threading.Lock()
        self._threshold = connection.prepare_threshold
        connection.prepare_threshold = None  # a prepared `SELECT *` fails once its table gains a column

    def cursor(self) -> psycopg.Cursor[TupleRow]:
        return self._connection.cursor()

    def run(self, method: Callable[..., object], statement: str, *parameters: Any) -> None:
        start = self.last_statement = (_START.match(statement) or ("", ""))[1]
        if objection := self._objection(start):
            raise RefusedError(objection)
        try:
            with excusing_locks(self._pool, self._connection):
                if self.writable or _SAVEPOINT.match(start):
                    # In a pipeline the server takes one statement at a time, so no COMMIT can follow a semicolon.
                    with self._connection.pipeline() if ";" in statement else nullcontext():
                        method(statement, *parameters)
                else:
                    self._read(method, statement, *parameters)
        except psycopg.Error as error:
            if error.sqlstate == REFUSED:
                raise RefusedError(error.diag.message_primary or "") from None
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                raise RefusedError(READ_ONLY) from None
            raise

    def require_transaction(self) -> None:
        """Nothing to check: `run` lets no statement through that could end the transaction."""

    def is_fatal(self, error: Exception) -> bool:
        sqlstate = getattr(error, "sqlstate", None) or ""
        return self.writable and (self._connection.closed or sqlstate.startswith(_FATAL_CLASSES))

    def undo(self) -> None:
        """Nothing to do: a reader has written nothing, and must keep its settings, such as its tenant."""

    def set_savepoint(self, savepoint: str, *, again: bool) -> None:
        self.sql.execute(f"{f'RELEASE {savepoint};' if again else ''} SAVEPOINT {savepoint}")

    def roll_back_to(self, savepoint: str) -> None:
        self.sql.execute(f"ROLLBACK TO {savepoint}")

    def interrupt(self) -> None:
        self._interrupted = True
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=2)

    def keep_alive(self) -> None:
        self._connection.execute("")  # an empty statement is accepted even after an error in the transaction

    def release(self) -> None:
        if not self._released.acquire(blocking=False):
            return
        reusable = False
        try:
            if not self._interrupted:  # or the cancellation may still be on its way, and would abort a later statement
                with suppress(psycopg.Error):
                    # A rollback takes the tool's settings back, and before a commit `end_call` has reset them.
                    # A commit also keeps a cursor that a function has declared WITH HOLD, and its LISTEN.
                    ended = self._connection.pgconn.transaction_status == TransactionStatus.IDLE
                    size = "pg_relation_size('pg_temp.signoff_log')" if self.writable else "NULL"
                    clearing = "CLOSE ALL; UNLISTEN *" if ended else "ROLLBACK"
                    last = f"{clearing}; SELECT {size}, pg_advisory_unlock_all()"
                    [(log_bytes, _)] = self.sql.execute(last).set_result(-1)
                    self._connection.log_bytes = log_bytes or self._connection.log_bytes
                    self._connection.prepare_threshold, reusable = self._threshold, True
        finally:
            self._pool.take_back(self._connection, keep=reusable)

    def confiscate(self) -> None:
        """Take the connection from a tool that has timed out and may never end, so that others can have its slot."""

        def close() -> None:
            while not self._connection.lock.acquire(timeout=_INTERRUPT_SECONDS):
                self.interrupt()
            try:
                self._pool.take_back(self._connection, keep=False)
            finally:
                self._connection.lock.release()

        if self._released.acquire(blocking=False):
            Context().run(spawn, close)

    def _read(self, method: Callable[..., object], statement: str, *parameters: Any) -> None:
        """Run a reader's statement in a savepoint, so that its failure costs neither the transaction nor a setting."""
        try:
            with self._connection.pipeline():
                self._connection.execute("SAVEPOINT signoff_statement")
                try:
                    method(statement, *parameters)
                finally:
                    with suppress(psycopg.errors.PipelineAborted):
                        self._connection.execute("RELEASE signoff_statement")
        finally:
            if self._connection.info.transaction_status == TransactionStatus.INERROR:
                self._connection.execute("ROLLBACK TO signoff_statement; RELEASE signoff_statement")

    def _objection(self, statement: str) -> str | None:
        if _SAVEPOINT.match(statement):
            return NO_COMMIT if "signoff_" in statement.lower() else None
        if _OUR_SETTINGS.search(statement) or _OUR_LOG.search(statement):
            return "A tool cannot change the settings or the log by which its transaction is watched."
        if _ROWS.match(statement) and not (self.writable and SETVAL.search(statement)):
            return None
        if _SET_LOCAL.match(statement):
            return None
        if not self.writable:
            return READ_ONLY
        if _THIS_TRANSACTION.match(statement):
            return None
        if _TRANSACTION.match(statement):
            return NO_COMMIT
        return NO_PREVIEW.format(what="a change to the schema, a sequence or a setting")
