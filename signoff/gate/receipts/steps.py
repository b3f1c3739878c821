"""Turning a receipt's rows into the steps that reverse them, or refusing because later work would be lost.

Each row is compared with what the table holds now. Say a call moved order 7 from "paid" to "refunded", and raised a
counter from 3 to 5. If the order is "refunded" still, its step sets it to "paid", whatever has happened to its other
columns. If it is "closed" by now, the undo is refused. A counter that the tool lists in `relative` and that has reached
9 goes to 7. A cell that has changed since is also no obstacle if its column is in `ignore`, or if the database keeps
it, as a trigger keeps `last_update`. Such a cell is left as it is.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import MAX_PREC, Context, Decimal
from typing import Any, NamedTuple

from signoff.encoding import dumps
from signoff.errors import AgentPipelineError
from signoff.gate.changes.changeset import Op, identical
from signoff.gate.changes.declared import listed_in
from signoff.gate.changes.scratch import Lookup, Scratch
from signoff.gate.changes.values import shown, with_named_secrets
from signoff.gate.receipts.batches import Batch, Cells, StoredRow, checksum, equal
from signoff.gate.receipts.index import is_time
from signoff.gate.receipts.live_tables import LiveRow, LiveTable, Transaction, cells_at
from signoff.gate.receipts.reused_keys import ReusedKeys
from signoff.gate.receipts.store import StoredRows
from signoff.gate.sandbox.interface import Table, Values
from signoff.secrets import Secrets

UNDO_LATER_OR_KEEP = "Undo the later changes first, or name tables to leave as they are in `keep`."
_NAMED_ROWS = 5
_EXACT = Context(prec=MAX_PREC)


class CannotUndoError(AgentPipelineError):
    """The undo would lose later work, or the database does not allow it."""


class Step(NamedTuple):
    """What to do with one row."""

    op: Op
    key: Values
    """Its key now. In a table with no key, that is all of its cells."""
    target: Cells
    """What it must hold afterwards, its key included."""


@dataclass
class Findings:
    """Sentences about rows. It keeps the first few, and counts the rest."""

    secrets: Secrets
    count: int = 0
    _first: list[str] = field(default_factory=list)

    def add(self, table: Table, cells: Cells, what: str) -> None:
        self.count += 1
        if len(self._first) < _NAMED_ROWS:
            names = table.key or table.columns[:3]
            secrets = with_named_secrets(table, [tuple(map(cells.get, table.columns))], self.secrets)
            key = (f"{name}={dumps(shown(table, name, cells[name], secrets, longest=60))}" for name in names)
            self._first.append(f"{table.name} ({', '.join(key)}) {what}")

    def __bool__(self) -> bool:
        return bool(self.count)

    def __str__(self) -> str:
        more = self.count - len(self._first)
        return "; ".join(self._first) + (f"; and {more:,} more." if more else ".")

    def refuse(self, why: str, hint: str | None = None) -> None:
        if self:
            raise CannotUndoError(f"{why}: {self}", hint=hint)


class StepBatch(NamedTuple):
    """Steps for one table, kept in a `Scratch` as plain tuples, which pickle several times faster."""

    table: Table
    op: Op
    position: int


class Survey:
    """Compares a receipt with the tables, before anything is written."""

    def __init__(self, transaction: Transaction, rows: StoredRows, reused_keys: ReusedKeys, scratch: Scratch) -> None:
        self.tables: dict[str, LiveTable] = {}
        self.batches: list[StepBatch] = []
        self.changed_since = Findings(rows.secrets)
        """Rows with later changes that the undo leaves alone."""
        self.has_new_columns = False
        """Whether a deleted row comes back to a table that has got more columns since."""
        self._transaction, self._rows, self._scratch = transaction, rows, scratch
        self._obstacles = Findings(rows.secrets)
        self._reused_keys = reused_keys
        self._is_unchanged = identical if transaction.sqlite else equal
        """SQLite gives each cell a type of its own, so there a change from 1 to 1.0 is somebody's work."""
        self._seen = Lookup(scratch)
        self._old_keys = Lookup(scratch)
        self._kept_by_database: dict[tuple[str, str], bool] = {}

    def make_steps(self, counts: dict[str, dict[str, int]]) -> None:
        """Fill `batches` with steps for the tables in `counts`, or raise `CannotUndoError`."""
        reused = {name for name, ops in counts.items() if "insert" in ops and len(ops) > 1}
        for batch in self._batches(reused) if reused else ():
            self._seen.update((name, 1) for name in _key_changes(batch))
        for batch in self._batches(counts):
            table, steps = batch.table, defaultdict(list)
            key_of = _key_of(table)
            keys = [key_of(row.after or row.before) for row in batch.rows]
            found = self._live(batch).find(table.key or table.columns, keys)
            for row, key, matches in zip(batch.rows, keys, found, strict=True):
                for step in self._steps(table, row, key, matches, table.name in reused):
                    steps[step.op].append(step)
            self._check_reused_keys(batch, keys)
            if not self._obstacles:
                self.batches += [
                    StepBatch(table, op, self._scratch.write([*map(tuple, alike)])) for op, alike in steps.items()
                ]
        self._obstacles.refuse("Undoing this would lose later work", UNDO_LATER_OR_KEEP)

    def is_kept_by_database(self, table: Table, row: LiveRow, column: str, value: Any) -> bool:
        """Whether a trigger overrides what is written to this column. It is tried on one row of each table."""
        if (table.name, column) not in self._kept_by_database and column not in table.key:
            live, overridden = self.tables[table.name], False
            with suppress(Exception), self._transaction.savepoint(keep=False):  # refusing is not overriding
                statement = live.update(row, {column: value})
                self._transaction.write(statement.text, [statement.values])
                [[after]] = live.find(table.key, [row.address])
                overridden = not equal(after.cells[column], value)
            self._kept_by_database[table.name, column] = overridden
        return self._kept_by_database.get((table.name, column), False)

    def after_cascade(self, table: Table, key: Values) -> Values:
        """A row's key once its parents have their old keys back, if `ON UPDATE CASCADE` carries those to it."""
        cells = []
        for column, value in zip(table.key or table.columns, key, strict=True):
            old = self._old_keys.get(ascii((table.references.get(column), value)))
            cells.append(value if old is None else self._scratch.read(old)[0][0])
        return tuple(cells)

    def _batches(self, tables: Collection[str]) -> Iterator[Batch]:
        return (batch for batch in self._rows.batches() if batch.table.name in tables)

    def _live(self, batch: Batch) -> LiveTable:
        name = batch.table.name
        live = self.tables[name] = self.tables.get(name) or LiveTable(self._transaction, name, batch.table.key)
        if gone := [column for column in batch.table.columns if column not in live.columns]:
            what = f"The column {name}.{gone[0]}" if live.columns else f"The table {name}"
            raise CannotUndoError(f"{what} no longer exists.", hint="To undo the rest, name that table in `keep`.")
        self.has_new_columns |= batch.op == "delete" and len(live.columns) > len(batch.table.columns)
        return live

    def _steps(self, table: Table, row: StoredRow, key: Values, matches: list[LiveRow], reused: bool) -> list[Step]:
        """SQLite gives the next new row the number that the last row has given up, by a delete or a change of key.

        Then the new row is not deleted, which would cascade to the children of both. The old row is written over it.
        """
        if row.after is None:
            if table.key and matches and not (reused and self._key_was("filled", table, key)):
                self._obstacles.add(table, row.before or {}, "exists again")
            return [Step("insert", key, row.before or {})]
        if not table.key:
            taken = (self._seen.get(name := _name("taken", table, key)) or 0) + 1
            self._seen.update([(name, taken)])
            matches = matches[taken - 1 : taken]
        if len(matches) != 1:
            gone = "has been deleted" if table.key else "has been changed or deleted"
            self._obstacles.add(table, row.after, "is not the only row with that key" if matches else gone)
            return []
        if row.before is None:
            self._check_new_row(table, row.after, matches[0])
            return [] if reused and self._key_was("vacated", table, key) else [Step("delete", key, {})]
        target = self._restored(table, row.before, row.after, row.checksum, matches[0])
        if table.key and (old := _key_of(table)(row.before)) != key:
            if reused and self._key_was("filled", table, old):
                return [Step("insert", old, matches[0].cells | target), Step("delete", key, {})]
            if len(key) == 1:
                self._old_keys.update([(ascii(((table.name, table.key[0]), key[0])), self._scratch.write([old]))])
        return [Step("update", key, target)]

    def _key_was(self, change: str, table: Table, key: Values) -> bool:
        """Whether the call has "filled" this key with a new row, or has "vacated" it."""
        return bool(self._seen.get(_name(change, table, key)))

    def _check_reused_keys(self, batch: Batch, keys: list[Values]) -> None:
        """Neither a row that the call wrote, nor a parent that a row gets back, may have been replaced by a new one."""
        table = batch.table
        written = {key: row.after for key, row in zip(keys, batch.rows, strict=True) if row.after and table.key}
        replaced = self._reused_keys.among(table.name, table.key, written)
        for key in filter(replaced.__contains__, written):
            self._obstacles.add(table, written[key], "is a new row that has taken that key")
        for column, (parent, target) in table.references.items():
            old = [row.before for row in batch.rows if row.before and row.before.get(column) is not None]
            replaced = self._reused_keys.among(parent, [target], {(cells[column],) for cells in old})
            for cells in old:
                if (cells[column],) in replaced:
                    self._obstacles.add(table, cells, f"belonged to a row of {parent} whose key a new row has taken")

    def _check_new_row(self, table: Table, after: Cells, row: LiveRow) -> None:
        if row.cells == after and all(map(self._is_unchanged, row.cells.values(), map(after.get, row.cells))):
            return
        changed = [
            column
            for column, now in row.cells.items()
            if not self._is_unchanged(now, after.get(column))
            and column not in self.tables[table.name].computed
            and column not in listed_in(self._rows.terms.ignore, table)
            # Only a time: a trigger that freezes a shipped order's status must not let that order be deleted.
            and not (is_time(now) and self.is_kept_by_database(table, row, column, after.get(column)))
        ]
        if changed:
            self._obstacles.add(table, after, f"has changed in {', '.join(changed)}")

    def _restored(self, table: Table, before: Cells, after: Cells, total: int | None, row: LiveRow) -> Cells:
        target, changed, terms = dict(before), [], self._rows.terms
        for column, written in after.items():
            if self._is_unchanged(now := row.cells[column], written) or column in self.tables[table.name].computed:
                continue
            cells = before[column], written, now
            if column in listed_in(terms.relative, table) and all(type(c) in (int, float, Decimal) for c in cells):
                target[column] = _moved_back(*cells)
            elif column in listed_in(terms.ignore, table) or self.is_kept_by_database(table, row, column, written):
                del target[column]
            else:
                changed.append(column)
        if changed:
            self._obstacles.add(table, after, f"has changed in {', '.join(changed)}")
        elif len(target) < len(before):
            left = [column for column in before if column not in target]
            self.changed_since.add(table, after, f"has changed in {', '.join(left)}")
        elif checksum(tuple((row.cells | after).values())) != total:
            self.changed_since.add(table, after, "has changed in other columns")
        return target


@functools.lru_cache(16)
def _key_of(table: Table) -> Callable[[Cells | None], Values]:
    return cells_at(table.key or table.columns)


def _key_changes(batch: Batch) -> Iterator[str]:
    """The keys that these rows gave up, and those that new rows took."""
    for row in batch.rows if batch.table.key else ():
        old, new = (_key_of(batch.table)(cells) if cells else () for cells in (row.before, row.after))
        if old != new:
            yield _name("vacated", batch.table, old) if old else _name("filled", batch.table, new)


def _name(kind: str, table: Table, key: Values) -> str:
    return ascii((kind, table.name, key))


def _moved_back(before: Any, written: Any, now: Any) -> Any:
    """Worked out in decimals, so that 0.3 less 0.1 is 0.2."""
    old, new, current = (Decimal(str(number)) for number in (before, written, now))
    moved = _EXACT.subtract(current, _EXACT.subtract(new, old))
    kinds = {type(before), type(written), type(now)}
    return moved if Decimal in kinds else float(moved) if float in kinds else int(moved)
