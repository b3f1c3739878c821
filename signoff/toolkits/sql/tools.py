"""The four tools."""

import re
from difflib import get_close_matches
from typing import cast

from signoff import limits
from signoff.encoding import clean, dumps
from signoff.gate.sandbox.borrower import Borrower
from signoff.toolkits.sql.backend import backend_of
from signoff.toolkits.sql.contents import mask_inside
from signoff.toolkits.sql.results import Json, outline
from signoff.toolkits.sql.rules import LOOK_UP, ONE_STATEMENT, TOO_DEEP, StatementError, UnknownNameError
from signoff.tools.context import ToolContext
from signoff.tools.definition import ready_made

_WORDS_COMPARED = 50


@ready_made(effect="read")
def list_tables(ctx: ToolContext) -> Json:
    """List the database's tables and views, with their columns."""
    tables = backend_of(ctx.database).tables(_connection(ctx), ctx.secrets)
    listed = {"database": backend_of(ctx.database).DIALECT}
    whole = [{"name": name, "columns": columns} for name, columns in tables.items()]
    if len(dumps(whole)) <= limits.MAX_SQL_RESULT_CHARS:
        return listed | {"tables": whole}
    note = "There are too many columns to list. describe_table shows a table's."
    return listed | {"tables": [{"name": name} for name in tables], "note": note}


@ready_made(effect="read")
def describe_table(table: str, ctx: ToolContext) -> Json:
    """Show a table's columns, types and keys, and the tables that refer to it.

    Args:
        table: A name from list_tables.
    """
    backend, connection = backend_of(ctx.database), _connection(ctx)
    names = backend.tables(connection, ctx.secrets)
    by_spelling = {_spelling(name): name for name in names}
    wanted = _spelling(table[: limits.MAX_ID_CHARS])
    if found := table if table in names else by_spelling.get(wanted):
        return backend.describe(connection, ctx.secrets, found).to_json()
    close = [by_spelling[name] for name in get_close_matches(wanted, by_spelling)]
    advice = f"Did you mean {' or '.join(close)}?" if close else "list_tables shows the tables."
    raise StatementError(f"There is no table {table!r:.80} within reach. {advice}")


@ready_made(effect="read")
def query_sql(sql: str, ctx: ToolContext) -> Json:
    """Read rows with one SQL SELECT statement. A long result is cut, and secret columns are masked.

    Args:
        sql: One SELECT statement.
    """
    return _run(ctx, sql, write=False)


@ready_made(effect="database")
def execute_sql(sql: str, ctx: ToolContext) -> Json:
    """Change rows with one SQL INSERT, UPDATE or DELETE statement. A person approves the changed rows first.

    Args:
        sql: One INSERT, UPDATE or DELETE statement.
    """
    return _run(ctx, sql, write=True)


def _run(ctx: ToolContext, sql: str, *, write: bool) -> Json:
    if len(sql) > limits.MAX_SQL_CHARS:
        raise StatementError(f"The statement has {len(sql):,} characters, and the limit is {limits.MAX_SQL_CHARS:,}.")
    if clean(sql) != sql:  # a driver would end the statement at a NUL
        raise StatementError("The statement holds a NUL character or a lone surrogate.")
    if not sql.strip():
        raise StatementError(ONE_STATEMENT)
    backend, connection = backend_of(ctx.database), _connection(ctx)
    try:
        result = backend.run(connection, ctx, sql, write=write)
    except UnknownNameError as error:
        meant = _tables_meant(sql, backend.tables(connection, ctx.secrets))
        raise StatementError(f"{error} {f'Call again with these names: {meant}' if meant else LOOK_UP}") from None
    except RecursionError:
        raise StatementError(TOO_DEEP) from None
    return result | {"rows": mask_inside(result["rows"], ctx.secrets)} if "rows" in result else result


def _tables_meant(sql: str, tables: dict[str, list[str]]) -> str:
    """The tables whose names are like a word of the statement. Models guess `customers` for `Customer`."""
    by_spelling = {_spelling(name): name for name in tables}
    words = list(dict.fromkeys(re.findall(r"\w{1,63}", sql.lower())))[:_WORDS_COMPARED]
    close = [by_spelling[name] for word in words for name in get_close_matches(word, by_spelling, n=1, cutoff=0.8)]
    return outline({name: tables[name] for name in close})


def _spelling(name: str) -> str:
    return name.replace('"', "").strip().lower().removeprefix("public.").removeprefix("main.")


def _connection(ctx: ToolContext) -> Borrower:
    return cast(Borrower, ctx.session.connection().connection)
