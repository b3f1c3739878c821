"""Reading signoff's tables with everything hidden that a person may not see, so that no query can forget to filter.

Each statement gets a `WITH` clause that shadows the tables it names with filtered ones of the same names. For an
approver of the tenant `acme`, `SELECT count(*) FROM signoff_runs` runs as

    WITH signoff_runs AS (SELECT * FROM main.signoff_runs t WHERE t.tenant = 'acme') SELECT count(*) FROM signoff_runs

A table that has no rule here cannot be read at all. So a new table is closed until someone says whose its rows are.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from signoff.persistence.database import Database, Rows, Sql
from signoff.persistence.parts import OUR_TABLES
from signoff.runs.journal.owners import is_owners

_WITH_TENANT = (
    *("signoff_threads", "signoff_runs", "signoff_bills"),
    *("signoff_rounds", "signoff_approvals", "signoff_receipts"),
)
"""Tables with the columns `tenant` and `thread_id`."""
_WITH_PARENT = {
    "signoff_journal": ("run_id", "signoff_runs", "id"),
    "signoff_calls": ("round_id", "signoff_rounds", "id"),
    "signoff_decisions": ("approval_id", "signoff_approvals", "id"),
    "signoff_receipt_rows": ("receipt", "signoff_receipts", "seq"),
    "signoff_receipt_index": ("receipt", "signoff_receipts", "seq"),
}
"""Tables whose rows are seen with a row of another: the column that names that row, its table, and its key."""
_TAKEN = "taken_ids"
"""Every thread id that someone of this name has taken. It only leads the planner to the rows worth testing."""


class Scope(NamedTuple):
    """What a person sees. With neither field it is everything."""

    tenant: str | None = None
    owner: str | None = None
    """Only this person's threads. A person is a name within a tenant, so with no `tenant` it is threads of none."""


@contextmanager
def reading(database: Database, scope: Scope) -> Iterator[Sql]:
    with database.read() as sql:
        # Unless the real table is named with its schema, SQLite reads the WITH clause as recursive.
        yield sql if scope == Scope() else _ScopedSql(sql, "main." if database.path else "", scope)


@dataclass(frozen=True)
class _ScopedSql:
    sql: Sql
    schema: str
    scope: Scope

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        narrowed, values = _narrow(statement, self.schema, self.scope)
        return self.sql.execute(narrowed, (*values, *parameters))


@lru_cache(1024)
def _narrow(statement: str, schema: str, scope: Scope) -> tuple[str, list[str]]:
    """The statement with its `WITH` clause, and that clause's parameters."""
    if not statement.lstrip().upper().startswith("SELECT"):
        raise RuntimeError(f"Only a SELECT can be narrowed to what a person sees, not {statement!r:.80}.")
    named = set(OUR_TABLES.intersection(re.findall(r"signoff_\w+", statement.lower())))
    if unknown := named.difference(_WITH_TENANT, _WITH_PARENT):
        raise RuntimeError(f"{__name__} has no rule for who may see the rows of {', '.join(sorted(unknown))}.")
    named |= {parent for table, (_, parent, _) in _WITH_PARENT.items() if table in named}
    views, values = [], []
    if scope.owner:
        named.add("signoff_threads")
        views, values = [f"{_TAKEN} AS (SELECT thread_id FROM {schema}signoff_threads WHERE owner = ?)"], [scope.owner]
    for table in (*_WITH_TENANT, *_WITH_PARENT):  # a view can use only those before it
        if table in named:
            condition, given = _condition(table, scope, schema)
            views.append(f"{table} AS NOT MATERIALIZED (SELECT * FROM {schema}{table} t WHERE {condition})")
            values += given
    return f"WITH {', '.join(views)} {statement}" if views else statement, values


def _condition(table: str, scope: Scope, schema: str) -> tuple[str, list[str]]:
    if table in _WITH_PARENT:
        column, parent, key = _WITH_PARENT[table]
        return f"EXISTS (SELECT 1 FROM {parent} p WHERE p.{key} = t.{column})", []
    condition, values = ("t.tenant = ?", [scope.tenant]) if scope.tenant else ("coalesce(t.tenant, '') = ''", [])
    if schema:  # SQLite has no statistics, and would look for one thread through the index of its whole tenant
        condition = f"likely({condition})"
    if scope.owner is None:
        return condition, values
    if table == "signoff_threads":
        return f"{condition} AND t.owner = ? AND {is_owners('t.thread_id', schema)}", [*values, scope.owner]
    thread_id = "t.thread_id"
    if table == "signoff_rounds":  # a follow-up has no thread, and is seen with the write that it follows
        thread_id = f"coalesce(t.thread_id, (SELECT thread_id FROM {schema}signoff_rounds w WHERE w.id = t.follows))"
    own = f"EXISTS (SELECT 1 FROM signoff_threads o WHERE o.thread_id = {thread_id})"
    return f"{condition} AND {thread_id} IN (SELECT thread_id FROM {_TAKEN}) AND {own}", values
