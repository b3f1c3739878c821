"""A tool's transaction on PostgreSQL, which is run again from its start in two cases.

The first is a conflict with another writer, since writers overlap here. The second is a table with no capture trigger.
The server cannot say beforehand which tables a statement will reach, but afterwards each of them holds a lock. So
`end_call` lists the locked tables. If a refund has updated `orders`, and `orders` has no trigger, then the log is
incomplete: the transaction is rolled back, the trigger is installed for good, and the tool runs again.
"""

import itertools
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import psycopg

from signoff.backoff import backoff
from signoff.errors import DatabaseBusyError
from signoff.gate.sandbox.interface import (
    LOCK_SECONDS,
    NO_PREVIEW,
    STATEMENT_FAILED,
    ConstraintError,
    Counters,
    Draw,
    NetChange,
    Purpose,
    RefusedError,
    Sandbox,
    Table,
    Values,
    still_locked,
)
from signoff.gate.sandbox.postgres import numbering, report, triggers
from signoff.gate.sandbox.postgres.capture import TableLog
from signoff.gate.sandbox.postgres.guard import PostgresGuard
from signoff.gate.sandbox.postgres.lock_waits import USERS_LOCK_TIMEOUT
from signoff.persistence.database import Rows, Sql
from signoff.persistence.postgres.connection import Connection, commit
from signoff.persistence.postgres.database import PostgresDatabase
from signoff.persistence.postgres.session import setting_statement
from signoff.persistence.postgres.slots import TOOL
from signoff.persistence.tool_session import running_deadline

T = TypeVar("T")

_RETRY_SECONDS = 120.0
_ATTEMPTS_WITHOUT_LOCKS = 5
"""After this many conflicts a call first locks the tables that they were on, or steady traffic could starve it."""
# The query takes a snapshot, after which the server refuses to make the transaction writable. A reader holds up no
# writer, so it may stay idle for as long as its tool runs.
_BEGIN_READING = f"""BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY;
    SELECT set_config('idle_in_transaction_session_timeout', '0', true),
        set_config('lock_timeout', coalesce({USERS_LOCK_TIMEOUT}, 0)::text, true)"""
_LOG_BYTES = 500_000
_TARGET = re.compile(r'\b(?:UPDATE|INTO|FROM)\s+(?:ONLY\s+)?((?:\w+|"[^"]+")(?:\.(?:\w+|"[^"]+"))?)', re.IGNORECASE)
_SCANS = "set_config('enable_seqscan', NULL, true)"
"""Resets what `prepare` has turned off."""
_DEFERRED = """SELECT string_agg(DISTINCT format('%s.%I', connamespace::regnamespace, conname), ', ')
    FROM pg_constraint WHERE condeferred AND has_schema_privilege(connamespace, 'USAGE')"""


class _Unwatched(Exception):
    """The tool wrote to tables that have no trigger yet."""


class _Checks:
    """Sends writes to the tool's transaction, and reads to another connection.

    A serializable read conflicts with any write to the same index page, or after a scan to the same table. The
    journal's newest rows share a page, so reading them inside would make unrelated calls retry each other.
    """

    def __init__(self, database: PostgresDatabase, transaction: Sql) -> None:
        self._database, self._transaction = database, transaction

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        if not statement.startswith("SELECT"):
            return self._transaction.execute(statement, parameters)
        with self._database.read() as sql:
            return sql.execute(statement, parameters)


def reader(database: PostgresDatabase) -> PostgresGuard:
    def begin(connection: Connection) -> None:
        zone = _users_time_zone(database)
        setting = setting_statement(connection, zone, local=True) if zone else ""
        connection.execute(f"{_BEGIN_READING}; {setting}".encode())

    deadline = running_deadline()
    guard = PostgresGuard(database.pool, database.pool.take(TOOL, begin, holder=deadline)[0])
    if deadline:
        deadline.on_abandon.append(guard.confiscate)
        if deadline.abandoned:
            guard.confiscate()
    return guard


def transact(database: PostgresDatabase, purpose: Purpose, work: Callable[[Sandbox], T]) -> T:
    deadline = math.inf
    conflicting: set[str] = set()
    for attempt in itertools.count(1):
        sandbox = PostgresSandbox(database, purpose)
        try:
            try:
                sandbox.prepare(conflicting if attempt > _ATTEMPTS_WITHOUT_LOCKS else set())
                return work(sandbox)
            finally:
                sandbox.release()
        except _Unwatched as unwatched:
            for relation in unwatched.args:
                triggers.install(database, relation)
        except psycopg.errors.LockNotAvailable:
            raise still_locked() from None
        except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected):
            conflicting.update(_TARGET.findall(sandbox.last_statement)[:1])
            time.sleep(backoff(attempt, first=0.003, longest=0.2))
        deadline = min(deadline, time.monotonic() + _RETRY_SECONDS)
        if time.monotonic() > deadline:
            break
    raise DatabaseBusyError(
        f"A tool has lost to other writers for {_RETRY_SECONDS:g} seconds, and has written nothing.",
        hint="Resume the run when there is less traffic on those rows.",
    )


