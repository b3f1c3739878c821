"""Finding a cell's holes from its values in two trials on the same data. A column's name is never evidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from signoff.gate.changes import clocks
from signoff.gate.changes.cells import DIGITS, UUID, Hole, Holes, Span, pieces, spelling, split
from signoff.gate.changes.changeset import ChangeSet, identical
from signoff.gate.changes.codes import Column
from signoff.gate.changes.habits import Habits

_NUMBER = re.compile(r"[-+$]*[0-9][0-9.]*")
_ONE_NUMBER = re.compile(r"([^0-9]*+)[0-9][0-9.]*+([^0-9]*+)")
_PLAIN_WORDS = re.compile(r"(?:(?:[A-Z]?[a-z]++|[A-Z]++)(?:[-_./]++|$))++")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{4}", re.IGNORECASE)
_SHORTEST_CODE = 6
_USUAL_AFTER = 8
_LONGEST_BY_CHANCE = 6
_SHORTEST_TOKEN = 12


class Varies(Exception):
    """Two trials gave a cell values whose difference no hole explains."""


@dataclass
class Evidence:
    """What is known about one call's two trials."""

    first: ChangeSet
    second: ChangeSet
    habits: Habits
    key_hole: Callable[[Any, Any], Hole | None]
    """The hole for two numbers that are one new row's key in the two trials."""
    codes: Counter[tuple[Column, int]] = field(default_factory=Counter)
    """For each place of a random word: how many rows had a code there, less those that had a number or a plain word.

    One hex code in some hundreds is all digits in both trials. A place where most are holds a number that varies.
    """
    spans: defaultdict[tuple[Column, int], Counter[Span]] = field(default_factory=lambda: defaultdict(Counter))
    """For each place of a token: how many rows had each span between its fixed start and end."""

    def holes(self, column: Column, one: Any, other: Any) -> Holes:
        """The holes of one written value, which may be the text of any JSON. Raises `Varies`."""
        if not (isinstance(one, str) and isinstance(other, str)):
            if hole := self._drawn(column, one, other) or self._clock(column, one, other):
                return (hole,)
            if identical(one, other):
                return ()
            if type(one) is type(other) is bytes:
                return (Hole("word"),)
            raise Varies
        if one == other and not clocks.MAY_HOLD_A_TIME.search(one) and not self.habits.holds_transaction.get(column):
            return ()
        ones, others = split(one), split(other)
        if ones[::2] != others[::2]:
            raise Varies
        words = enumerate(zip(ones[1::2], others[1::2], strict=True))
        return tuple(hole for number, pair in words for hole in self._in_word(column, number, *pair))

    def _in_word(self, column: Column, word: int, one: str, other: str) -> Iterator[Hole]:
        if not one.isdigit() and (hole := self._clock(column, one, other)):  # digits may be a key, so that goes first
            yield hole._replace(span=Span(word))
            return
        if one != other and ":" in one + other:
            raise Varies  # a time that does not follow the clock
        ones, others = pieces(one), pieces(other)
        if [piece[0].isalnum() or piece for piece in ones] == [piece[0].isalnum() or piece for piece in others]:
            pairs = [(n, pair) for n, pair in enumerate(zip(ones, others, strict=True)) if pair[0][0].isalnum()]
            found = {n: self._in_piece(column, Span(word, n, n + 1), *pair) for n, pair in pairs if ":" not in one}
            differing = [n for n, pair in pairs if pair[0] != pair[1]]
            fixed_between = any(differing[0] < n < differing[-1] and n not in differing for n, _ in pairs if differing)
            if fixed_between or any(found.values()):
                for n, pair in pairs:
                    if hole := found.get(n):
                        yield hole
                    elif n in differing:
                        yield self._random(column, Span(word, n, n + 1), *pair)
                return
        if one != other:
            # A token has marks in other places each time, so all between a fixed start and a fixed end is one hole.
            start = _shared(ones[:-1], others[:-1])
            stop = -_shared(ones[:start:-1], others[:start:-1]) or None
            span = self._usual(column, Span(word, start, stop), ones)
            yield self._random(column, span, _within(span, ones), _within(span, others))

    def _usual(self, column: Column, span: Span, token: list[str]) -> Span:
        """The span that most rows have had, if this one is only a little narrower.

        One Base64 token in some thousands ends alike in both trials, say in `/A==`. That is chance, not a fixed end.
        """
        seen = self.spans[column, span.word]
        seen[span] += 1
        [(usual, rows)] = seen.most_common(1)
        if usual == span or rows < _USUAL_AFTER or usual.start > span.start or (usual.stop or 0) < (span.stop or 0):
            return span
        narrow, wide = len(_within(span, token)), len(_within(usual, token))
        return usual if narrow >= _SHORTEST_TOKEN and wide - narrow <= _LONGEST_BY_CHANCE else span

    def _in_piece(self, column: Column, span: Span, one: str, other: str) -> Hole | None:
        if one != other and UUID.fullmatch(one) and UUID.fullmatch(other):
            return self._random(column, span, one, other)
        first, second = DIGITS.fullmatch(one), DIGITS.fullmatch(other)
        if not (first and second and first.group(1, 3) == second.group(1, 3)):
            return None
        numbers = int(first[2]), int(second[2])
        hole = self._drawn(column, *numbers) or self._clock(column, *numbers)
        return hole and hole._replace(span=span._replace(digits=True))

    def _random(self, column: Column, span: Span, one: str, other: str) -> Hole:
        is_number = _NUMBER.fullmatch(one) and _NUMBER.fullmatch(other)
        if is_number and len(one) != len(other):
            raise Varies
        is_code = not is_number and _are_codes(one, other)
        self.codes[column, span.word] += 1 if is_code else -1
        if not is_code and (span.start or span.stop):  # another piece of the word may be a code, and must not cover it
            self.codes[column, span.word] -= 1
        return Hole("word", span)

    def _clock(self, column: Column, one: Any, other: Any) -> Hole | None:
        if (first := clocks.moment(one)) is None or (second := clocks.moment(other)) is None:
            return None
        offset = self.habits.offset_of(column, first, self.first.window)
        if offset is None and first < second:
            offset = first.offset(self.first.window)
        return (
            Hole("clock", None, offset) if offset is not None and second.is_at(offset, self.second.window, 1) else None
        )

    def _drawn(self, column: Column, one: Any, other: Any) -> Hole | None:
        if not all(isinstance(value, int | Decimal) and spelling(value).isdecimal() for value in (one, other)):
            return None
        if one == other:
            holds = self.habits.holds_transaction.get(column) and one == self.first.counters.transaction
            return Hole("transaction") if holds else None
        if hole := self.key_hole(one, other):
            return hole
        for name, last in sorted(self.first.counters.sequences.items()):
            draws = self.second.counters.sequences.get(name, last) - last
            if last - draws < one <= last < other <= last + draws:
                return Hole("sequence", None, name)
        return None


