"""A SQLite file's tables: which are within reach, and which of their columns are secret."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

from signoff.gate.sandbox.borrower import Borrower
from signoff.persistence.database import Sql
from signoff.persistence.parts import OUR_TABLES
from signoff.secrets import Secrets, names_and_values
from signoff.toolkits.sql.contents import picks_secret_key
from signoff.toolkits.sql.results import Column, Description
from signoff.toolkits.sql.rules import StatementError, is_secret_column

Place = tuple[str, str]
"""A table and a column."""
VIRTUAL_COLUMN, STORED_COLUMN = 2, 3
"""The two kinds of generated column, as `table_xinfo` numbers them."""

# Other modules may read files, pages or another table's words. The definition is the owner's text, not the model's.
_SEARCH_INDEX = re.compile(r"CREATE VIRTUAL TABLE [^(]+ USING\s+(fts[345]|rtree)\b", re.IGNORECASE)
_FOREIGN_KEYS = """
SELECT m.name, k.id, k."table", k."from", k."to", k.on_delete
FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
WHERE m.type = 'table' AND m.rootpage > 0 AND ?1 COLLATE NOCASE IN (m.name, k."table") ORDER BY 1, 2, k.seq"""
# Each column with every column that it refers to, through any number of foreign keys. A key may leave out its target.
_TARGET = """coalesce(k."to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1), '')"""
_REFERENCES = f"""
WITH RECURSIVE reached (own, parent, target) AS (
    SELECT k."from", k."table", {_TARGET} FROM pragma_foreign_key_list(?) AS k
    UNION SELECT own, k."table", {_TARGET} FROM reached, pragma_foreign_key_list(parent) AS k
    WHERE k."from" = target COLLATE NOCASE
) SELECT * FROM reached"""


class Entry(NamedTuple):
    """A table or a view in `sqlite_master`."""

    name: str
    kind: str
    """`table`, `view`, `virtual`, or `shadow` for a virtual table's storage."""
    definition: str


class StoredColumn(NamedTuple):
    """A row of `table_xinfo`."""

    name: str
    type: str
    not_null: int
    default: str | None
    key_position: int
    hidden: int


class _Schema(NamedTuple):
    version: int
    entries: dict[str, Entry]
    """By folded name."""
    pages: dict[int, tuple[str, str]]
    """For each root page, the table or index that starts there, and its table."""
    view_definitions: str
    """The folded text of every view."""


_schemas: WeakKeyDictionary[Sql, _Schema] = WeakKeyDictionary()


class Catalogue:
    """The schema as it is now. It lasts for one call, and reads a table's columns when they are first needed."""

    def __init__(self, sql: Sql, secrets: Secrets) -> None:
        self.sql, self.secrets = sql, secrets
        _, self.entries, self.pages, self.view_definitions = _schema_of(sql)
        self._columns: dict[str, list[StoredColumn]] = {}
        self._secret: dict[str, set[str]] = {}
        self._stored: dict[str, list[tuple[str | None, bool]]] = {}

    def is_within_reach(self, table: str) -> bool:
        entry = self.entries.get(name := fold(table))
        if entry is None or name in OUR_TABLES or name.startswith("sqlite_"):
            return False
        if entry.kind == "virtual" and _SEARCH_INDEX.match(entry.definition):
            # MATCH searches every column without naming it, and the text may come from any table.
            return not any(self.secrets.has_key(column.name) for column in self.columns(table))
        return entry.kind in ("table", "view")

    def columns(self, table: str) -> list[StoredColumn]:
        if (name := fold(table)) not in self._columns:
            query = """SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?, 'main')"""
            self._columns[name] = [StoredColumn(*row) for row in self.sql.execute(query, (table,))]
        return self._columns[name]

    def secret_columns(self, table: str) -> set[str]:
        """The folded names of the columns that are secret by name, or refer to or are generated from one that is."""
        if (name := fold(table)) not in self._secret:
            columns = self.columns(table)
            secret = {fold(column.name) for column in columns if is_secret_column(self.secrets, table, column.name)}
            has_keys = name in self.entries and "references" in fold(self.entries[name].definition)
            references = self.sql.execute(_REFERENCES, (table,)).fetchall() if has_keys else []
            secret |= {fold(own) for own, *target in references if is_secret_column(self.secrets, *target)}
            generated = {fold(column.name) for column in columns if column.hidden in (VIRTUAL_COLUMN, STORED_COLUMN)}
            if generated and (secret or picks_secret_key(self.entries[name].definition, self.secrets)):
                from signoff.toolkits.sql.sqlite.lineage import generated_from

                secret |= generated_from(secret, generated, self.entries[name].definition, self.secrets)
            if fold(self.rowid_column(table) or "") in secret:
                secret |= {"rowid", "oid", "_rowid_"}
            self._secret[name] = secret
        return self._secret[name]

    def value_columns(self, table: str) -> list[str]:
        """Those whose value a row may name as a secret."""
        return names_and_values([column.name for column in self.columns(table)])[1]

    def stored_columns(self, btree: str, table: str) -> list[tuple[str | None, bool]]:
        """The name of each field in the records of a table or an index, and whether it is part of their key."""
        if btree not in self._stored:  # a table WITHOUT ROWID is stored as an index
            stored = self.sql.execute("SELECT name, key FROM pragma_index_xinfo(?)", (btree,)).fetchall()
            self._stored[btree] = stored or [(c.name, False) for c in self.columns(table) if c.hidden != VIRTUAL_COLUMN]
        return self._stored[btree]

    def has_expression(self, index: str) -> bool:
        return bool(self.sql.execute("SELECT 1 FROM pragma_index_xinfo(?) WHERE cid = -2", (index,)).fetchall())

    def rowid_column(self, table: str) -> str | None:
        """The INTEGER PRIMARY KEY, which is another name for the rowid."""
        key = [column for column in self.columns(table) if column.key_position]
        return key[0].name if len(key) == 1 and key[0].type.upper() == "INTEGER" else None


def _schema_of(sql: Sql) -> _Schema:
    """Reading a schema takes longer than most queries, so each connection keeps it until it changes."""
    [(version,)] = sql.execute("PRAGMA main.schema_version")
    if (kept := _schemas.get(sql)) is None or kept.version != version:
        rows = sql.execute("SELECT name, tbl_name, type, rootpage, sql FROM main.sqlite_master").fetchall()
        kinds = {row[1]: row[2] for row in sql.execute("PRAGMA main.table_list")}
        entries = {
            fold(name): Entry(name, kinds[name], text) for name, _, kind, _, text in rows if kind in ("table", "view")
        }
        pages = {page: (name, table) for name, table, _, page, _ in rows if page}
        views = "\n".join(entry.definition for entry in entries.values() if entry.kind == "view")
        kept = _schemas[sql] = _Schema(version, entries, pages, fold(views))
    return kept


def fold(name: str) -> str:
    """A name as SQLite compares it: only ASCII letters have two cases."""
    return name.encode().lower().decode()


def tables(connection: Borrower, secrets: Secrets) -> dict[str, list[str]]:
    return connection.use(lambda guard: dict(_listed(Catalogue(guard.sql, secrets))))


def describe(connection: Borrower, secrets: Secrets, table: str) -> Description:
    return connection.use(lambda guard: _described(Catalogue(guard.sql, secrets), table))


def _listed(catalogue: Catalogue) -> Iterator[tuple[str, list[str]]]:
    for _, entry in sorted(catalogue.entries.items()):
        with suppress(sqlite3.OperationalError):  # a view of a table that is gone
            if catalogue.is_within_reach(entry.name):
                yield entry.name, [column.name for column in catalogue.columns(entry.name) if column.hidden != 1]


def _described(catalogue: Catalogue, table: str) -> Description:
    is_view = catalogue.entries[fold(table)].kind == "view"
    stored = [column for column in catalogue.columns(table) if column.hidden != 1]
    secret = catalogue.secret_columns(table)
    if is_view:
        from signoff.toolkits.sql.sqlite.lineage import secret_columns_of

        with suppress(StatementError):  # a query of the view says why it cannot be read
            secret = secret_columns_of(catalogue, table)
    columns = [Column(c.name, c.type, bool(c.not_null), c.default, fold(c.name) in secret) for c in stored]
    key = [column.name for column in sorted(stored, key=lambda column: column.key_position) if column.key_position]
    constraints = [f"PRIMARY KEY ({', '.join(key)})"] if key else []
    unique = """SELECT group_concat(c.name, ', ') FROM pragma_index_list(?) AS i, pragma_index_info(i.name) AS c
        WHERE i."unique" AND i.origin != 'pk' AND NOT i.partial GROUP BY i.name HAVING count(*) = count(c.name)"""
    constraints += [f"UNIQUE ({names})" for (names,) in catalogue.sql.execute(unique, (table,))]
    referenced_by = []
    for (child, _, parent), group in groupby(catalogue.sql.execute(_FOREIGN_KEYS, (table,)), lambda row: row[:3]):
        *_, sources, targets, actions = zip(*group, strict=True)
        text = f"FOREIGN KEY ({', '.join(sources)}) REFERENCES {parent}"
        text += f"({', '.join(targets)})" if all(targets) else ""
        text += "" if actions[0] == "NO ACTION" else f" ON DELETE {actions[0]}"
        if child == table:
            constraints.append(text)
        elif catalogue.is_within_reach(child):
            referenced_by.append(f"{child}: {text}")
    return Description(table, "view" if is_view else "table", columns, constraints, referenced_by)
