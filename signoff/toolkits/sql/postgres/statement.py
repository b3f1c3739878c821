"""Checking a statement on a connection of its own, and running it on the tool's.

The check makes a temporary function, which a tool's transaction may not do. So it takes the role and the settings by
which the tool's connection would read the statement to another connection.
"""

import contextvars
import functools
import time
from typing import NamedTuple, cast

import psycopg

from signoff import limits
from signoff.encoding import loads_exact
from signoff.gate.sandbox.borrower import Borrower
from signoff.persistence.database import Database
from signoff.persistence.postgres.connection import Statements
from signoff.secrets import Secrets
from signoff.toolkits.sql import rules
from signoff.toolkits.sql.contents import mask_named
from signoff.toolkits.sql.postgres.contents import Uses, check_contents, named_values, uses_of
from signoff.toolkits.sql.postgres.functions import check_functions
from signoff.toolkits.sql.postgres.lineage import SELECT, Lineage
from signoff.toolkits.sql.postgres.order import avoid_indexes
from signoff.toolkits.sql.postgres.roles import refuse_superuser
from signoff.toolkits.sql.postgres.trees import Node, parse
from signoff.toolkits.sql.results import CUT, Json, cell_chars, page
from signoff.toolkits.sql.rules import StatementError, UnknownNameError
from signoff.tools.context import ToolContext

Settings = tuple[tuple[str, str], ...]

_SETTINGS = """
SELECT name, current_setting(name) FROM unnest(
    ARRAY['role', 'TimeZone', 'DateStyle', 'IntervalStyle', 'standard_conforming_strings', 'transform_null_equals']
) AS name
UNION ALL SELECT 'search_path', coalesce(string_agg(quote_ident(name), ', '), '')
FROM unnest(current_schemas(false)) AS name
UNION ALL SELECT 'lock_timeout', least(
    20000, 1000 * nullif(extract(epoch FROM current_setting('lock_timeout')::interval), 0)
)::int::text"""
_APPLY = "SELECT set_config(name, value, true) FROM unnest(?::text[], ?::text[]) AS setting (name, value)"
_WITH_A_WRITE = "A statement with a write in its WITH clause must end in a write, and return no rows."
_RETRY_SECONDS = 150.0
_TOO_COMPLEX = "54"


class Checked(NamedTuple):
    """A statement that may run."""

    text: str
    """As the server writes it."""
    columns: list[str]
    masked: set[int]
    uses: Uses
    sorting: set[str]
    """The indexes whose order may be that of a secret."""
    at: float


def run(connection: Borrower, ctx: ToolContext, sql: str, *, write: bool) -> Json:
    try:
        connection.use(lambda guard: refuse_superuser(guard.sql))
        checked = _checked(connection, ctx, sql, write)
        if not write:  # the gate stops a write at the tool's timeout, but only abandons a read
            connection.execute(f"SELECT set_config('statement_timeout', '{limits.MAX_SQL_SECONDS}s', true)")
        check_contents(connection, ctx.secrets, checked.uses)
        only_counts = write and not checked.columns
        statement = sql if only_counts else _limited(checked, write)
        avoid_indexes(connection, statement, checked.sorting)
        if only_counts:
            return {"rows_changed": connection.execute(statement).rowcount}
        rows = connection.execute(statement).fetchall()
        shown = functools.partial(_cell, chars=cell_chars(len(checked.columns)))
        secret = [named_values(connection, ctx.secrets, each, shown) for each in checked.uses.values]
    except psycopg.Error as error:
        if error is connection.lender.fatal or error.sqlstate is None:
            raise
        raise _explained(error, write) from None
    result = page(checked.columns, ([cell and loads_exact(cell) for cell in row[1:]] for row in rows), checked.masked)
    mask_named(result["rows"], checked.uses.positions, secret)
    return {"rows_changed": rows[0][0] if rows else 0} | result if write else result


