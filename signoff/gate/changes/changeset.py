"""What one run of a tool did to the database: its net changes as a stream, and kept for later as a `ChangeSet`."""

import hashlib
import pickle
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain
from operator import length_hint
from typing import Literal

from signoff import limits
from signoff.approvals import FollowUp
from signoff.errors import LimitExceededError
from signoff.gate.changes.clocks import Window
from signoff.gate.changes.scratch import Scratch
from signoff.gate.sandbox.interface import Counters, NetChange, Sandbox, Table, Values

Op = Literal["insert", "update", "delete"]

_BATCH_ROWS = 250
"""The objects of a larger batch live long enough to set off full garbage collections, which doubled an undo's time."""
_BATCH_BYTES = 500_000
_FEW_ROWS = 20
_FEW_BYTES = 10_000


def net_changes(sandbox: Sandbox) -> Iterator[tuple[Table, Op, NetChange]]:
    """Each row that the call which has just ended changed, table by table. Read it before the next call starts."""
    for table in sandbox.touched():
        rows, moves = chain(sandbox.altered(table), sandbox.inserted(table)), sandbox.moves(table)
        for row in _with_moves(table, rows, moves) if moves else rows:
            if row.before != row.after or not all(map(identical, row.before or (), row.after or ())):
                yield table, "insert" if row.before is None else "delete" if row.after is None else "update", row


def flat(change: NetChange) -> Values:
    """A row as a `Group` has it."""
    return *(change.before or ()), *(change.after or ()), change.numbered


class Group:
    """The rows of one table that had one operation.

    A row is a flat tuple: its cells before, then its cells after, then `NetChange.numbered`. An insert has no cells
    before, and a delete none after. A position in that tuple is a *slot*.
    """

    def __init__(self, scratch: Scratch, table: Table, op: Op, counters: Counters) -> None:
        self.table, self.op, self.counters, self.count = table, op, counters, 0
        self.columns = table.columns * (2 if op == "update" else 1)
        """The column of each slot."""
        self.first_after = 0 if op == "insert" else len(table.columns)
        """The slots below this one hold the cells before."""
        self._scratch = scratch
        self._batch_rows = _BATCH_ROWS * (1 if table.key else 4)  # without a key, an undo scans the table for each
        self._positions: list[int] = []
        self._last: list[Values] = []
        self._last_bytes = 0

    def add(self, change: NetChange) -> int:
        """Keep a row, and return the size of its text and bytes."""
        row = flat(change)
        size = sum(map(length_hint, row))
        if self._last_bytes > _BATCH_BYTES or len(self._last) == self._batch_rows:
            self._flush()
        self._last.append(row)
        self._last_bytes += size
        self.count += 1
        return size

    def finish(self) -> None:
        """Free the memory of the last batch, unless it is too small to be worth reading back."""
        if len(self._last) > _FEW_ROWS or self._last_bytes > _FEW_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._positions.append(self._scratch.write(self._last))
        self._last, self._last_bytes = [], 0

    def batches(self) -> Iterator[list[Values]]:
        return chain(map(self._scratch.read, self._positions), [self._last] if self._last else ())

    def rows(self) -> Iterator[Values]:
        return chain.from_iterable(self.batches())

    def is_written(self, row: Values, slot: int) -> bool:
        """Whether a slot holds a value that the call gave the cell."""
        before = slot - self.first_after
        return before >= 0 and (self.op == "insert" or not identical(row[slot], row[before]))

    def key_slots(self, *, after: bool) -> list[int]:
        """The slots that name a row. In a table with no key, that is all of them."""
        start = self.first_after if after else 0
        return [start + self.table.columns.index(column) for column in self.table.key or self.table.columns]

    def in_stable_order(self, loose: Collection[int]) -> Iterator[list[tuple[int, Values]]]:
        """Batches of rows with their numbers, sorted by the slots that are not `loose`, and then as they came.

        Two runs that write the same rows in different orders give them in the same order here.
        """
        stable = [slot for slot in range(len(self.columns)) if slot not in loose]

        def order(row: Values) -> bytes:
            return hashlib.blake2b(repr([row[slot] for slot in stable]).encode()).digest()[:12]

        if not self._positions:
            yield sorted(enumerate(self._last), key=lambda numbered: order(numbered[1]))
            return
        sql, name = self._scratch.sql, self._scratch.new_table("(number INTEGER PRIMARY KEY, stable, row)")
        rows = ((number, order(row), pickle.dumps(row)) for number, row in enumerate(self.rows()))
        sql.executemany(f"INSERT INTO {name} VALUES (?, ?, ?)", rows)
        sql.execute(f"CREATE INDEX {name}_order ON {name} (stable)")
        batch, size = [], 0
        for number, row in sql.execute(f"SELECT number, row FROM {name} ORDER BY stable, number"):
            batch.append((number, pickle.loads(row)))
            size += len(row)
            if size > _BATCH_BYTES or len(batch) == _BATCH_ROWS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


