"""Every table of a SQLite database, copied to PostgreSQL and checked, in one transaction."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import psycopg

from signoff.errors import DatabaseOpenError, InvalidInputError
from signoff.persistence.claims import refuse_while_claimed
from signoff.persistence.copy import Progress, checkpoints
from signoff.persistence.copy.rows import TableCopy
from signoff.persistence.copy.schema import Translator
from signoff.persistence.migrations import crm
from signoff.persistence.migrations.operations import Operations
from signoff.persistence.parts import PARTS, VERSION_TABLE
from signoff.persistence.postgres.connection import Statements
from signoff.persistence.postgres.database import PostgresDatabase
from signoff.persistence.postgres.locks import MIGRATION
from signoff.persistence.settings_tables import LEVELS, PRESETS, find_table
from signoff.persistence.sqlite.database import SqliteDatabase
from signoff.persistence.statements import quote

_STOP_FIRST = "Stop every process that uses the file, then copy again."


@dataclass(frozen=True, kw_only=True)
class CopyReport:
    """What a copy holds."""

    rows: dict[str, int]
    """By table. Each was read back from the server and compared."""
    left_out: list[str]
    """The triggers, defaults and constraints that have no equal there, to be made by hand."""


def copy_tables(source: SqliteDatabase, target: PostgresDatabase, progress: Progress) -> CopyReport:
    """Install the file's parts on the server, then copy every row or none."""
    renamed = _install_parts(source, target)
    with closing(source.connect()) as file, target.server.connect(TimeZone="UTC", DateStyle="ISO") as connection:
        version = file.execute("PRAGMA data_version").fetchall()
        file.execute("BEGIN")
        refuse_while_claimed(source, hint=_STOP_FIRST)
        try:
            with connection.transaction():
                report = _Copy(source, file, Statements(connection), progress).run(renamed)
                file.rollback()
                # An approval decided in the file during the copy would be open on the server, and could run twice.
                if file.execute("PRAGMA data_version").fetchall() != version:
                    raise InvalidInputError(
                        "The file was written to meanwhile, so nothing was copied.", hint=_STOP_FIRST
                    )
        except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError, sqlite3.Error) as error:
            diagnosis = getattr(error, "diag", None)
            cause = (diagnosis and diagnosis.message_primary) or str(error)
            place = ((diagnosis and diagnosis.context) or "").rpartition("COPY ")[2].partition(":")[0]
            raise InvalidInputError(
                f"Nothing was copied: {cause}{f' ({place})' if place else ''}.",
                hint="Correct that value in the file, or make its table on the server first, with a type for it.",
            ) from None
    return report


def _install_parts(source: SqliteDatabase, target: PostgresDatabase) -> dict[str, str]:
    """Returns the server's name for each table of settings, which may not be the file's."""
    parts = set(source.installed())
    with source.read() as sql, suppress(DatabaseOpenError):
        if crm.adopt(Operations(sql, sqlite=True)):  # the SDK's tables too get the CRM's types and indexes there
            parts.add("crm")
    settings = {kind: table.name for kind in (PRESETS, LEVELS) if (table := find_table(source, kind))}
    if any(name != kind for kind, name in settings.items()):
        target.install("settings")  # before the CRM, or it would take a name that the file has for something else
    target.install(*(part for part in PARTS if part in parts), *(["settings"] if settings else []))
    return {name: table.name for kind, name in settings.items() if (table := find_table(target, kind))}