def _within(span: Span, word: list[str]) -> str:
    return "".join(word[span.start : span.stop])


def _are_codes(one: str, other: str) -> bool:
    """False for two values that mean something to an approver: `USD100` and `USD211`, or `alice` and `carol`.

    A code of letters alone is told from a name or a status by its fixed length, and by letters that cannot be spoken.
    """
    if any(piece[0].isalnum() for piece in {*pieces(one)[1:-1]} & {*pieces(other)[1:-1]}):
        return False  # a fixed part between two tokens, which one hole would leave unchecked
    first, second = _ONE_NUMBER.fullmatch(one), _ONE_NUMBER.fullmatch(other)
    if first and second and first.groups() == second.groups():
        return False
    if _PLAIN_WORDS.fullmatch(one) and _PLAIN_WORDS.fullmatch(other):
        return len(one) == len(other) >= _SHORTEST_CODE and bool(_UNSPEAKABLE.search(f"{one} {other}"))
    return True


def _shared(ones: list[str], others: list[str]) -> int:
    """How many pieces both begin with. Only the first mark after a word counts: a token may begin with one."""
    count = next((n for n, (one, other) in enumerate(zip(ones, others, strict=False)) if one != other), None)
    count = min(len(ones), len(others)) if count is None else count
    return min(count, max((n + 2 for n, piece in enumerate(ones[:count]) if piece[0].isalnum()), default=0))
