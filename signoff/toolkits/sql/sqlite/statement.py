"""Checking a statement, and running it on the tool's connection."""

import contextvars
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, cast

from signoff import limits
from signoff.gate.sandbox.borrower import Borrower
from signoff.gate.sandbox.interface import Guard
from signoff.gate.sandbox.sqlite.guard import GuardedConnection
from signoff.persistence.statements import verb_of
from signoff.toolkits.sql import rules
from signoff.toolkits.sql.contents import mask_named
from signoff.toolkits.sql.results import CUT, Json, cell_chars, page
from signoff.toolkits.sql.rules import StatementError, UnknownNameError
from signoff.toolkits.sql.sqlite.authorizer import Authorizer, may_name
from signoff.toolkits.sql.sqlite.catalogue import Catalogue, Place, fold
from signoff.toolkits.sql.sqlite.contents import Contents, without_look_ups
from signoff.toolkits.sql.sqlite.cost import longest_value
from signoff.toolkits.sql.sqlite.order import in_harmless_order
from signoff.toolkits.sql.sqlite.plan import Instruction, check_plan, computed_columns, main_program
from signoff.tools.context import ToolContext

# VACUUM is the one statement that the authorizer is not asked about.
_VERBS = ("SELECT", "VALUES", "WITH", "INSERT", "REPLACE", "UPDATE", "DELETE")
_TOO_LONG = (
    "A value or a row is over {:,} bytes, the limit for this statement. The limit is higher with fewer columns and "
    "functions, and where what LIKE, instr, replace or trim looks for is a short plain string."
)


def run(connection: Borrower, ctx: ToolContext, sql: str, *, write: bool) -> Json:
    if verb_of(sql) not in _VERBS:
        raise StatementError(rules.ONE_STATEMENT)

    def run_on(guard: Guard) -> Json:
        with nullcontext() if write else _timed(guard):  # the gate stops a write at the tool's timeout
            return _Statement(guard, ctx, sql, write).run(connection)

    return connection.use(run_on)


@contextmanager
def _timed(guard: Guard) -> Iterator[None]:
    """Interrupt at the time limit. A progress handler would not do: it counts steps, and a step can take seconds."""
    timer = threading.Timer(limits.MAX_SQL_SECONDS, guard.interrupt)
    contextvars.Context().run(timer.start)  # so that it is not taken for a thread of the tool's
    try:
        yield
    finally:
        timer.cancel()