class _Copy:
    def __init__(
        self, source: SqliteDatabase, file: sqlite3.Connection, server: Statements, progress: Progress
    ) -> None:
        self._source, self._file, self._server, self._progress = source, file, server, progress

    def run(self, renamed: dict[str, str]) -> CopyReport:
        self._server.execute("SELECT pg_advisory_xact_lock(?)", (MIGRATION,))
        translator = Translator(self._file, self._server)
        savers, names = self._savers_and_names()
        copies = []
        for name in names:
            holds_writes = name == "signoff_checkpoint_writes" or (name == "writes" and "checkpoints" in savers)
            wanted = "checkpoint_writes" if holds_writes and name == "writes" else renamed.get(name, name)
            if to := self._on_server(wanted):
                self._require_empty(to)
            else:
                translator.create(name)
            columns = {"value": "blob"} if holds_writes else {}
            copies.append(TableCopy(self._file, self._server, name, to or self._on_server(name) or "", columns))
        for table in savers:
            self._require_empty(table)
        total = sum(copy.rows for copy in copies)
        self._send(copies, self._stage("Copying rows", total))
        translator.finish()
        advance = self._stage("Checking rows", total)
        for copy in copies:
            copy.check(advance)
        rows = {copy.name: copy.rows for copy in copies}
        for table, pair in savers.items():
            [(rows[table],)] = self._file.execute(f"SELECT count(*) FROM {table}")
            checkpoints.copy_checkpoints(self._file, table, pair, self._stage("Copying checkpoints", rows[table]))
        return CopyReport(rows=dict(sorted(rows.items())), left_out=translator.left_out)

    def _send(self, copies: list[TableCopy], advance: Callable[[int], None]) -> None:
        """Send the rows with the user's triggers off, since they fired when each row was first written.

        Ours stay on, to fill the search queues.
        """
        triggers = self._server.execute(
            """SELECT tgrelid::regclass::text, quote_ident(tgname) FROM pg_trigger WHERE NOT tgisinternal
            AND tgenabled = 'O' AND NOT starts_with(tgname, 'signoff_') AND tgrelid::regclass::text = ANY(?)""",
            ([copy.to for copy in copies],),
        ).fetchall()
        for table, trigger in triggers:
            self._server.execute(f"ALTER TABLE {table} DISABLE TRIGGER {trigger}")
        for copy in self._parents_first(copies):
            try:
                copy.send(advance)
            except psycopg.DataError as error:
                if error.sqlstate is None:  # the driver's own refusal does not say where
                    raise psycopg.DataError(f"{error} ({copy.name})") from None
                raise
        self._server.execute("SET CONSTRAINTS ALL IMMEDIATE")
        for table, trigger in triggers:
            self._server.execute(f"ALTER TABLE {table} ENABLE TRIGGER {trigger}")

    def _savers_and_names(self) -> tuple[dict[str, checkpoints.Savers], list[str]]:
        """The tables of checkpoints with their savers, and the tables whose rows are copied as they are."""
        savers = {}
        skipped = {"checkpoints", "writes"} if checkpoints.has_langgraph_tables(self._source) else set()
        if skipped and self._file.execute("SELECT 1 FROM checkpoints").fetchone():
            savers["checkpoints"] = checkpoints.langgraph_savers(self._file, self._server)
            skipped.remove("writes")
        parts = self._source.installed()
        if "checkpoints" in parts:
            savers["signoff_checkpoints"] = checkpoints.our_savers(self._source, self._server.connection)
        # The tables of these two parts are search indexes, which the server builds for itself.
        skipped |= {VERSION_TABLE, *savers, *(name for part in parts & {"crm", "shop"} for name in PARTS[part].tables)}
        listed = {row[1] for row in self._file.execute("PRAGMA main.table_list") if row[2] == "table"}
        return savers, sorted(name for name in listed - skipped if not name.startswith("sqlite_"))

    def _on_server(self, name: str) -> str | None:
        """The table's name in SQL on the server, where one that was made without quotes is in lower case."""
        find = "SELECT coalesce(to_regclass(?), to_regclass(?))::text"
        found: str | None = self._server.execute(find, (quote(name), quote(name.lower()))).fetchall()[0][0]
        return found

    def _require_empty(self, table: str) -> None:
        self._server.execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
        if self._server.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall():
            raise InvalidInputError(
                f"The table {table} on the server has rows already. Nothing was copied.", hint="Copy to a new database."
            )

    def _parents_first(self, copies: list[TableCopy]) -> list[TableCopy]:
        by_name = {copy.to: copy for copy in copies}
        order = TopologicalSorter[str](dict.fromkeys(by_name, ()))
        for child, parent in self._server.execute(
            """SELECT conrelid::regclass::text, confrelid::regclass::text FROM pg_constraint
            WHERE contype = 'f' AND conrelid != confrelid AND NOT condeferrable"""
        ):
            order.add(child, parent)
        self._server.execute("SET CONSTRAINTS ALL DEFERRED")
        with suppress(CycleError):  # copy in any order, and the server names a foreign key that fails
            return [by_name[name] for name in order.static_order() if name in by_name]
        return copies

    def _stage(self, name: str, total: int) -> Callable[[int], None]:
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self._progress(name, done, total)

        return advance
