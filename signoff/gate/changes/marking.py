"""Marking the holes in every row of a round's calls, from their two trials and from what their tools declare.

A row's cells before the call are exact, except for `relative` and `ignore` columns and for what an earlier call of the
round generated. Its cells after the call are exact except for the holes that `evidence` finds, and `generated` columns.
A difference between the trials that none of these explains would come again at commit, so the call is refused.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any

from signoff.errors import AgentPipelineError
from signoff.gate.changes import clocks
from signoff.gate.changes.cells import Hole, Holes
from signoff.gate.changes.changeset import ChangeSet, Group, Op, identical
from signoff.gate.changes.codes import FixedCharacters
from signoff.gate.changes.declared import Declared
from signoff.gate.changes.digests import step
from signoff.gate.changes.drawn import DrawnKeys, is_drawn, numbered_columns
from signoff.gate.changes.evidence import Evidence, Varies
from signoff.gate.changes.habits import Habits
from signoff.gate.changes.marks import GeneratedValues, Marks
from signoff.gate.changes.pairing import Pair
from signoff.gate.changes.patterns import MAX_SHAPES
from signoff.gate.changes.scratch import Scratch
from signoff.gate.sandbox.interface import Values

_IGNORED, _UNCHANGED, _COMPUTED = (Hole("ignored"),), (Hole("unchanged"),), (Hole("computed"),)
_Found = dict[int, list[Holes]]
"""For each slot that has holes in a batch, the holes of each row."""


class UnrepeatableError(AgentPipelineError):
    """A tool does something else each time that it runs, so no commit could be the one that was approved."""


class Marker:
    """Marks a round's calls in order, and remembers what each generated for those that follow."""

    def __init__(self, scratch: Scratch) -> None:
        self._keys, self._generated = DrawnKeys(scratch), GeneratedValues(scratch)

    def mark(
        self,
        first: ChangeSet,
        second: ChangeSet,
        declared: Declared,
        habits: Habits,
        fixed: FixedCharacters,
        *,
        last: bool,
    ) -> dict[tuple[str, Op], Marks]:
        """The holes of the next call, or `UnrepeatableError`."""
        call = self._keys.start_call()
        for table in {**first.counts, **second.counts}:
            if first.counts.get(table) != second.counts.get(table):
                raise _other_rows(table)
        pairs = {name: _pair(group, second.groups[name]) for name, group in first.groups.items()}
        fixed.start()
        if last and fixed.is_far_from_done:  # no later call needs its marks
            fixed.compare_again(pairs, first.window)
            if fixed.is_far_from_done:
                return _drafts(first, call)
        evidence = Evidence(first, second, habits, self._keys.hole_for)
        marked = {name: Marks(group, call) for name, group in first.groups.items()}
        markers = []
        for name, marks in marked.items():  # every key must be known first, as any table may refer to it
            columns = declared.of(marks.group.table)
            self._keys.add(marks, pairs[name], columns.generated)
            markers.append(_GroupMarker(marks, pairs[name], columns, evidence, self._keys, self._generated))
        for marker in markers:
            marker.mark(remember=not last)
        for (column, _), codes in evidence.codes.items():
            if codes < 0:
                raise _varies(*column)
        _check_random_references(marked.values())
        for marks in marked.values():
            self._keys.link(marks)
        fixed.compare(pairs, {name: marks.layout for name, marks in marked.items()}, first.window)
        if fixed.is_far_from_done:
            return _drafts(first, call)
        for column in fixed.strays():
            raise _varies(*column)
        for name, marks in marked.items():
            if not marks.fix_characters(fixed.codes(name)):
                raise _varies(name[0], marks.group.columns[next(fixed.codes(name))[1][0]])
        return marked


def _pair(first: Group, second: Group) -> Pair:
    if first.columns != second.columns:
        raise _other_rows(first.table.name)
    keys = {*numbered_columns(first), *first.table.references} if first.op == "insert" else set()
    return Pair(first, second, [n for n, column in enumerate(first.columns) if column in keys])


def _drafts(changes: ChangeSet, call: int) -> dict[tuple[str, Op], Marks]:
    return {name: Marks(group, call, {(): 0}, is_draft=True) for name, group in changes.groups.items()}


