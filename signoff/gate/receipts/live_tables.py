"""A user's table as it is now: finding rows by key, and writing stored values back, inside a tool's transaction."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from signoff.gate.receipts.batches import Cells
from signoff.gate.sandbox.borrower import Borrower
from signoff.gate.sandbox.interface import JSON_ARRAYS, InvalidText, Values, any_text, cell_reader, quote

_VALUE = "\0"
"""Stands for a parameter until a statement is sent. No name can hold it."""
_MOST_PARAMETERS = 30_000
# A type without its length, since a cast would cut a value short where an assignment refuses it.
_POSTGRES_COLUMNS = f"""SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END, c.oid::regclass::text, attname,
        format_type(atttypid, -1), base.typname, base.typcategory = 'A', attgenerated != '', attidentity = 'a'
    FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    JOIN pg_type AS declared ON declared.oid = atttypid
    JOIN pg_type AS base ON base.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
    WHERE c.oid = coalesce(to_regclass({_VALUE}), to_regclass({_VALUE})) ORDER BY attnum"""
_POSTGRES_SETTINGS = """SELECT current_setting('TimeZone'),
    EXISTS (SELECT 1 FROM pg_trigger WHERE tginitdeferred AND NOT tgisinternal)"""


class SkippedError(Exception):
    """A statement ended without an error and without writing its row, as under `ON CONFLICT IGNORE`."""


class LiveRow(NamedTuple):
    """A row that was found."""

    address: Values
    """What a statement names it by: its key, or in a table with none, its place."""
    cells: Cells


class Statement(NamedTuple):
    text: str
    values: Values


def cells_at(places: Sequence[Any]) -> Callable[[Any], Values]:
    """A function that picks these positions of a row, or these columns of its `Cells`."""
    if len(places) > 1:
        return itemgetter(*places)
    [place] = places
    return lambda row: (row[place],)


class Transaction:
    """A tool's cursor, for statements that are written once for both databases."""

    def __init__(self, connection: Borrower, *, sqlite: bool) -> None:
        self.sqlite, self._cursor = sqlite, connection.cursor()
        if sqlite:  # the sandbox sets it anew for the next call
            connection.use(lambda guard: setattr(guard.sql, "text_factory", any_text))
        self._zone, self._has_deferred_triggers = ("UTC", False) if sqlite else self.query(_POSTGRES_SETTINGS)[0]

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Values]:
        self._cursor.execute(self._marked(statement, values), self._bound(values))
        return list(self._cursor.fetchall()) if self._cursor.description else []

    def write(self, statement: str, rows: Sequence[Values]) -> None:
        """Run a statement that writes one row, for each of `rows`. Raises `SkippedError` if one is not written."""
        has_invalid_text = InvalidText in map(type, chain.from_iterable(rows))
        for some in ([row] for row in rows) if has_invalid_text else [rows]:
            self._cursor.executemany(self._marked(statement, some[0]), some if self.sqlite else map(self._bound, some))
            if self._cursor.rowcount < len(some):
                raise SkippedError("a conflict clause, a trigger or a policy makes the database skip it")

    def fire_deferred_triggers(self) -> None:
        """Fire the user's triggers that wait for the commit. From now on they fire with each statement."""
        if self._has_deferred_triggers:
            self.query("SET CONSTRAINTS ALL IMMEDIATE")

    @contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        """Roll the block back if it raises, and without `keep` in any case."""
        self.query("SAVEPOINT undoing")
        kept = False
        try:
            yield
            kept = keep
        finally:
            if not kept:
                self.query("ROLLBACK TO undoing")
            self.query("RELEASE undoing")

    def query_in_utc(self, statement: str, values: Sequence[Any]) -> list[Values]:
        """Receipts spell times in UTC, while the user's triggers run in the user's own zone."""
        if self._zone == "UTC":
            return self.query(statement, values)
        with self.savepoint(keep=False):
            self.query("SET LOCAL TimeZone = 'UTC'")
            return self.query(statement, values)

    def _marked(self, statement: str, values: Sequence[Any]) -> str:
        if not self.sqlite:
            return statement.replace("%", "%%").replace(_VALUE, "%s")
        if InvalidText not in map(type, values):
            return statement.replace(_VALUE, "?")
        marks = ("CAST(? AS TEXT)" if type(value) is InvalidText else "?" for value in values)
        return re.sub(_VALUE, lambda _: next(marks), statement)

    def _bound(self, values: Sequence[Any]) -> Sequence[Any]:
        """PostgreSQL reads each value from text, as the type of its column."""
        return values if self.sqlite else [v if v is None or type(v) is bytes else str(v) for v in values]


