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

from signoff.persistence.statements import quote
from signoff.toolkits.sql.rules import StatementError
from signoff.toolkits.sql.sqlite.authorizer import may_name
from signoff.toolkits.sql.sqlite.catalogue import QUOTED, Catalogue, Entry, fold
from signoff.toolkits.sql.sqlite.plan import Instruction, btree_steps

_STARTS = {"Rewind", "Last", "SeekGE", "SeekGT", "SeekLE", "SeekLT"}
_LEADING_WITH = re.compile(r"(?:\s|--[^\n]*|/\*.*?\*/)*+WITH\b(?:\s+RECURSIVE\b)?", re.IGNORECASE | re.DOTALL)
_VIEW_QUERY = re.compile(rf"(?:{QUOTED}|(?!AS\b)\w++|\W)*+AS\b(?P<query>.*)", re.IGNORECASE | re.DOTALL)


def in_harmless_order(
    catalogue: Catalogue,
    statement: str,
    program: list[Instruction],
    target: str | None,
    is_secret: Callable[[str, str], bool],
) -> str:
    """The statement, with a stand-in for each table that its program would go through in the order of a secret."""
    seeks: dict[str, bool] = {}
    for step, btree, table, _ in btree_steps(catalogue, program):
        if step.opcode in _STARTS and any(is_secret(table, name) for name in _sorted_by(catalogue, btree, table)):
            seeks[table] = seeks.get(table, False) or step.opcode.startswith("Seek")
    if not seeks:
        return statement
    views = _views_in(catalogue, fold(statement))
    text = fold("\n".join([statement, *(view.definition for view in views)]))
    seeks = {table: seek for table, seek in seeks.items() if may_name(text, table)}  # not a foreign key's own search
    if not seeks:
        return statement
    leading = _LEADING_WITH.match(statement)
    # These would get past a stand-in, or give a name in a view another meaning.
    ways_round = ["main", "indexed", "rowid", "_rowid_", *(["returning", "limit"] if target in seeks else [])]
    if any(may_name(text, word) for word in ways_round) or (leading and views):
        raise _refusal(min(seeks))
    added = [_stand_in(catalogue, table, is_secret, is_searched=seek) for table, seek in seeks.items()]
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
