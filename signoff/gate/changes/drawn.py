"""The keys that a round's calls drew, and which other values follow them.

A *source* is a column in which the database numbers new rows, written `table.column`. A value follows a source if a
foreign key says so, or if it moved with one of its keys: 9 in the first trial and 11 in the second, just as the new
order's key was. An equal value alone is no evidence, since a quantity can be 9 too. So where the first trial has such a
value, each source is made to draw a different amount further on in the second.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from signoff.gate.changes.cells import Hole, spelling
from signoff.gate.changes.changeset import ChangeSet, Group
from signoff.gate.changes.marks import Marks
from signoff.gate.changes.pairing import Pair
from signoff.gate.changes.scratch import Lookup, Scratch
from signoff.gate.changes.sequences import gave_both, sequences_for
from signoff.gate.sandbox.interface import Draw, Table, Values

_NUMBERS = re.compile(r"(?<![0-9])[0-9]{1,19}(?![0-9])")


class _Key(NamedTuple):
    """A new row's key in the first trial."""

    source: str
    call: int
    in_second_trial: str


class DrawnKeys:
    """The keys of the calls so far. They are only read into a lookup once a value may be one of them."""

    def __init__(self, scratch: Scratch) -> None:
        self._call = -1
        self._tables: dict[str, Table] = {}
        self._sources: dict[str, dict[int, tuple[Marks, int]]] = {}
        """For each source and call, its group and slot."""
        self._unread: dict[str, list[tuple[int, Pair, int, bool]]] = {}
        self._keys = Lookup(scratch)
        self._followed: set[str] = set()
        """The sources that this call has a reference to."""

    def start_call(self) -> int:
        self._call, self._followed = self._call + 1, set()
        return self._call

    def add(self, marks: Marks, pair: Pair, listed: Sequence[str]) -> None:
        """A column in `listed`, which the tool says that it generates, counts as a source too."""
        group = marks.group
        self._tables[group.table.name] = group.table
        for column in {*numbered_columns(group), *listed} if group.op == "insert" else ():
            source, slot = f"{group.table.name}.{column}", group.columns.index(column)
            self._sources.setdefault(source, {})[self._call] = marks, slot
            self._unread.setdefault(source, []).append((self._call, pair, slot, column in listed))

    def hole_for(self, one: Any, other: Any) -> Hole | None:
        """The hole for a value that moved with a key between the two trials."""
        keys = (self._find(source, one) for source in sorted(self._sources))
        return self._hole([key for key in keys if key and key.in_second_trial == repr(spelling(other))])

    def hole_for_foreign_key(self, source: str, value: Any) -> Hole | None:
        key = self._find(source, value)
        return key and self._hole([key])

    def link(self, marks: Marks) -> None:
        """Once the call is marked, link the slots of each source that is followed, and of its followers."""
        for slot, holes in {cell for shape in marks.shapes for cell in shape}:
            if any(hole.kind in ("key", "listed", "reference") and self._followed & {*hole.detail} for hole in holes):
                marks.linked.add(slot)

    def source_behind(self, table: Table, column: str) -> str | None:
        """The source that a foreign key leads to, directly or through keys that are foreign keys themselves."""
        target = table.references.get(column)
        for _ in self._tables:
            if target is None or ".".join(target) in self._sources or target[0] not in self._tables:
                break
            target = self._tables[target[0]].references.get(target[1])
        return ".".join(target) if target and ".".join(target) in self._sources else None

    def _find(self, source: str, value: Any) -> _Key | None:
        for call, pair, slot, listed in self._unread.pop(source, ()):
            self._keys.update(
                (f"{source} {spelling(one[slot])!r}", f"{call} {spelling(other[slot])!r}")
                for _, ones, others in pair.batches()
                for one, other in zip(ones, others, strict=True)
                if listed or is_drawn(pair, one, other, slot)
            )
        if value is None or (found := self._keys.get(f"{source} {spelling(value)!r}")) is None:
            return None
        number, second = found.split(" ", 1)
        return _Key(source, int(number), second)

    def _hole(self, keys: list[_Key]) -> Hole | None:
        """Of sources that ran in step, a value must go on following all. Once they part, a new trial tells which."""
        if not keys:
            return None
        if sources := tuple(key.source for key in keys if key.call == self._call):
            self._followed.update(sources)
            return Hole("reference", None, sources)
        marks, slot = self._sources[keys[0].source][keys[0].call]
        return Hole("earlier", None, marks.origin(slot, None))


def numbered_columns(group: Group) -> list[str]:
    return [column for column in group.table.numbered if column not in group.table.references and group.op == "insert"]


def is_drawn(pair: Pair, one: Values, other: Values, slot: int) -> bool:
    """SQLite says whether it numbered a row. On PostgreSQL the key must have moved on with a sequence."""
    if one[-1] is not None:
        return bool(one[-1] and other[-1])
    counters = pair.first.counters, pair.second.counters
    return any(gave_both(name, one[slot], other[slot], *counters) for name in sequences_for(pair.first, slot))


def draws_to_tell_apart(calls: Sequence[ChangeSet]) -> list[Draw]:
    """The first trial's draws, if a value without a foreign key may follow one. Otherwise none need to be moved."""
    groups = [group for changes in calls for group in changes.groups.values()]
    draws: dict[tuple[str, str], Draw] = {}
    for group in groups:
        for column in numbered_columns(group):
            slot, place = group.columns.index(column), (group.table.name, column)
            for rows in group.batches():
                if keys := [row[slot] for row in rows if row[-1] is not False and isinstance(row[slot], int)]:
                    known = draws.get(place, Draw(group.table.name, group.table.numbered[column], keys[0], keys[0]))
                    draws[place] = known._replace(lowest=min(known.lowest, *keys), highest=max(known.highest, *keys))
    ranges = [range(draw.lowest, draw.highest + 1) for draw in draws.values()]
    found = draws and any(number in keys for group in groups for number in _loose_numbers(group) for keys in ranges)
    return list(draws.values()) if found else []


def numbers_in(value: Any) -> list[int]:
    if isinstance(value, str):
        return [int(digits) for digits in _NUMBERS.findall(value)]
    return [value] if type(value) is int else []


def _loose_numbers(group: Group) -> Iterator[int]:
    """From the first batch only. A follower that is missed stays a literal, which at worst asks again."""
    explained = {*numbered_columns(group), *group.table.references}
    for row in next(group.batches()):
        for slot, column in enumerate(group.columns):
            if column not in explained and group.is_written(row, slot):
                yield from numbers_in(row[slot])