@dataclass
class _GroupMarker:
    marks: Marks
    pair: Pair
    declared: Declared
    evidence: Evidence
    keys: DrawnKeys
    generated: GeneratedValues

    def mark(self, *, remember: bool) -> None:
        marks, group = self.marks, self.marks.group
        computed = [slot for slot, column in enumerate(group.columns) if column in group.table.computed]
        for numbers, ones, others in self.pair.batches():
            found: _Found = {}
            for slot in (slot for slot in range(len(group.columns)) if slot not in computed):
                is_before = slot < group.first_after
                column = self._before(slot, ones, others) if is_before else self._after(slot, ones, others, found)
                if any(column):
                    found[slot] = self.generated.link_words(marks, slot, column, ones, others)
            if found and computed:  # it follows from the rest of the row, which is checked
                column = [_COMPUTED if any(holes) else () for holes in zip(*found.values(), strict=True)]
                found.update(dict.fromkeys(computed, column))
            self._note_shapes(numbers, found)
            if remember and group.op != "delete":
                self.generated.note_cells(marks, found, ones)

    def _note_shapes(self, numbers: Sequence[int], found: _Found) -> None:
        marks, group = self.marks, self.marks.group
        known: dict[tuple[Holes, ...], int] = {}
        rows = zip(*found.values(), strict=True) if found else [()] * len(numbers)
        for number, holes in zip(numbers, rows, strict=True):
            if (shape_number := known.get(holes)) is None:
                shape = tuple((slot, each) for slot, each in zip(found, holes, strict=True) if each)
                shape_number = known[holes] = marks.shapes.setdefault(shape, len(marks.shapes))
                if shape_number == MAX_SHAPES:
                    raise _varies(
                        group.table.name, group.columns[max(found, key=lambda n: len({*found[n]}), default=0)]
                    )
            marks.numbers[number] = shape_number

    def _before(self, slot: int, ones: list[Values], others: list[Values]) -> list[Holes]:
        group, column = self.marks.group, self.marks.group.columns[slot]
        if ones is others and not (self.marks.call or self.declared.ignore or self.declared.relative):
            return []
        if column in self.declared.ignore and column not in group.table.key:
            return [_IGNORED] * len(ones)
        found: list[Holes] = self.generated.kept_cells(self.marks, slot, ones) if self.marks.call else [()] * len(ones)
        if column in self.declared.relative and group.op == "update":
            moves = (step(row[slot], row[slot + group.first_after]) for row in ones)
            found = [_IGNORED if moved else holes for moved, holes in zip(moves, found, strict=True)]
        if ones is not others and [row[slot] for row in ones] != [row[slot] for row in others]:
            for one, other, holes in zip(ones, others, found, strict=True):
                if not holes and not identical(one[slot], other[slot]):
                    raise _other_rows(group.table.name)
        return found

    def _after(self, slot: int, ones: list[Values], others: list[Values], found: _Found) -> list[Holes]:
        group, habits = self.marks.group, self.evidence.habits
        table, column, before = group.table, group.columns[slot], slot - group.first_after
        place, own = (table.name, column), (f"{table.name}.{column}",)
        is_update, is_numbered = group.op == "update", column in numbered_columns(group)
        is_relative, is_listed = is_update and column in self.declared.relative, column in self.declared.generated
        source = self.keys.source_behind(table, column)
        loose_before = found.get(before) if is_update else None
        is_stamped = 0 in habits.offsets.get(place, ())
        plain_update = is_update and not (is_relative or is_stamped or loose_before)
        if plain_update and all(row[slot] == row[before] for row in chain(ones, () if ones is others else others)):
            return []  # the call leaves this column alone
        if not (is_numbered or is_relative or is_listed or source or loose_before):
            values = [row[slot] for row in ones]
            if values == [row[slot] for row in others] and _plainly_literal(values, place, habits):
                return []
        key, listed = (Hole("key", None, own),), (Hole("listed", None, () if is_update else own),)
        seen: dict[tuple[Any, Any], Holes] = {}

        def holes_of(number: int, one: Values, other: Values) -> Holes:
            if is_relative and (moved := step(one[before], one[slot])):
                if moved != step(other[before], other[slot]):
                    raise Varies
                return (Hole("relative", None, Decimal(str(one[slot])) < 0),)
            if is_update and identical(one[slot], one[before]) and identical(other[slot], other[before]):
                time = clocks.moment(one[slot]) if is_stamped else None  # stamped again within the same second
                if not (time and time.is_at(0, self.evidence.first.window)):
                    return _UNCHANGED if loose_before and loose_before[number] else ()
            if is_listed:
                return listed
            if is_numbered and is_drawn(self.pair, one, other, slot):
                return key
            if source and (hole := self.keys.hole_for_foreign_key(source, one[slot])):
                return (hole,)
            if (holes := seen.get(pair := (one[slot], other[slot]))) is None:
                holes = seen[pair] = self.evidence.holes(place, *pair)
            return holes

        try:
            return [*map(holes_of, range(len(ones)), ones, others)]
        except Varies:
            raise _varies(*place) from None


def _check_random_references(marked: Collection[Marks]) -> None:
    """A foreign key may hold a random word only if the call made up that key. Otherwise it picked a row at random."""
    made_up = {(marks.group.table.name, marks.group.columns[slot]) for marks in marked for slot in marks.linked}
    for marks in marked:
        table = marks.group.table
        for slot, holes in {cell for shape in marks.shapes for cell in shape}:
            target = table.references.get(column := marks.group.columns[slot])
            is_random = any(hole.kind == "word" for hole in holes)
            if target and is_random and not (slot in marks.linked and target in made_up):
                raise _varies(table.name, column)


def _plainly_literal(values: list[Any], column: tuple[str, str], habits: Habits) -> bool:
    """A quick look at a column's values that were the same in both trials. True if none can be a time."""
    if habits.holds_transaction.get(column):
        return False
    texts = [value for value in values if type(value) is str]
    numbers = (
        (value for value in values if isinstance(value, int | float | Decimal)) if len(texts) < len(values) else ()
    )
    small = all(float(number) < clocks.SMALLEST_NUMBER for number in numbers)
    return small and not clocks.MAY_HOLD_A_TIME.search("\n".join(texts))


def _varies(table: str, column: str) -> UnrepeatableError:
    return UnrepeatableError(
        f"The tool gives {table}.{column} another value each time, so it could never commit what was approved.",
        hint=f'If any value will do there, declare the tool with generated=["{table}.{column}"].',
    )


def _other_rows(table: str) -> UnrepeatableError:
    return UnrepeatableError(
        f"The tool changes other rows of {table} each time, so it could never commit what was approved.",
        hint="Have it choose its rows from its arguments and the data alone.",
    )