@dataclass(frozen=True)
class ChangeSet:
    """Every row that one run of a call changed. It can be read again and again, also after a rollback."""

    dialect: str
    window: Window
    counters: Counters
    groups: dict[tuple[str, Op], Group] = field(default_factory=dict)
    follow_ups: Sequence[FollowUp] = ()
    """Those that `groups` has rows for."""

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {}
        for (table, op), group in self.groups.items():
            counts.setdefault(table, {})[op] = group.count
        return counts

    def add(self, scratch: Scratch, changes: Iterable[tuple[Table, Op, NetChange]], *, limited: bool = True) -> None:
        """Keep rows, or raise `LimitExceededError` as soon as they are too large."""
        size = 0
        for table, op, change in changes:
            if (group := self.groups.get((table.name, op))) is None:
                group = self.groups[table.name, op] = Group(scratch, table, op, self.counters)
            size += group.add(change)
            if limited and size > limits.MAX_CHANGED_BYTES:
                raise _too_large(f"rows that hold more than {limits.MAX_CHANGED_BYTES:,} bytes, before and after")
        for group in self.groups.values():
            group.finish()


def capture(sandbox: Sandbox, scratch: Scratch, *, limited: bool = True) -> ChangeSet:
    """What the call that has just ended changed. If `limited`, a change too large to preview raises."""
    window = sandbox.began, time.time()
    if limited and sandbox.row_writes() > limits.MAX_CHANGED_ROWS:
        raise _too_large(f"more than {limits.MAX_CHANGED_ROWS:,} rows")
    changes = ChangeSet(sandbox.dialect, window, sandbox.counters())
    changes.add(scratch, net_changes(sandbox), limited=limited)
    return changes


def identical(one: object, other: object) -> bool:
    """Stricter than equality: 1 is not 1.0, nor is the decimal 1.0 the same as 1.00. NaN is itself."""
    return type(one) is type(other) and (repr(one) == repr(other) if type(one) in (float, Decimal) else one == other)


def _too_large(what: str) -> LimitExceededError:
    return LimitExceededError(
        f"The call writes to {what}, which is the limit for one approval. Nothing was written.",
        hint="Make the change in several smaller calls.",
    )


def _with_moves(table: Table, rows: Iterator[NetChange], moves: list[tuple[Values, Values]]) -> Iterator[NetChange]:
    """Join the row that left one key and the row that arrived at another into the update that they were."""
    positions = [table.columns.index(column) for column in table.key or table.columns]
    origins: dict[Values, Values] = {}
    for old, new in moves:
        origins[new] = origins.pop(old, old)
    left: dict[Values, list[NetChange]] = {key: [] for key in origins.values()}
    for row in rows:
        key = tuple((row.before or row.after or ())[position] for position in positions)
        if row.after is None and key in left:
            left[key].append(row)
        elif row.before is None and key in origins and left[origins[key]]:
            yield NetChange(left[origins[key]].pop().before, row.after)
        else:
            yield row
    yield from chain.from_iterable(left.values())
