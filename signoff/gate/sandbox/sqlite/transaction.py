"""A tool's transaction on SQLite. It holds the file's one write lock, so it never has to be retried."""

import functools
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from signoff.gate.sandbox.interface import (
    ConstraintError,
    Counters,
    Draw,
    NetChange,
    Purpose,
    Sandbox,
    Table,
    Values,
    any_text,
)
from signoff.gate.sandbox.sqlite.capture import Entry, TableLog
from signoff.gate.sandbox.sqlite.cursor import ReadAheadCursor
from signoff.gate.sandbox.sqlite.guard import GuardedConnection, Rules, SqliteGuard
from signoff.gate.sandbox.sqlite.numbering import moving_keys
from signoff.gate.sandbox.sqlite.schema import ForeignKey, Schema
from signoff.gate.sandbox.sqlite.watching import WatchedTables
from signoff.persistence.sqlite.connection import Pool
from signoff.persistence.sqlite.database import SqliteDatabase
from signoff.persistence.sqlite.write_queue import is_busy
from signoff.persistence.statements import verb_of

T = TypeVar("T")

MANY_WRITES = 50_000

_pools: weakref.WeakKeyDictionary[SqliteDatabase, dict[str, Pool[GuardedConnection]]] = weakref.WeakKeyDictionary()


def reader(database: SqliteDatabase) -> SqliteGuard:
    pool = _pool(database, "reading")
    return SqliteGuard(pool, pool.take())


def transact(database: SqliteDatabase, purpose: Purpose, work: Callable[[Sandbox], T]) -> T:
    pool = _pool(database, "writing")
    while True:
        connection = pool.take()
        try:
            connection.begin(durable=True)
            schema = connection.rules.schema
            if schema and schema.is_current(connection):
                break
        except BaseException:
            connection.close()
            raise
        connection.close()  # the schema has changed, so its triggers and its knowledge of the tables are out of date
    sandbox = SqliteSandbox(pool, connection, schema, purpose)
    try:
        return work(sandbox)
    finally:
        sandbox.release()


