"""The triggers that log which rows a tool touches, and the queries that turn the log into net changes.

The log holds each row as it was just before a write. The first entry for a key is therefore the row's `before`, and
its `after` is whatever the table holds now, in whatever order users' triggers and cascades fired. If a tool raises
order 7's total from 50 to 60 and then to 70, the log has the row with 50 and the row with 60. The first of them, joined
to the table, gives the one change from 50 to 70. If the join finds no row, the order was deleted. If the first entry is
an insert's, the row is new.

Two cases need more entries than that:

- `REPLACE` deletes the rows that a new row collides with, and fires no delete trigger. So before each insert and
  update, every row with the same value in a unique index is logged. One that survives is unchanged, and drops out.
- SQLite gives a deleted last row's number to the next new row. That is a delete and an insert, not an update, unless
  the tool chose the number itself, which `Entry.CHOSEN` records.

The log is one temporary table for all tables: `t` is the table's number, `entry` an `Entry`, `r` the rowid of a row
that has no usable key, and `v0`, `v1` and so on are the row's columns.
"""

import functools
import sqlite3
from collections.abc import Iterator
from enum import IntEnum

from signoff.gate.sandbox.interface import MAX_MOVES, NetChange, Values, quote
from signoff.gate.sandbox.sqlite.schema import ForeignKey, Layout, Schema, Unique

_COLUMNS_A_QUERY = 900  # a query gives each column's before and after, and may have 2,000 in all


class Entry(IntEnum):
    """What a row of the log records."""

    EXISTED = 0
    """A whole row that is about to be updated, deleted or replaced. The other entries hold only a key."""
    INSERTED = 1
    """The key of a row that has just been inserted."""
    CHOSEN = 2
    """The key of the coming insert is the tool's own choice, and not SQLite's."""
    MOVED_FROM = 3
    MOVED_TO = 4
    """The old and the new key of an update that changed the key. They are always logged one after the other."""


def create_log(sql: sqlite3.Connection, schema: Schema) -> None:
    # Plain untyped columns keep every value as it is. JSON would refuse BLOBs and round floats.
    sql.execute(f"CREATE TEMP TABLE signoff_log (t, entry, r, {', '.join(f'v{n}' for n in range(schema.width))})")