class _Statement:
    def __init__(self, guard: Guard, ctx: ToolContext, sql: str, write: bool) -> None:
        self._guard, self._sql, self._write = guard, sql, write
        self._driver = cast(GuardedConnection, guard.sql)
        self._catalogue = Catalogue(guard.sql, ctx.secrets)
        self._authorizer = Authorizer(self._catalogue, sql, write=write)
        self._returning = fold(sql).partition("returning")[2] if write else ""
        """Not every version of SQLite asks about the columns in this clause."""
        self._contents = Contents(self._catalogue, write=write)
        self._longest = limits.MAX_SQL_ROW_BYTES

    def run(self, connection: Borrower) -> Json:
        text_factory, self._driver.text_factory = self._driver.text_factory, lambda data: data.decode(errors="replace")
        try:
            program = self._check()
            width = next((step.p2 for step in program if step.opcode == "ResultRow"), 0)
            masked = self._masked(width)
            self._longest = longest_value(program, width)
            valued, positions = self._check_contents(program)
            sql = self._in_harmless_order(program)
            shown = partial(_cell, chars=cell_chars(width))
            with self._limited(), closing(connection.cursor()) as cursor:
                cursor.execute(sql)
                names = [column[0] for column in cursor.description or ()]
                result = page(names, ([*map(shown, row)] for row in cursor), masked)
                if not self._write:
                    mask_named(result["rows"], positions, [self._contents.named_values(*p, shown) for p in valued])
                    return result
                self._check_returned(names)
                for _ in cursor:  # a write with RETURNING is counted once its last row has been read
                    pass
            [(changed,)] = self._driver.execute("SELECT changes()")
            return {"rows_changed": changed} | (result if names else {})
        except sqlite3.Error as error:
            if self._guard.is_fatal(error):
                raise
            raise self._authorizer.refusal or self._explained(error) from None
        finally:
            self._driver.text_factory = text_factory

    def _check(self) -> list[Instruction]:
        authorizer, catalogue = self._authorizer, self._catalogue
        program = self._compile(self._sql, authorizer)
        if (authorizer.target is not None) != self._write:
            raise StatementError(rules.ONLY_WRITES if self._write else rules.ONLY_READS)
        for table, column in sorted(authorizer.columns):
            if fold(table) in catalogue.entries and fold(column) in catalogue.secret_columns(table):
                authorizer.secret.add((table, column))
        if authorizer.target is not None:
            self._check_write(authorizer.target)
        elif authorizer.secret:
            program = self._compile(self._sql, authorizer)
        check_plan(catalogue, program, write=self._write)
        return program

    def _check_write(self, target: str) -> None:
        if not self._catalogue.is_within_reach(target):
            raise rules.out_of_reach(target)
        if self._authorizer.secret:
            raise rules.secret_used(".".join(min(self._authorizer.secret)))
        secret = self._catalogue.secret_columns(target)
        if self._catalogue.entries[fold(target)].kind == "view":
            from signoff.toolkits.sql.sqlite.lineage import secret_columns_of

            with suppress(StatementError):  # a view that cannot be read may still take rows
                secret = secret_columns_of(self._catalogue, target)
        if not secret:
            return
        used = {column for column in secret if may_name(self._returning, column)}
        if self._authorizer.inserts:  # SQLite does not ask about the columns that an INSERT fills
            from signoff.toolkits.sql.sqlite.lineage import inserted_columns

            filled = inserted_columns(self._sql)
            used |= secret if filled is None else secret & filled
        if used:
            raise rules.secret_used(f"{target}.{min(used)}")

    def _check_contents(self, program: list[Instruction]) -> tuple[list[Place], set[int]]:
        """Refuse a use of a secret in the rows. Returns what `Contents.check_values` does."""
        authorizer, sql = self._authorizer, self._sql
        self._contents.check_search_indexes({table for table, _ in authorizer.read})
        used = self._used(program, authorizer)
        valued = self._contents.check_values(sql, (authorizer.read | used) - authorizer.secret)
        self._contents.check_names(authorizer.updated)
        entries = self._catalogue.entries
        reads_view = any(fold(table) in entries and entries[fold(table)].kind == "view" for table, _ in authorizer.read)
        if not reads_view and (rest := without_look_ups(sql, write=self._write)) != sql:
            other = Authorizer(self._catalogue, rest, write=self._write)
            other.secret = authorizer.secret
            with suppress(sqlite3.OperationalError):  # the comparison was needed, as in ON CONFLICT (...) WHERE
                sql, used = rest, self._used(self._compile(rest, other), other)
        self._contents.check_texts(sql, used - authorizer.secret)
        return valued

    def _used(self, program: list[Instruction], authorizer: Authorizer) -> set[Place]:
        """The columns that the statement may do more with than select."""
        used = computed_columns(self._catalogue, program, authorizer.read)
        if (target := authorizer.target) is None:
            return used
        names = [column.name for column in self._catalogue.columns(target)]
        return used | authorizer.read | {(target, name) for name in names if may_name(self._returning, name)}

    def _in_harmless_order(self, program: list[Instruction]) -> str:
        catalogue, contents = self._catalogue, self._contents

        def is_secret(table: str, column: str) -> bool:
            return fold(column) in catalogue.secret_columns(table) or contents.holds_named_secret(table, column)

        as_it_runs, target = partial(self._explain, self._sql, self._authorizer), self._authorizer.target
        return in_harmless_order(
            catalogue, self._sql, program, as_it_runs=as_it_runs, target=target, is_secret=is_secret
        )

    def _check_returned(self, names: list[str]) -> None:
        """Refuse `RETURNING *` with a secret. The failed call is rolled back."""
        target = self._authorizer.target or ""
        if used := self._catalogue.secret_columns(target) & set(map(fold, names)):
            raise rules.secret_used(f"{target}.{min(used)}")

    def _masked(self, width: int) -> set[int]:
        if not self._authorizer.secret:
            return set()
        from signoff.toolkits.sql.sqlite.lineage import secret_outputs

        outputs = secret_outputs(self._catalogue, self._sql)
        if len(outputs) != width:
            raise rules.secret_used(".".join(min(self._authorizer.secret)))
        return {position for position, secret in enumerate(outputs) if secret}

    def _compile(self, sql: str, authorizer: Authorizer) -> list[Instruction]:
        """The program without automatic indexes, since such an index copies columns that are then read as NULL."""
        [(automatic_index,)] = self._driver.execute("PRAGMA automatic_index")
        self._driver.execute("PRAGMA automatic_index = OFF")
        try:
            return self._explain(sql, authorizer)
        finally:
            self._driver.execute(f"PRAGMA automatic_index = {automatic_index}")

    def _explain(self, sql: str, authorizer: Authorizer) -> list[Instruction]:
        # Setting an authorizer also expires the compiled statements, so none is reused unchecked, here or afterwards.
        self._driver.set_authorizer(authorizer)
        try:
            with closing(self._driver.execute(f"EXPLAIN {sql}")) as explained:
                return main_program(explained)
        finally:
            self._driver.set_authorizer(self._driver.rules)

    @contextmanager
    def _limited(self) -> Iterator[None]:
        """Run under both authorizers, the sandbox's and ours, and with the limit on a value's length."""
        driver, sandbox_rules = self._driver, self._driver.rules

        def authorize(*action: Any) -> int:
            verdict = sandbox_rules(*action)
            is_sandbox_at_work = sandbox_rules.statement is None
            return verdict if verdict != sqlite3.SQLITE_OK or is_sandbox_at_work else self._authorizer(*action)

        driver.set_authorizer(authorize)
        length = driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, self._longest)
        try:
            yield
        finally:
            driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, length)
            driver.set_authorizer(sandbox_rules)

    def _explained(self, error: sqlite3.Error) -> StatementError:
        code, message = getattr(error, "sqlite_errorcode", None), str(error)
        if code == sqlite3.SQLITE_INTERRUPT and not self._write:
            return rules.timed_out(limits.MAX_SQL_SECONDS)
        if code == sqlite3.SQLITE_TOOBIG:
            return StatementError(_TOO_LONG.format(self._longest))
        if code is None and "one statement" in message:
            return StatementError(rules.ONE_STATEMENT)
        is_unknown = message.startswith(("no such table", "no such column")) or "has no column named" in message
        return (UnknownNameError if is_unknown else StatementError)(f"{message.removesuffix('.')}.")


def _cell(value: Any, chars: int) -> Any:
    if isinstance(value, bytes):
        value = f"\\x{value[:chars].hex()}"  # as PostgreSQL writes it
    return value[:chars] + CUT if isinstance(value, str) and len(value) > chars else value