class PostgresSandbox(PostgresGuard):
    writable = True
    dialect = "postgresql"

    def __init__(self, database: PostgresDatabase, purpose: Purpose) -> None:
        self.began = time.time()
        connection, _ = database.pool.take(TOOL, lambda taken: _begin(taken, purpose))
        super().__init__(database.pool, connection)
        zone = _users_time_zone(database)
        settings = {"lock_timeout": connection.lock_milliseconds, "signoff.tool": "watched", **zone}
        self._tool_settings = setting_statement(connection, settings, local=True)
        self.checks = _Checks(database, self.sql)
        self.after_commit: list[Callable[[], object]] = []
        self.committed = False
        self._purpose = purpose
        self._logs: dict[str, list[TableLog]] = {}
        self._counters = Counters(None, {}, {})
        self._catalog_writes = 0
        self._calls = 0
        """How many have started since the transaction began or was rewound."""

    def prepare(self, tables: set[str]) -> None:
        """Lock these tables, and set how the gate's checks wait and read. It must precede the first query."""
        timeout = self._connection.lock_milliseconds
        for table in sorted(tables):
            self.sql.execute(f"SET LOCAL lock_timeout = {timeout}; SAVEPOINT signoff_lock")
            try:
                self.sql.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE; RELEASE signoff_lock")
            except (psycopg.ProgrammingError, psycopg.NotSupportedError):  # the name came from a regex, and is no table
                self.sql.execute("ROLLBACK TO signoff_lock; RELEASE signoff_lock")
        if self._purpose == "commit":  # a scan would conflict: see `_Checks`
            settings = {"lock_timeout": timeout, "enable_seqscan": "off"}
            self.sql.execute(setting_statement(self._connection, settings, local=True))

    def start_call(self) -> None:
        before = ""
        if self._calls:
            [(deferred,)] = self.sql.execute(_DEFERRED)
            before = "DELETE FROM signoff_log;" + (f"SET CONSTRAINTS {deferred} DEFERRED;" if deferred else "")
            before += "SAVEPOINT signoff_call;" if self._purpose == "trial" else ""
        self._calls += 1
        started = self.sql.execute(f"{before} {self._tool_settings}, {_SCANS}, {report.CATALOG_WRITES}")
        [(*_, self._catalog_writes)] = started.set_result(-1)

    def end_call(self) -> None:
        try:
            ended = report.end_call(self.sql)
        except psycopg.errors.InFailedSqlTransaction:
            raise RefusedError(STATEMENT_FAILED) from None
        except psycopg.Error as error:
            if self.is_fatal(error):
                raise
            raise ConstraintError(error.diag.message_primary or str(error)) from None
        if ended.catalog_writes != self._catalog_writes or not ended.watched:
            raise RefusedError(NO_PREVIEW.format(what="a change to the schema or to the server's settings"))
        self._require_triggers(ended.written)
        self._counters, self._logs = ended.counters, defaultdict(list)
        for logged in ended.logged:
            self._logs[logged.name].append(TableLog(self.sql, logged))

    def undo_call(self) -> bool:
        if self._interrupted or self._calls == 1:  # the first has no savepoint, since starting again loses nothing
            return False
        self.sql.execute("ROLLBACK TO signoff_call")
        return True

    def rewind(self, savepoint: str, *, may_fail: bool) -> bool:
        self.roll_back_to(savepoint)
        self._calls = 0
        return True

    def touched(self) -> list[Table]:
        return [partitions[0].table for partitions in self._logs.values()]

    def altered(self, table: Table) -> Iterator[NetChange]:
        return self._from_partitions(table, TableLog.altered)

    def inserted(self, table: Table) -> Iterator[NetChange]:
        return self._from_partitions(table, TableLog.inserted)

    def moves(self, table: Table) -> list[tuple[Values, Values]]:
        return [move for log in self._logs[table.name] for move in log.moves()]

    def row_writes(self) -> int:
        return sum(log.entries for partitions in self._logs.values() for log in partitions)

    def counters(self) -> Counters:
        return self._counters

    def moving_keys(self, draws: Sequence[Draw]) -> AbstractContextManager[None]:
        numbering.move_apart(self.sql, draws)
        return nullcontext()

    def commit(self) -> None:
        commit(self._connection)
        self.committed = True

    def _require_triggers(self, written: list[triggers.Relation]) -> None:
        for relation in written:
            if relation.foreign:
                raise RefusedError(NO_PREVIEW.format(what=f"a write to the foreign table {relation.name}"))
        if missing := [table for table in written if not table.has_trigger]:
            raise _Unwatched(*missing)

    def _from_partitions(self, table: Table, read: Callable[[TableLog], Iterator[NetChange]]) -> Iterator[NetChange]:
        """The changes of all of a table's partitions, whose columns may be in different orders."""
        for log in self._logs[table.name]:
            if log.table.columns == table.columns:
                yield from read(log)
                continue
            order = [log.table.columns.index(column) for column in table.columns]
            for row in read(log):
                before, after = (side and tuple(side[n] for n in order) for side in (row.before, row.after))
                yield NetChange(before, after, row.numbered)


def _begin(connection: Connection, purpose: Purpose) -> None:
    if connection.lock_milliseconds is None:
        shortest = f"SELECT least({LOCK_SECONDS * 1000:.0f}, {USERS_LOCK_TIMEOUT})"
        prepared = connection.execute(f"{triggers.LOG}; {report.FUNCTIONS}; {shortest}".encode())
        [(connection.lock_milliseconds,)] = prepared.set_result(-1)
    if connection.log_bytes > _LOG_BYTES:  # rolled-back trials leave dead rows, and autovacuum skips temporary tables
        connection.execute(b"TRUNCATE pg_temp.signoff_log")
        connection.log_bytes = 0
    # A trial needs one view of the data, or another writer could make it fail. A real run's reads must also stay true,
    # or an ORM's read-modify-write would lose an update.
    connection.execute(f"BEGIN ISOLATION LEVEL {'REPEATABLE READ' if purpose == 'trial' else 'SERIALIZABLE'}".encode())


def _users_time_zone(database: PostgresDatabase) -> dict[str, str]:
    """A tool gets the time zone of the user's options, if they have one. Our own statements need UTC."""
    zone = (database.server.settings or {}).get("timezone")
    return {"timezone": zone} if zone else {}