class TableLog:
    """One table's part of the log: the triggers that write it, and the queries that read it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.table = layout.table
        self.target = f"main.{quote(self.table.name)}"
        self.slots = {column: f"v{n}" for n, column in enumerate(self.table.columns)}
        self.key_slots = ", ".join(["r", *(self.slots[column] for column in self.table.key)])

    def create_triggers(self, sql: sqlite3.Connection) -> None:
        """They are temporary, so no other connection sees them."""
        for number, (event, body) in enumerate(self._triggers()):
            name = f"signoff_{self.layout.number}_{number}"
            sql.execute(f"CREATE TEMP TRIGGER IF NOT EXISTS {name} {event} ON {self.target} {body}")

    def _triggers(self) -> list[tuple[str, str]]:
        layout = self.layout
        existed = self._log_row("OLD") + ";"
        collisions = [self._collides(unique) for unique in layout.uniques]
        if layout.rowid:
            collisions.append(f"{layout.rowid} = NEW.{layout.rowid}")
        log_colliding = [f"{self._log_row(None)} FROM {self.target} WHERE {condition}" for condition in collisions]
        before_insert = "".join(f"{query};" for query in log_colliding)
        if layout.key_is_rowid:
            # The rowid reads as -1 here when SQLite is about to choose it.
            before_insert += f"{self._log_key(Entry.CHOSEN, 'NEW')} WHERE NEW.{layout.rowid} != -1;"
        before_update = existed + "".join(f"{query} AND {self._differs(None, 'OLD')};" for query in log_colliding)
        moved = f"{self._log_key(Entry.MOVED_FROM, 'OLD')}; {self._log_key(Entry.MOVED_TO, 'NEW')};"
        return [
            ("BEFORE INSERT", f"BEGIN {before_insert} END"),
            ("AFTER INSERT", f"BEGIN {self._log_key(Entry.INSERTED, 'NEW')}; END"),
            ("BEFORE UPDATE", f"BEGIN {before_update} END"),
            ("AFTER UPDATE", f"WHEN {self._differs('OLD', 'NEW')} BEGIN {moved} END"),
            ("BEFORE DELETE", f"BEGIN {existed} END"),
        ]

    @functools.cached_property
    def _altered_queries(self) -> list[str]:
        """One query, or several that each give some of a very wide table's columns."""
        names = self.table.columns
        order = ", ".join(f"log.{slot}" for slot in self.key_slots.split(", "))
        return [
            f"SELECT {self._present()} AND NOT net.fresh, {', '.join(f'log.{self.slots[c]}' for c in part)}, "
            f"{', '.join(map(self._now, part))} {self._net('LEFT')} "
            f"WHERE log.entry = {Entry.EXISTED} ORDER BY {order}"
            for part in (names[n : n + _COLUMNS_A_QUERY] for n in range(0, len(names), _COLUMNS_A_QUERY))
        ]

    def altered(self, sql: sqlite3.Connection) -> Iterator[NetChange]:
        cursors = [sql.execute(query) for query in self._altered_queries]
        for parts in zip(*cursors, strict=True):
            before: Values = ()
            after: Values = ()
            for part in parts:
                middle = len(part) // 2 + 1
                before, after = before + part[1:middle], after + part[middle:]
            yield NetChange(before, after if parts[0][0] else None)

    def inserted(self, sql: sqlite3.Connection) -> Iterator[NetChange]:
        columns = ", ".join(map(self._now, self.table.columns))
        for row in sql.execute(
            f"SELECT net.fresh, {columns} {self._net('CROSS')} "
            f"WHERE log.entry != {Entry.EXISTED} OR net.fresh ORDER BY coalesce(net.made, net.first)"
        ):
            yield NetChange(None, row[1:], self.layout.key_is_rowid and bool(row[0]))

    def moves(self, sql: sqlite3.Connection) -> list[tuple[Values, Values]]:
        keys = sql.execute(
            f"SELECT {self.key_slots} FROM signoff_log WHERE t = {self.layout.number} "
            f"AND entry >= {Entry.MOVED_FROM} ORDER BY rowid LIMIT {2 * MAX_MOVES + 1}"
        ).fetchall()
        if len(keys) > 2 * MAX_MOVES:
            return []
        return [(old[1:], new[1:]) for old, new in zip(keys[::2], keys[1::2], strict=True)]

    def orphans_made(self, foreign_key: ForeignKey) -> str:
        """A query for a row of this table that was given a parent which does not exist."""
        changed = " OR ".join(f"now.{quote(c)} IS NOT log.{self.slots[c]}" for c in foreign_key.columns)
        return (
            f"SELECT 1 {self._net('CROSS')} "
            f"WHERE (log.entry != {Entry.EXISTED} OR net.fresh OR {changed}) AND {_is_orphan(foreign_key)}"
        )

    def orphans_left(self, child: str, foreign_key: ForeignKey) -> str:
        """A query for a row of `child` whose parent in this table has gone."""
        pairs = list(zip(foreign_key.columns, foreign_key.parent_columns, strict=True))
        gone = " AND ".join(f"parent.{quote(target)} = log.{self.slots[target]}" for _, target in pairs)
        return (
            f"SELECT 1 FROM signoff_log AS log CROSS JOIN main.{quote(child)} AS now "
            f"ON {' AND '.join(f'now.{quote(column)} = log.{self.slots[target]}' for column, target in pairs)} "
            f"WHERE log.t = {self.layout.number} AND log.entry = {Entry.EXISTED} "
            f"AND NOT EXISTS (SELECT 1 FROM {self.target} AS parent WHERE {gone})"
        )

    def _now(self, column: str) -> str:
        """A cell of the row `now`. A virtual column's 2.0 would come out of an `ORDER BY` as 2."""
        cell = f"now.{quote(column)}"
        return (
            f"CASE typeof({cell}) WHEN 'real' THEN {cell} * 1.0 ELSE {cell} END"
            if column in self.table.computed
            else cell
        )

    def _net(self, join: str) -> str:
        """A FROM clause with a row for each touched key: its first entry as `log`, and the table's row as `now`.

        `net.made` is the position of the key's last insert. `net.fresh` is true if the database numbered that row, so
        that it is a new row even where a deleted one had the same number.
        """
        made = f"max(CASE entry WHEN {Entry.INSERTED} THEN rowid END)"
        reuses = self.layout.key_is_rowid or not self.table.key
        fresh = f"{made} IS NOT NULL AND NOT sum(entry = {Entry.CHOSEN})" if reuses else "0"
        return (
            f"FROM (SELECT min(rowid) AS first, {made} AS made, {fresh} AS fresh FROM signoff_log "
            f"WHERE t = {self.layout.number} GROUP BY {self.key_slots}) AS net "
            f"CROSS JOIN signoff_log AS log ON log.rowid = net.first {join} JOIN {self.target} AS now ON {self._same()}"
        )

    def _same(self) -> str:
        """The condition that `now` is the row which the entry `log` names."""
        if not self.table.key:
            return f"now.{self.layout.rowid} = log.r"
        if self.layout.key_is_rowid:
            return f"now.{self.layout.rowid} = log.{self.slots[self.table.key[0]]}"
        [primary] = [unique for unique in self.layout.uniques if unique.primary]
        # The index's own collation lets SQLite use it. BINARY makes a key that changed only its case a new key.
        tests = [
            f"now.{term} IS log.{self.slots[str(column)]} COLLATE {quote(name)}"
            for term, column, collation in primary.terms
            for name in dict.fromkeys([collation, "BINARY"])
        ]
        return " AND ".join([*tests, f"{self._spare_key('now')} IS log.r"])

    def _present(self) -> str:
        return f"now.{self.layout.rowid or quote(self.table.key[0])} IS NOT NULL"

    def _spare_key(self, row: str | None) -> str:
        """SQL for the rowid of a row that no key identifies: a table may lack one, and SQLite allows nulls in one."""
        if self.layout.key_is_rowid or not self.layout.rowid:
            return "NULL"
        unnamed = " OR ".join(f"{_of(row, quote(column))} IS NULL" for column in self.table.key) or "1"
        return f"(CASE WHEN {unnamed} THEN {_of(row, self.layout.rowid)} END)"

    def _key(self, row: str | None) -> list[str]:
        return [self._spare_key(row), *(_of(row, quote(column)) for column in self.table.key)]

    def _differs(self, one: str | None, other: str) -> str:
        pairs = zip(self._key(one), self._key(other), strict=True)
        return "(" + " OR ".join(f"{a} IS NOT {b} COLLATE BINARY" for a, b in pairs if a != b) + ")"

    def _log_key(self, entry: Entry, row: str) -> str:
        values = ", ".join(self._key(row))
        return f"INSERT INTO signoff_log (t, entry, {self.key_slots}) SELECT {self.layout.number}, {entry}, {values}"

    def _log_row(self, row: str | None) -> str:
        values = ", ".join([self._spare_key(row), *(_of(row, quote(column)) for column in self.table.columns)])
        slots = ", ".join(self.slots.values())
        return f"INSERT INTO signoff_log (t, entry, r, {slots}) SELECT {self.layout.number}, {Entry.EXISTED}, {values}"

    def _collides(self, unique: Unique) -> str:
        """The condition that a row of the table has the same entry in a unique index as the trigger's `NEW` row."""
        new_row = ", ".join(f"NEW.{quote(column)} AS {quote(column)}" for column in self.table.columns)
        tests = [
            f"({term}) = {f'NEW.{term}' if column is not None else f'(SELECT {term} FROM (SELECT {new_row}))'} "
            f"COLLATE {quote(collation)}"
            for term, column, collation in unique.terms
        ]
        return " AND ".join([*tests, f"({unique.where})"] if unique.where else tests)


def _of(row: str | None, column: str) -> str:
    return f"{row}.{column}" if row else column


def _is_orphan(foreign_key: ForeignKey) -> str:
    pairs = list(zip(foreign_key.columns, foreign_key.parent_columns, strict=True))
    filled = " AND ".join(f"now.{quote(column)} IS NOT NULL" for column, _ in pairs)
    found = " AND ".join(f"parent.{quote(target)} = now.{quote(column)}" for column, target in pairs)
    return f"{filled} AND NOT EXISTS (SELECT 1 FROM main.{quote(foreign_key.parent)} AS parent WHERE {found})"
