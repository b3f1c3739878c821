"""The recheck: one digest of all that must be the same in the trial and in the real run.

Each cell with holes is replaced by its literals and by what is fixed about each hole, such as "this is the clock plus
an hour". The rows are then hashed, and the hashes added up, so their order does not matter. The trial's digest is
stored with its patterns. The real run's rows go through the same patterns, and commit only if the digests are equal.

One hole has one value everywhere. If a new order's key is also in two lines and an audit row, those four places form a
set. The digest covers every such set of places, and not the value, so a line that names another order changes it.
"""

import functools
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby, islice, repeat
from typing import Any

from signoff.gate.changes import clocks
from signoff.gate.changes.cells import UUID, Hole, Holes, cut, spelling
from signoff.gate.changes.changeset import ChangeSet, Group, Op, identical
from signoff.gate.changes.codes import Code
from signoff.gate.changes.earlier import EarlierCalls, Origin, cell_name
from signoff.gate.changes.patterns import Pattern, Shape
from signoff.gate.changes.scratch import Scratch
from signoff.gate.changes.sequences import Position, gave, sequences_for
from signoff.gate.changes.values import fingerprint
from signoff.gate.sandbox.interface import Values

Columns = list[Sequence[Any]]
"""A batch of rows, slot by slot."""

_LINKS_IN_MEMORY = 500


@dataclass
class Digester:
    """Digests one run of one call."""

    changes: ChangeSet
    earlier: EarlierCalls
    scratch: Scratch
    trial_window: clocks.Window
    """A clock's hole also takes the time that was shown, as that may have been a fixed time after all."""
    positions: Mapping[str, Position] | None = None
    """Where the sequences stood before the real run. `None` for the trial, whose marking has found what they gave."""
    _links: list[tuple[str, str]] = field(default_factory=list)
    """Each linked hole's value and place. Many are moved to a table."""
    _links_table: str | None = None

    def digest(
        self, patterns: Mapping[tuple[str, Op], Pattern], watch: Callable[[Group, Columns, Columns], None] | None = None
    ) -> str:
        """`watch` is given each batch as it is stored, and as it is hashed."""
        totals = []
        for name, group in sorted(self.changes.groups.items()):
            total = 0
            for shape, rows in self._by_shape(group, patterns[name]):
                stored: Columns = [*islice(zip(*rows, strict=True), len(group.columns))]
                fixed = stored.copy()
                for slot, holes in shape:
                    fixed[slot] = self._fixed_column(group, rows, slot, holes)
                total += sum(map(_hash, zip(*fixed, strict=True)))
                if watch:
                    watch(group, stored, fixed)
            totals.append((name, group.table.columns, total))
        return fingerprint([totals, self._linked_places()])

    def _by_shape(self, group: Group, pattern: Pattern) -> Iterator[tuple[Shape, list[Values]]]:
        if not pattern.order and not pattern.linked:  # nothing depends on which row is which, so spare the sort
            yield from zip(repeat(pattern.shapes[0]), group.batches())
            return
        numbers, position = pattern.shape_numbers() if pattern.order else repeat(0), 0
        for batch in group.in_stable_order(pattern.loose):
            alike = defaultdict(list)
            for (_, row), number in zip(batch, numbers, strict=False):
                alike[number].append(row)
                position += 1
                for slot, holes in pattern.shapes[number]:
                    if slot in pattern.linked:
                        place = f"{group.table.name} {group.op} {position} {slot}"
                        self._links += [(value, f"{place} {n}") for n, value in _linked_values(row[slot], holes)]
            if self._links_table or len(self._links) > _LINKS_IN_MEMORY:
                self._links_table = self._links_table or self.scratch.new_table("(value, place)")
                self.scratch.sql.executemany(f"INSERT INTO {self._links_table} VALUES (?, ?)", self._links)
                self._links = []
            yield from ((pattern.shapes[number], rows) for number, rows in alike.items())

    def _linked_places(self) -> int:
        query = f"SELECT value, place FROM {self._links_table} ORDER BY value"
        links = self.scratch.sql.execute(query) if self._links_table else sorted(self._links)
        return sum(_hash(sum(_hash(place) for _, place in equal)) for _, equal in groupby(links, lambda link: link[0]))

    def _fixed_column(self, group: Group, rows: list[Values], slot: int, holes: Holes) -> list[Any]:
        kind, _, detail = holes[0]
        other = (slot + group.first_after) % len(group.columns)  # the same cell on the other side of an update
        if kind == "key":
            return [(kind, self._is_drawn(group, row, slot)) for row in rows]
        if kind == "unchanged":
            return [(kind, identical(row[slot], row[other])) for row in rows]
        if kind == "relative":
            return [(kind, step(row[other], row[slot], may_overdraw=detail)) for row in rows]
        if kind == "kept":
            origin, key = Origin(*detail), group.key_slots(after=False)
            return [
                (kind, self.earlier.row_that_left(origin, cell_name(group, row, key, slot)) or [row[slot]])
                for row in rows
            ]
        if kind in ("ignored", "computed", "listed"):
            return [(kind,)] * len(rows)
        fixed_cell = functools.lru_cache(None, typed=True)(lambda value: self._fixed_cell(value, holes))
        return [fixed_cell(row[slot]) for row in rows]

    def _is_drawn(self, group: Group, row: Values, slot: int) -> bool:
        """SQLite says whether it numbered a row. On PostgreSQL a sequence must have given the key to this call."""
        if row[-1] is not None:
            return bool(row[-1])
        return any(self._gave(name, row[slot]) for name in sequences_for(group, slot))

    def _gave(self, sequence: str, number: Any) -> bool:
        return self.positions is None or gave(sequence, number, self.positions, self.changes.counters)

    def _fixed_cell(self, value: Any, holes: Holes) -> Any:
        """What must stay the same about one value, which may be the text of any JSON. What fits no hole is exact."""
        if (parts := cut(value, [hole.span for hole in holes])) is None:
            return [value]
        return parts[0], [self._fixed_part(hole, part) or [part] for hole, part in zip(holes, parts[1], strict=True)]

    def _fixed_part(self, hole: Hole, value: Any) -> Any:
        if hole.kind == "clock":
            time, windows = clocks.moment(value), (self.changes.window, self.trial_window)
            return time is not None and any(time.is_at(hole.detail, window, clocks.TOLERANCE) for window in windows)
        if hole.kind == "earlier":
            return self.earlier.row_with(Origin(*hole.detail), value)
        if hole.kind == "transaction":
            return spelling(value) == str(self.changes.counters.transaction)
        if hole.kind == "sequence":
            return (number := spelling(value)).isdecimal() and self._gave(hole.detail, int(number))
        if hole.kind == "word":  # it must be of the same make, or it may be data that has taken the code's place
            code, is_text = Code(*hole.detail), isinstance(value, str)
            if not isinstance(value, str | bytes) or (is_text and not code.may_have_length(len(value))):
                return None
            return is_text, is_text and bool(UUID.fullmatch(str(value))), code.fixed_part(value)
        return hole.kind  # a reference is held by its links