class LiveTable:
    """It reads each cell in the form that a receipt has it. A table that is gone has no `columns`."""

    def __init__(self, transaction: Transaction, name: str, key: Sequence[str]) -> None:
        self.name, self.has_key = name, bool(key)
        self.computed: set[str] = set()
        self._has_identity = False
        self._transaction = transaction
        self._reads: dict[str, str] = {}
        self._writes: dict[str, str] = {}
        self._target, self._only = f"main.{quote(name)}", ""
        places = self._describe_sqlite() if transaction.sqlite else self._describe_postgres()
        self.columns = list(self._reads)
        self._address = {quote(column): self._writes.get(column, "") for column in key} or places
        self._key = list(key)
        self._same = "IS" if transaction.sqlite else "="  # SQLite allows nulls in a key
        self._delete = f"DELETE FROM {self._only}{self._target} {self._where()}"
        self._insert, self._update = lru_cache(self._insert_text), lru_cache(self._update_text)
        self._lookup = lru_cache(4)(self._lookup_text)

    def find(self, columns: Sequence[str], keys: Sequence[Values]) -> list[list[LiveRow]]:
        """For each of `keys`, the rows that have those values in these columns. Equal keys share one list."""
        names = [*map(repr, keys)]  # since 1 and 1.0 are two rows in a table with no key
        distinct = list(dict(zip(names, keys, strict=True)).values())
        found: dict[str, list[LiveRow]] = {name: [] for name in names}
        lists, first = list(found.values()), 1 if self.has_key else 1 + len(self._address)
        address = cells_at([first + self.columns.index(column) for column in self._key] or range(1, first))
        at_once = max(_MOST_PARAMETERS // len(columns), 1)
        for start in range(0, len(distinct), at_once):
            some = distinct[start : start + at_once]
            query = self._lookup(tuple(columns), len(some))
            for row in self._transaction.query_in_utc(query, [*chain.from_iterable(some)]):
                lists[start + row[0]].append(LiveRow(address(row), dict(zip(self.columns, row[first:], strict=True))))
        return [found[name] for name in names]

    def insert(self, cells: Cells) -> Statement:
        given = {name: value for name, value in cells.items() if name not in self.computed} if self.computed else cells
        return Statement(self._insert(tuple(given)), tuple(given.values()))

    def update(self, row: LiveRow, cells: Cells) -> Statement:
        return Statement(self._update(tuple(cells)), (*cells.values(), *row.address))

    def delete(self, row: LiveRow) -> Statement:
        return Statement(self._delete, row.address)

    def _insert_text(self, columns: tuple[str, ...]) -> str:
        into = f"{self._target} ({', '.join(map(quote, columns))})" + " OVERRIDING SYSTEM VALUE" * self._has_identity
        return f"INSERT INTO {into} VALUES ({', '.join(self._writes[column] for column in columns)})"

    def _update_text(self, columns: tuple[str, ...]) -> str:
        assignments = ", ".join(f"{quote(column)} = {self._writes[column]}" for column in columns)
        return f"UPDATE {self._only}{self._target} SET {assignments} {self._where()}"

    def _where(self) -> str:
        return "WHERE " + " AND ".join(f"{name} {self._same} {value}" for name, value in self._address.items())

    def _lookup_text(self, columns: Sequence[str], count: int) -> str:
        given = ", ".join(self._writes[column] for column in columns)
        rows = ", ".join(f"({number}, {given})" for number in range(count))
        pairs = [(f"t.{quote(column)}", f"v.column{n}") for n, column in enumerate(columns, 2)]
        if self.has_key:
            tests = [f"{ours} {self._same} {theirs}" for ours, theirs in pairs]
        elif self._transaction.sqlite:
            tests = [f"{a} IS {b} COLLATE BINARY AND typeof({a}) = typeof({b})" for a, b in pairs]
        else:  # as text, since nulls must match and some types have no equality
            tests = [" = ".join(f"ROW({', '.join(side)})::text" for side in zip(*pairs, strict=True))]
        cells = [read.format(f"t.{quote(column)}") for column, read in self._reads.items()]
        places = [] if self.has_key else [f"t.{name}" for name in self._address]
        return (
            f"SELECT v.column1, {', '.join(places + cells)} FROM (VALUES {rows}) AS v "
            f"JOIN {self._only}{self._target} AS t ON {' AND '.join(tests)}"
        )

    def _describe_sqlite(self) -> dict[str, str]:
        for _, column, *_, hidden in self._transaction.query(f"PRAGMA main.table_xinfo({quote(self.name)})"):
            self._reads[column], self._writes[column] = "{}", _VALUE
            self.computed.update([column] if hidden else [])
        free = [alias for alias in ("rowid", "_rowid_", "oid") if alias not in map(str.lower, self._reads)]
        return dict.fromkeys(free[:1], _VALUE)

    def _describe_postgres(self) -> dict[str, str]:
        names = quote(self.name), ".".join(map(quote, self.name.split(".", 1)))
        for row in self._transaction.query(_POSTGRES_COLUMNS, names):
            self._only, self._target, column, kind, base, array, computed, identity = row
            self._reads[column] = cell_reader(base, array=array)
            value = _array_from_text("text[]" if base in JSON_ARRAYS else kind) if array else _VALUE
            self._writes[column] = f"CAST({value} AS {kind})"
            self.computed.update([column] if computed else [])
            self._has_identity |= identity
        return {"tableoid": f"{_VALUE}::oid", "ctid": f"{_VALUE}::tid"}


def _array_from_text(kind: str) -> str:
    """SQL for an array from either of the forms in which `cell_reader` gives one."""
    from_json = f"(SELECT x FROM json_to_record(json_build_object('x', given::json)) AS r (x {kind}))"
    return (
        f"(SELECT CASE WHEN given ~ '^[[]-?[0-9]+:' THEN CAST(given AS {kind}) ELSE {from_json} END "
        f"FROM (SELECT {_VALUE}::text AS given OFFSET 0) AS parameter)"
    )