class SqliteSandbox(SqliteGuard):
    writable = True
    dialect = "sqlite"

    def __init__(
        self, pool: Pool[GuardedConnection], connection: GuardedConnection, schema: Schema, purpose: Purpose
    ) -> None:
        super().__init__(pool, connection)
        self.began = time.time()
        self.checks = connection
        self.after_commit: list[Callable[[], object]] = []
        self.committed = False
        self._schema = schema
        self._changes_before = connection.total_changes
        self._purpose = purpose
        assert connection.rules.watched is not None
        self._watched = connection.rules.watched
        self._cursors: weakref.WeakSet[ReadAheadCursor] = weakref.WeakSet()
        self._logs: dict[str, TableLog] = {}
        """The tables that the last call touched."""
        self._entries: dict[str, str] = {}
        """For each of them, the kinds of `Entry` in its log, such as "0,1"."""

    def cursor(self) -> sqlite3.Cursor:
        cursor = self.sql.cursor(ReadAheadCursor)
        self._cursors.add(cursor)
        return cursor

    def run(self, method: Callable[..., object], statement: str, *parameters: Any) -> None:
        """Run a statement once every table that it writes to is watched, as `watching` explains."""
        self.require_transaction()
        watched = self._watched
        if watched.changed_schema and verb_of(statement) == "ROLLBACK":
            self._read_ahead()
        watched.forget_rolled_back(self.sql)
        while True:
            try:
                return self._run_checked(method, statement, *parameters)
            except sqlite3.DatabaseError:
                if not self.sql.rules.unwatched:
                    raise
            self._read_ahead()
            watched.add(self.sql, self._unwatched_tables(statement))

    def set_savepoint(self, savepoint: str, *, again: bool) -> None:
        try:
            super().set_savepoint(savepoint, again=again)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            self._read_ahead()  # a write whose RETURNING rows are half read is still in progress
            super().set_savepoint(savepoint, again=again)

    def roll_back_to(self, savepoint: str) -> None:
        if self._watched.changed_schema:
            self._read_ahead()
        super().roll_back_to(savepoint)

    def start_call(self) -> None:
        self.sql.text_factory = str
        self._clear_log()
        if self._purpose == "trial":
            self.sql.execute("SAVEPOINT signoff_call")

    def end_call(self) -> None:
        self.require_transaction()
        self.sql.text_factory = any_text
        self._logs, self._entries = {}, {}
        for number, entries in self.sql.execute(
            "SELECT t, group_concat(DISTINCT entry) FROM signoff_log GROUP BY t ORDER BY min(rowid)"
        ).fetchall():
            log = self._watched.logs[number]
            self._logs[log.table.name], self._entries[log.table.name] = log, entries
        self._check_deferred_keys()

    def undo_call(self) -> bool:
        if self._interrupted or not self.sql.in_transaction:
            return False
        self.sql.execute("ROLLBACK TO signoff_call")
        return True

    def rewind(self, savepoint: str, *, may_fail: bool) -> bool:
        """SQLite keeps each page that `ROLLBACK TO` restores in memory, so after many writes we begin again instead.

        That frees the write lock for a moment, in which another process may commit.
        """
        if not may_fail or self.sql.total_changes - self._changes_before < MANY_WRITES:
            self.roll_back_to(savepoint)
            return True
        self._read_ahead()
        version = self.sql.execute("PRAGMA data_version").fetchall()
        self.sql.execute("ROLLBACK")  # unlike the method, this keeps our turn among this process's writers
        try:
            self.sql.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            return False
        return version == self.sql.execute("PRAGMA data_version").fetchall()

    def touched(self) -> list[Table]:
        return [log.table for log in self._logs.values()]

    def altered(self, table: Table) -> Iterator[NetChange]:
        return self._logs[table.name].altered(self.sql) if self._logged(table, Entry.EXISTED) else iter(())

    def inserted(self, table: Table) -> Iterator[NetChange]:
        any_new = self._logged(table, Entry.INSERTED) or self._logged(table, Entry.MOVED_TO)
        return self._logs[table.name].inserted(self.sql) if any_new else iter(())

    def moves(self, table: Table) -> list[tuple[Values, Values]]:
        return self._logs[table.name].moves(self.sql) if table.key and self._logged(table, Entry.MOVED_TO) else []

    def row_writes(self) -> int:
        return int(self.sql.execute(f"SELECT count(*) FROM signoff_log WHERE entry <= {Entry.INSERTED}").fetchone()[0])

    def counters(self) -> Counters:
        return Counters(None, {}, {})

    def moving_keys(self, draws: Sequence[Draw]) -> AbstractContextManager[None]:
        return moving_keys(self.sql, draws)

    def commit(self) -> None:
        self._clear_log()
        try:
            self.sql.commit()
        except sqlite3.IntegrityError as error:
            raise ConstraintError(str(error)) from None
        self.committed = True

    def _unwatched_tables(self, statement: str) -> list[str]:
        """All that a denied statement needs. Finding them one denial at a time would compile it once for each."""
        rules = self.sql.rules
        denied = set(rules.unwatched)
        rules.explaining = True
        try:
            self._run_checked(lambda marked: self.sql.execute(f"EXPLAIN {marked}").close(), statement)
        except sqlite3.ProgrammingError:
            pass  # it lacks its parameters, but by then it has been compiled
        except sqlite3.OperationalError:
            pass  # the statement is itself an EXPLAIN, or has a fault that the tool will meet when it is sent again
        finally:
            rules.explaining = False
        return sorted(denied | rules.unwatched)

    def _read_ahead(self) -> None:
        for cursor in list(self._cursors):
            cursor.read_ahead()

    def _logged(self, table: Table, entry: Entry) -> bool:
        return str(entry) in self._entries[table.name]

    def _clear_log(self) -> None:
        if self._logs:
            self.sql.execute("DELETE FROM signoff_log")

    def _check_deferred_keys(self) -> None:
        """A trial never commits, so SQLite never checks these keys for it."""
        # PRAGMA foreign_key_check would read whole tables, and blame the tool for what was broken before.
        for name, log in self._logs.items():
            for foreign_key in log.layout.foreign_keys if log.layout.defers else ():
                self._refuse_orphans(log.orphans_made(foreign_key), name, foreign_key)
            if self._logged(log.table, Entry.EXISTED):
                for child, foreign_key in self._schema.deferring_children(self.sql, name):
                    self._refuse_orphans(log.orphans_left(child, foreign_key), child, foreign_key)

    def _refuse_orphans(self, query: str, child: str, foreign_key: ForeignKey) -> None:
        if self.sql.execute(f"{query} LIMIT 1").fetchall():
            raise ConstraintError(
                f"FOREIGN KEY constraint failed: {child}.{', '.join(foreign_key.columns)} "
                f"would name a row of {foreign_key.parent} that does not exist."
            )


def _pool(database: SqliteDatabase, kind: str) -> Pool[GuardedConnection]:
    pools = _pools.setdefault(database, {})
    if kind not in pools:
        pools.setdefault(kind, database.pool(functools.partial(_connect, weakref.proxy(database), kind)))
    return pools[kind]


def _connect(database: SqliteDatabase, kind: str) -> GuardedConnection:
    connection = database.connect(GuardedConnection)
    try:
        connection.rules, connection.functions = Rules(), {}
        if add_functions := database.engine.dialect.on_connect():
            add_functions(connection)
        if kind == "reading":
            connection.execute("PRAGMA query_only=ON")
        else:
            connection.execute("BEGIN")  # one view of the schema, and no write lock
            connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()
            connection.rules.schema = Schema(connection)
            connection.rules.watched = WatchedTables(connection, connection.rules.schema)
            connection.commit()
        connection.set_authorizer(connection.rules)
    except BaseException:
        connection.close()
        raise
    return connection
