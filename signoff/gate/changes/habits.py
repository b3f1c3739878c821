"""What earlier trials in this process have shown about a tool, which spares later calls some trials.

Two trials in one transaction cannot show that `now() + 30 days` follows the clock: PostgreSQL's `now()` stands still in
a transaction, and whole seconds seldom move between them. So a time that nothing explains is a *suspect*, and the call
is tried once more, in a new transaction and a new second. A suspect that has moved as the clock did gives its column an
offset, which is remembered. A transaction's own number is found in the same way.

A habit only decides which holes the approver is shown. A wrong one costs a second question, which starts afresh.
"""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import localtime
from typing import Any, NamedTuple

from signoff.gate.changes.cells import pieces, split
from signoff.gate.changes.changeset import ChangeSet
from signoff.gate.changes.clocks import MAY_HOLD_A_TIME, Moment, Window, moment
from signoff.gate.changes.codes import Code, Column, Place
from signoff.gate.changes.drawn import numbers_in
from signoff.tools.tool import Tool

_ROWS_LOOKED_AT = 250
_MOST_REMEMBERED = 1_000
_QUARTER_HOUR = 900


class Suspect(NamedTuple):
    column: Column
    time: Moment | None
    """`None` for a number that equals the transaction's."""


@dataclass
class Habits:
    offsets: dict[Column, set[float]] = field(default_factory=dict)
    """For each column that has been examined, the offsets from the clock that it was seen to keep."""
    holds_transaction: dict[Column, bool] = field(default_factory=dict)
    steady: set[int] = field(default_factory=set)
    """The `traits` of changes that were the same in two trials, but for the clock."""
    fixed_characters: dict[Place, Code] = field(default_factory=dict)
    """The characters of its random words that repeated trials have shown to be fixed."""

    def offset_of(self, column: Column, time: Moment, window: Window) -> float | None:
        """The offset at which a written time is known to follow the clock."""
        if time.is_at(0, window):
            return 0
        if time.step > 1 and time.is_at(zone := localtime(window[1]).tm_gmtoff, window):
            return zone  # no trial waits for the minute to change, so local time must be known without one
        return next((offset for offset in tuple(self.offsets.get(column, ())) if time.is_at(offset, window, 1)), None)

    def note_steady(self, traits: set[int]) -> None:
        self.steady = traits | (self.steady if len(self.steady) < _MOST_REMEMBERED else set())

    def suspects(self, changes: ChangeSet, arguments: str, listed: set[Column]) -> set[Suspect]:
        found = set()
        transaction = changes.counters.transaction
        for column, value, written in _cells(changes):
            if column in listed and written:
                continue
            for text, time in _times(value):
                if not written:  # a stamp in whole seconds looks untouched if the row was last written in this second
                    if time.step == 1 and column not in self.offsets and time.is_at(0, changes.window):
                        found.add(Suspect(column, time))
                elif text not in arguments and self._is_suspect(column, time, changes.window):
                    found.add(Suspect(column, time))
            if written and transaction and column not in self.holds_transaction and transaction in numbers_in(value):
                found.add(Suspect(column, None))
        return found

    def learn(self, suspects: set[Suspect], first: ChangeSet, later: ChangeSet) -> None:
        times: dict[Column, set[Moment]] = {}
        numbers: dict[Column, set[int]] = {}
        for column, value, written in _cells(later):
            if written:
                times.setdefault(column, set()).update(time for _, time in _times(value))
                numbers.setdefault(column, set()).update(numbers_in(value))
        for column, time in suspects:
            if time is None:
                found = numbers.get(column, set()) & {first.counters.transaction, later.counters.transaction}
                self.holds_transaction[column] = found == {later.counters.transaction}
                continue
            offsets, offset = self.offsets.setdefault(column, set()), time.offset(first.window)
            now = times.get(column, set())
            if time not in now and any(other.is_at(offset, later.window, 1) for other in now):
                if len(offsets) >= _MOST_REMEMBERED:
                    offsets.clear()
                offsets.add(offset)

    def _is_suspect(self, column: Column, time: Moment, window: Window) -> bool:
        if time.step > 1 or time.seconds % _QUARTER_HOUR == 0 or self.offset_of(column, time, window) is not None:
            return False  # it is explained, or is an appointment at ten sharp
        if column not in self.offsets:
            return True
        return time.offset(window) % (60 if self.offsets[column] else _QUARTER_HOUR) == 0


_habits: weakref.WeakKeyDictionary[Tool, Habits] = weakref.WeakKeyDictionary()
"""Global, because a habit belongs to the tool's code, whichever gate or run calls it."""


def habits_of(tool: Tool, *, afresh: bool = False) -> Habits:
    if afresh:
        _habits.pop(tool, None)
    return _habits.setdefault(tool, Habits())


def traits(changes: ChangeSet, arguments: str) -> set[int]:
    """What a call writes to, with each text that is neither a time nor from its arguments, and so may be random."""
    found = {hash((name, *group.table.numbered.items())) for name, group in changes.groups.items()}
    for column, value, written in _cells(changes):
        if written:
            free = isinstance(value, bytes) or (isinstance(value, str) and value not in arguments and not moment(value))
            found.add(hash((column, value if free else type(value))))
    return found


def _cells(changes: ChangeSet) -> Iterator[tuple[Column, Any, bool]]:
    """The first rows' cells after the call, each with whether the call wrote it."""
    for group in changes.groups.values():
        for row in next(group.batches())[:_ROWS_LOOKED_AT]:
            for slot in range(group.first_after, len(group.columns)):
                yield (group.table.name, group.columns[slot]), row[slot], group.is_written(row, slot)


def _times(value: Any) -> Iterator[tuple[str, Moment]]:
    words = [value]
    if isinstance(value, str):
        words = split(value)[1::2] if MAY_HOLD_A_TIME.search(value) else []
        words = [part for word in words for part in ([word] if moment(word) else pieces(word))]
    return ((str(word), time) for word in words if (time := moment(word)))