def step(before: Any, after: Any, *, may_overdraw: bool = True) -> str | None:
    """How far a counter moves. It is `None` for what is no number, and for a fall below zero that is not allowed."""
    try:
        start, end = Decimal(str(before)), Decimal(str(after))
        moved = end - start
        if not moved.is_finite() or (end < 0 and moved < 0 and not may_overdraw):
            return None
        if noise := 4 * max((math.ulp(value) for value in (before, after) if isinstance(value, float)), default=0):
            most = max(9, 6 - moved.adjusted())  # the shortest decimal that the floats' rounding allows
            moved = round(moved, next((n for n in range(most) if abs(round(moved, n) - moved) <= noise), most))
    except ArithmeticError:
        return None
    text = f"{moved:f}" if moved else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _linked_values(cell: Any, holes: Holes) -> Iterator[tuple[int, str]]:
    """Each hole's number and value. A key's value comes with its source, since two tables may draw the same number."""
    parts = cut(cell, [hole.span for hole in holes])
    for number, (hole, value) in enumerate(zip(holes, parts[1] if parts else (), strict=False)):
        if hole.kind in ("key", "listed", "reference"):
            yield from ((number, f"{source} {spelling(value)}") for source in hole.detail or ())
        elif hole.kind in ("word", "sequence"):
            yield number, f"{hole.kind == 'sequence' and hole.detail} {spelling(value)}"


def _hash(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(value).encode()).digest())
