"""The holes that marking has found so far in a round's trial, and where each generated value first stood."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from signoff.gate.changes.cells import Hole, Holes, Span, cut, spelling
from signoff.gate.changes.changeset import Group
from signoff.gate.changes.codes import Code, Layout, Spot
from signoff.gate.changes.earlier import Origin, cell_name
from signoff.gate.changes.patterns import MAX_SHAPES, Pattern, Shape, pack_order
from signoff.gate.changes.scratch import Lookup, Scratch
from signoff.gate.sandbox.interface import Values

_RANDOM = ("word", "sequence")


@dataclass(eq=False)
class Marks:
    """The holes of one group."""

    group: Group
    call: int
    shapes: dict[Shape, int] = field(default_factory=dict)
    numbers: "array[int]" = field(init=False)
    """The number of each row's shape, in the first trial's order."""
    linked: set[int] = field(default_factory=set)
    is_draft: bool = False
    """True for marks without holes, which stand in until more trials have been made. Their preview is exact."""

    def __post_init__(self) -> None:
        self.numbers = array("H", [0]) * self.group.count

    @property
    def is_steady(self) -> bool:
        """Whether the first trial alone would have shown all these holes."""
        kinds = {hole.kind for shape in self.shapes for _, holes in shape for hole in holes}
        from_a_sequence = "key" in kinds and any(self.group.table.numbered.values())
        return kinds.isdisjoint(_RANDOM) and not (from_a_sequence or self.is_draft)

    @property
    def layout(self) -> Layout:
        return Layout([*self.shapes], self.numbers)

    def fix_characters(self, codes: Iterable[tuple[int, Spot, Code]]) -> bool:
        """Give each random word's hole the characters that are not random. False if that makes too many shapes."""
        plain, numbers = self.layout
        shapes = dict(self.shapes)
        known: dict[tuple[int, tuple[tuple[Spot, Code], ...]], int] = {}
        self.numbers = array("H", numbers)
        for row, words in groupby(codes, itemgetter(0)):
            key = numbers[row], tuple(word[1:] for word in words)
            if key not in known:
                known[key] = shapes.setdefault(_with_codes(plain[key[0]], dict(key[1])), len(shapes))
                if len(shapes) > MAX_SHAPES:
                    return False
            self.numbers[row] = known[key]
        if known:
            used = {number: new for new, number in enumerate(sorted({*self.numbers}))}
            self.shapes = {shape: used[number] for shape, number in shapes.items() if number in used}
            self.numbers = array("H", map(used.__getitem__, self.numbers))
        return True

    def pattern(self) -> Pattern:
        pattern = Pattern(tuple(self.shapes), "", tuple(sorted(self.linked)))
        if len(self.shapes) == 1:
            return pattern
        order = (self.numbers[n] for batch in self.group.in_stable_order(pattern.loose) for n, _ in batch)
        return Pattern(pattern.shapes, pack_order(order), pattern.linked)

    def origin(self, slot: int, span: Span | None) -> Origin:
        loose = sorted({self.group.columns[n] for shape in self.shapes for n, _ in shape})
        return Origin(self.group.table.name, self.group.op, self.group.columns[slot], span, tuple(loose))


def _with_codes(shape: Shape, codes: Mapping[Spot, Code]) -> Shape:
    return tuple(
        (slot, tuple(hole._replace(detail=codes[slot, hole.span]) if hole.kind == "word" else hole for hole in holes))
        for slot, holes in shape
    )


class _Place(NamedTuple):
    marks: Marks
    slot: int
    span: Span | None


class GeneratedValues:
    """The place in which each random word, and each cell with a hole, was first written."""

    def __init__(self, scratch: Scratch) -> None:
        self._place_of = Lookup(scratch)
        self._numbers: dict[_Place, int] = {}
        self._places: list[_Place] = []

    def link_words(
        self, marks: Marks, slot: int, column: list[Holes], ones: Sequence[Values], others: Sequence[Values]
    ) -> list[Holes]:
        """A word that is met again links its two places, or if an earlier call made it, gets that as its origin."""
        if not any(hole.kind in _RANDOM for holes in set(column) for hole in holes):
            return column
        linked: list[Holes] = []
        for holes, one, other in zip(column, ones, others, strict=True):
            spans, changed = [hole.span for hole in holes], list(holes)
            first, second = (cut(row[slot], spans) if holes else None for row in (one, other))
            for n, hole in enumerate(holes):
                if not (first and second and hole.kind in _RANDOM):
                    continue
                word = f"{spelling(first[1][n])} {spelling(second[1][n])}"
                if (place := self._find(word)) is None:
                    self._place_of.update([(word, self._number(_Place(marks, slot, hole.span)))])
                elif place.marks.call < marks.call:
                    changed[n] = Hole("earlier", hole.span, place.marks.origin(place.slot, place.span))
                else:
                    marks.linked.add(slot)
                    place.marks.linked.add(place.slot)
            linked.append(tuple(changed))
        return linked

    def note_cells(self, marks: Marks, found: Mapping[int, list[Holes]], rows: Sequence[Values]) -> None:
        """Remember the written cells that have holes. What a tool declares `relative` holds for that tool alone."""
        group, key = marks.group, marks.group.key_slots(after=True)
        self._place_of.update(
            (cell_name(group, row, key, slot), self._number(_Place(marks, slot, None)))
            for slot, column in found.items()
            for row, holes in zip(rows, column, strict=True)
            if holes and holes[0].kind not in ("relative", "computed") and group.is_written(row, slot)
        )

    def kept_cells(self, marks: Marks, slot: int, rows: Sequence[Values]) -> list[Holes]:
        """For each row, a hole if its cell before this call is one that an earlier call generated."""
        key = marks.group.key_slots(after=False)
        places = [self._find(cell_name(marks.group, row, key, slot)) for row in rows]
        holes = {
            place: (Hole("kept", None, place.marks.origin(place.slot, None)),)
            for place in set(places)
            if place and place.marks.call < marks.call
        }
        return [holes.get(place, ()) if place else () for place in places]

    def _find(self, value: str) -> _Place | None:
        number: int | None = self._place_of.get(value)
        return None if number is None else self._places[number]

    def _number(self, place: _Place) -> int:
        if place not in self._numbers:
            self._numbers[place] = len(self._places)
            self._places.append(place)
        return self._numbers[place]