def _checked(connection: Borrower, ctx: ToolContext, sql: str, write: bool) -> Checked:
    settings = tuple(connection.execute(_SETTINGS).fetchall())
    verdicts = _verdicts(ctx.database.location, ctx.idempotency_key, ctx.secrets, sql, settings) if write else []
    if verdicts and time.monotonic() - verdicts[-1].at < _RETRY_SECONDS:
        return verdicts[-1]
    try:
        # In an empty context this is signoff's own work, and not the tool's, which may have no second transaction.
        verdicts[:] = [contextvars.Context().run(_check, ctx.database, ctx.secrets, sql, settings, write)]
    except psycopg.OperationalError as error:
        if write and not (error.sqlstate or "").startswith(_TOO_COMPLEX):
            connection.lender.fatal = error  # a lock or a lost connection must leave the approval standing
        raise
    return verdicts[-1]


@functools.lru_cache(64)
def _verdicts(*call: object) -> list[Checked]:
    """Where a write keeps its verdict while it is retried. A late retry locks its table, against the check too."""
    return []


def _check(database: Database, secrets: Secrets, statement: str, settings: Settings, write: bool) -> Checked:
    with database.write() as sql:
        names, values = zip(*settings, strict=True)
        sql.execute(_APPLY, (list(names), list(values)))
        query, text = parse(cast(Statements, sql).connection, statement)
        targets = _outputs(query, write)
        lineage = Lineage(sql, secrets)
        secret = lineage.of_statement(query)
        check_functions(sql, lineage.functions)
        uses = uses_of(sql, secrets, query, text)
        sql.execute("ROLLBACK AND CHAIN")
    columns = [target["resname"] for target in targets]
    return Checked(text, columns, {n - 1 for n in secret}, uses, lineage.sorting, time.monotonic())


def _outputs(query: Node, write: bool) -> list[Node]:
    """The columns of the result, once the statement is known to be of the right kind."""
    selects, writes_within = query["commandType"] == SELECT, query["hasModifyingCTE"] == "true"
    if write != (writes_within or not selects):
        raise StatementError(rules.ONLY_WRITES if write else rules.ONLY_READS)
    if writes_within and (selects or query["returningList"]):
        raise StatementError(_WITH_A_WRITE)  # it could not be put inside `_limited`
    return [each for each in query["targetList" if selects else "returningList"] or () if each["resjunk"] == "false"]


def _limited(checked: Checked, write: bool) -> str:
    """The statement inside one that cuts its result, so that no secret and no huge value leaves the server.

    Each row has a write's number of rows, and then each cell as JSON.
    """
    names = [f"c{position}" for position in range(len(checked.columns))]
    chars = cell_chars(len(names))
    cells = ["NULL" if position in checked.masked else _cell(name, chars) for position, name in enumerate(names)]
    count = "(SELECT count(*) FROM signoff_rows)" if write else "NULL"
    return (
        f"WITH signoff_rows {'(' + ', '.join(names) + ')' if names else ''} AS ({checked.text}) "
        f"SELECT {', '.join([count, *cells])} FROM (TABLE signoff_rows LIMIT {limits.MAX_SQL_ROWS + 1}) AS kept"
    )


def _cell(column: str, chars: int) -> str:
    """SQL for a cell as JSON, cut at this length."""
    start = f"left(to_json({column}) #>> ARRAY[]::text[], {chars})"  # as JSON, where a secret field still has its name
    cut = f"to_json({start} || '{CUT}')"
    return f"CASE WHEN length({column}::text) > {chars} THEN {cut} ELSE to_json({column}) END::text"


def _explained(error: psycopg.Error, write: bool) -> StatementError:
    """The error without its detail and context, which quote whole rows."""
    if isinstance(error, psycopg.errors.QueryCanceled) and not write:
        return rules.timed_out(limits.MAX_SQL_SECONDS)
    message = f"{error.diag.message_primary}. {error.diag.message_hint or ''}".strip()
    is_unknown = isinstance(error, psycopg.errors.UndefinedTable | psycopg.errors.UndefinedColumn)
    return (UnknownNameError if is_unknown and not error.diag.context else StatementError)(message)  # not in a trigger
