"""Keeping the order of a secret's values out of a result.

`SELECT id FROM users` names no secret. But an index on `pin` holds every `id` and is smaller than the table, so SQLite
reads that, and the users come sorted by their PINs. Such a statement gets a `WITH` query in front that has the table's
name, and so stands in for it:

    WITH users AS (SELECT id, name, NULL AS pin FROM main.users NOT INDEXED) SELECT id FROM users

Each view that the statement reads is repeated there too, since a stored view would not see the stand-in. A table whose
own key is a secret is stored in that order, so its stand-in is sorted by all its other columns.
"""

import re
from collections.abc import Callable, Collection

from signoff.persistence.statements import BLANK, QUOTED, quote
from signoff.toolkits.sql.rules import StatementError
from signoff.toolkits.sql.sqlite.authorizer import may_name
from signoff.toolkits.sql.sqlite.catalogue import Catalogue, Entry, fold
from signoff.toolkits.sql.sqlite.plan import Instruction, btree_steps

_STARTS = {"Rewind", "Last", "SeekGE", "SeekGT", "SeekLE", "SeekLT"}
_LEADING_WITH = re.compile(rf"{BLANK}WITH\b(?:\s+RECURSIVE\b)?", re.IGNORECASE | re.DOTALL)
_NAMES_THE_STORED = re.compile(r"""(?<![a-z_])(?:main["'`\]]?\s*+(?:\.|--|/\*)|indexed\s*+(?:by|--|/\*))""")
"""`main.users` or `INDEXED BY`, perhaps with a comment inside, but not `branch = 'main'`."""
_VIEW_QUERY = re.compile(rf"(?:{QUOTED}|(?!AS\b)\w++|\W)*+AS\b(?P<query>.*)", re.IGNORECASE | re.DOTALL)


def in_harmless_order(
    catalogue: Catalogue,
    statement: str,
    program: list[Instruction],
    *,
    as_it_runs: Callable[[], list[Instruction]],
    target: str | None,
    is_secret: Callable[[str, str], bool],
) -> str:
    """The statement, with stand-ins if it would go through a table in the order of a secret.

    `program` was compiled without automatic indexes. With them a join may go another way, which `as_it_runs` shows.
    """
    steps = list(btree_steps(catalogue, program))
    tables = {step.table for step in steps}
    tables = {table for table in tables if catalogue.secret_columns(table) or catalogue.value_columns(table)}
    sorting = {
        btree: table
        for btree, table in (catalogue.pages.values() if tables else ())
        if table in tables and any(is_secret(table, name) for name in _sorted_by(catalogue, btree, table))
    }
    if sorting and len({step.instruction.p1 for step in steps}) > 1:
        steps = list(btree_steps(catalogue, as_it_runs()))
    starts = [step for step in steps if step.instruction.opcode in _STARTS]
    if not any(step.btree in sorting for step in starts):
        return statement
    views = _views_in(catalogue, fold(statement))
    text = fold("\n".join([statement, *(view.definition for view in views)]))
    # A table that is not named is searched for a foreign key. All others get a stand-in, since one changes the plan.
    named = sorted({table for table in sorting.values() if may_name(text, table)})
    if not (scanned := {step.table for step in starts if step.btree in sorting and step.table in named}):
        return statement
    searched = {step.table for step in steps if step.instruction.opcode.startswith("Seek")}
    leading = _LEADING_WITH.match(statement)
    # These would get past a stand-in, or give a name in a view another meaning.
    ways_round = ["rowid", "_rowid_", *(["returning", "limit"] if target in scanned else [])]
    if _NAMES_THE_STORED.search(text) or any(may_name(text, word) for word in ways_round) or (leading and views):
        raise _refusal(min(scanned))
    added = [_stand_in(catalogue, table, is_secret, is_searched=table in searched) for table in named]
    listed = ", ".join([*added, *(_repeated(catalogue, view) for view in views)])
    return f"{leading[0]} {listed}, {statement[leading.end() :]}" if leading else f"WITH {listed} {statement}"


def _refusal(table: str) -> StatementError:
    return StatementError(
        f"The rows of {table} would come in the order of a column that is secret. "
        "Write the statement more simply, or choose or sort the rows by their key."
    )


def _sorted_by(catalogue: Catalogue, btree: str, table: str) -> Collection[str]:
    """The columns that decide the order in a table or an index. The table's own key breaks the ties in an index."""
    columns = catalogue.columns(table)
    key = catalogue.sql.execute("SELECT name FROM pragma_index_xinfo(?) WHERE key", (table,)).fetchall()
    names = [name for (name,) in key] or [catalogue.rowid_column(table)]
    if btree != table:
        names += [name for name, is_key in catalogue.stored_columns(btree, table) if is_key]
        if catalogue.has_expression(btree):
            [(definition,)] = catalogue.sql.execute("SELECT sql FROM main.sqlite_master WHERE name = ?", (btree,))
            names += [column.name for column in columns if may_name(fold(definition), column.name)]
    return [name for name in names if name]


def _views_in(catalogue: Catalogue, text: str) -> list[Entry]:
    found: list[Entry] = []
    views = [entry for entry in catalogue.entries.values() if entry.kind == "view"]
    while named := [view for view in views if view not in found and may_name(text, view.name)]:
        found += named
        text = fold("\n".join(view.definition for view in named))
    return found


def _stand_in(catalogue: Catalogue, table: str, is_secret: Callable[[str, str], bool], *, is_searched: bool) -> str:
    """One that is searched, as in a join, is made once, so that SQLite can give it an index of its own."""
    names, secret = [column.name for column in catalogue.columns(table)], catalogue.secret_columns(table)
    cells = ", ".join(f"NULL AS {quote(name)}" if fold(name) in secret else quote(name) for name in names)
    query = f"SELECT {cells} FROM main.{quote(table)} NOT INDEXED"
    is_sorted = any(is_secret(table, name) for name in _sorted_by(catalogue, table, table))
    if is_sorted or catalogue.sql.execute("SELECT 1 FROM pragma_index_xinfo(?)", (table,)).fetchall():
        # NOT INDEXED does not keep SQLite from the indexes of a table WITHOUT ROWID. A LIMIT makes it obey the order.
        terms = [f"{quote(name)} COLLATE BINARY, typeof({quote(name)})" for name in names if not is_secret(table, name)]
        query, is_searched = f"{query} ORDER BY {', '.join(terms) or 'NULL'} LIMIT -1", True
    return f"{quote(table)} AS {'' if is_searched else 'NOT '}MATERIALIZED ({query})"


def _repeated(catalogue: Catalogue, view: Entry) -> str:
    found = _VIEW_QUERY.match(view.definition)
    assert found is not None, "every view has AS"
    columns = ", ".join(quote(column.name) for column in catalogue.columns(view.name))
    return f"{quote(view.name)} ({columns}) AS NOT MATERIALIZED ({found['query']}\n)"
