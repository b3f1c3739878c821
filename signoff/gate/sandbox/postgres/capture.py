"""Reading the log of a tool's changes.

A trigger logs each write as the text of the old row and of the new row. Count each old row as -1 and each new row as
+1, and add them up by their text. If a tool raises order 7's total from 50 to 60 and then to 70, that gives -1 for the
row with 50, 0 for 60, and +1 for 70. What is not zero is the net change, in whatever order users' triggers and cascades
fired. A -1 and a +1 with the same key are an update, a -1 alone is a delete, and a +1 alone is an insert.
"""

import functools
import itertools
from collections.abc import Iterator
from operator import itemgetter
from typing import Literal

from signoff.gate.sandbox.interface import MAX_MOVES, NetChange, Table, Values, cell_reader, quote
from signoff.gate.sandbox.postgres.report import Column, Logged
from signoff.persistence.database import Sql

_ROWS_A_FETCH = 500
_BYTES_A_FETCH = 4_000_000
_LEAST_ROWS_A_FETCH = 4
_SMALL_BYTES = 20_000
_cursors = itertools.count()


class TableLog:
    """One table's part of the log."""

    def __init__(self, sql: Sql, logged: Logged) -> None:
        self.table, self.entries = _table(logged), logged.entries
        self._sql, self._relation, self._type = sql, logged.oid, logged.row_type
        self._columns = {column.name: column for column in logged.columns}
        self._rows_a_fetch = max(min(_BYTES_A_FETCH // logged.widest, _ROWS_A_FETCH), _LEAST_ROWS_A_FETCH)
        self._is_small = logged.entries * logged.widest <= _SMALL_BYTES

    def altered(self) -> Iterator[NetChange]:
        rows: Iterator[Values]
        if self._is_small:
            rows = (row[2:] for row in self._small if row[2] or not row[1])
        else:
            query = f"SELECT paired, {self._cells('r')} {self._net()} WHERE n < 0 OR paired"
            rows = self._rows(f"{query} ORDER BY {self._key('r')}, net.n")
        for row in rows:
            yield NetChange(row[1:], next(rows)[1:] if row[0] else None)

    def inserted(self) -> Iterator[NetChange]:
        rows: Iterator[Values]
        if self._is_small:
            rows = (row[3:] for row in sorted(self._small, key=itemgetter(0)) if row[1] and not row[2])
        else:  # a bare name in ORDER BY would be the user's column, if there is one of that name
            rows = self._rows(f"SELECT {self._cells('r')} {self._net()} WHERE n > 0 AND NOT paired ORDER BY net.seq")
        return (NetChange(None, row) for row in rows)

    @functools.cached_property
    def _small(self) -> list[Values]:
        """All of a small net change, by one query: each row's `seq`, whether it was added, `paired`, and its cells."""
        query = f"SELECT net.seq, net.n > 0, paired, {self._cells('r')} {self._net()} ORDER BY {self._key('r')}, net.n"
        return self._sql.execute(query).fetchall()

    def moves(self) -> list[tuple[Values, Values]]:
        if self._is_small and len({added for _, added, paired, *_ in self._small if not paired}) < 2:
            return []  # a move joins a row that is gone to one that is new
        columns = self.table.key or self.table.columns
        if not self.table.key and self.entries > self._rows_a_fetch:
            return []  # with no key, a move is two whole rows, and these are too many to keep in memory
        rows = self._sql.execute(
            f"SELECT {self._cells('a', columns)}, {self._cells('b', columns)} FROM ("
            f"SELECT seq, old::{self._type} AS a, new::{self._type} AS b FROM signoff_log "
            f"WHERE relation = {self._relation} AND old != new OFFSET 0) AS updates "
            f"WHERE ({self._key('a')}) IS DISTINCT FROM ({self._key('b')}) ORDER BY updates.seq LIMIT {MAX_MOVES + 1}"
        ).fetchall()
        return [(row[: len(columns)], row[len(columns) :]) for row in rows] if len(rows) <= MAX_MOVES else []

    def _net(self) -> str:
        """A FROM clause of the rows `r` that were removed (`n` < 0) or added, `paired` if both happened to their key.

        It pairs them with a window and not a join: the log has no statistics, so a join could get a quadratic plan.
        `generate_series` repeats the identical rows of a table with no key. `OFFSET 0` has each row parsed only once.
        """
        paired = f"count(*) OVER (PARTITION BY {self._key('r')}) = 2" if self.table.key else "false"
        return f"""FROM (SELECT *, {paired} AS paired FROM (
            SELECT image::{self._type} AS r, sum(n) AS n, min(seq) AS seq, generate_series(1, abs(sum(n)))
            FROM signoff_log, LATERAL (VALUES (old COLLATE "C", -1), (new, 1)) AS side (image, n)
            WHERE relation = {self._relation} AND image IS NOT NULL GROUP BY image HAVING sum(n) != 0 OFFSET 0
        ) AS images) AS net"""

    def _key(self, row: str) -> str:
        return ", ".join(f"({row}).{quote(column)}" for column in self.table.key) or f"{row}::text"

    def _cells(self, row: str, names: list[str] | None = None) -> str:
        columns = (self._columns[name] for name in names or self.table.columns)
        return ", ".join(cell_reader(c.kind, array=c.is_array).format(self._cell(row, c)) for c in columns)

    def _cell(self, row: str, column: Column) -> str:
        """A trigger sees a virtual generated column as null, so it is worked out from the rest of the logged row."""
        if column.expression:
            return f"(SELECT {column.expression} FROM (SELECT ({row}).*, {self._relation}::oid AS tableoid) AS t)"
        return f"({row}).{quote(column.name)}"

    def _rows(self, query: str) -> Iterator[Values]:
        if self.entries <= self._rows_a_fetch:
            yield from self._sql.execute(query).fetchall()
            return
        cursor = f"signoff_{next(_cursors)}"  # it closes with the transaction
        self._sql.execute(f"DECLARE {cursor} NO SCROLL CURSOR FOR {query}")
        while rows := self._sql.execute(f"FETCH {self._rows_a_fetch} FROM {cursor}").fetchall():
            yield from rows


def _table(logged: Logged) -> Table:
    columns = logged.columns
    key = sorted((c for c in columns if c.key_position), key=lambda c: c.key_position or 0)
    kinds: dict[str, Literal["json", "bool"]] = {
        c.name: "bool" if c.kind == "bool" else "json"
        for c in columns
        if c.is_array or c.kind in ("json", "jsonb", "bool")
    }
    return Table(
        logged.name,
        [c.name for c in columns],
        [c.name for c in key],
        {c.name: (c.parent, c.parent_column) for c in columns if c.parent},
        kinds,
        [c.name for c in columns if c.is_generated],
        {c.name: c.sequence for c in columns if c.sequence and c.kind in ("int2", "int4", "int8", "numeric")},
    )
