"""Finding the characters of a random word that are not random, such as the `SAVE10` of `SAVE10AB64A688`.

Two trials give `SAVE10AB64A688` and `SAVE10F3C409D2`. They agree in the first six characters, and by chance in the
tenth. So the trials are repeated while any character agrees. One that differs between any two trials on the same data
is random, and one that has agreed six times is fixed: the real run must write it too, in a word of the same length.

Each row's word is followed by itself, since `SAVE5` in one row and `SAVE50` in the next fix different characters. In a
large change that would take too many trials. There the words of one place and length are followed as one, and rows
count as repeats, unless they share random characters, as rows do that all name one batch. So are words whose length
varies, since one row's word may never show from which end its fixed characters count.

An id that begins with the time, such as a ULID, has characters that agree now and will not tomorrow. They are known by
spelling the present in the usual ways, and are never fixed.
"""

import functools
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from signoff.gate.changes.cells import UUID, Hole, Span
from signoff.gate.changes.clocks import Window

_COMPARISONS = 6
"""A token's last character may have only four values. It agrees this often once in 4,096 calls, and asks again."""
_FEW_ROWS = 250
MOST_COMPARISONS = 10
"""Four times as many words need one comparison more for the same odds. This is enough for `_FEW_ROWS`."""

Column = tuple[str, str]
"""A table and one of its columns."""
Place = tuple[Column, Span | None, int]
"""Where a word stands, and its length, or 0 if that varies."""
Runs = tuple[tuple[int, int], ...]
"""Ranges of positions in a word. Negative ones count from its end."""

_LONGEST_BYTES = 64  # of more, an approver sees only a hash
_DATED_TOKENS = r"\b(?:eyJ|gAAAAA).*"  # a JWT and a Fernet token, which hold the time in Base64
_UUID_EPOCH = 12_219_292_800  # seconds from 1582 to 1970
_BASE_36 = "0123456789abcdefghijklmnopqrstuvwxyz"
_CROCKFORD = "0123456789abcdefghjkmnpqrstvwxyz"


class Code(NamedTuple):
    """The `detail` of a random word's hole."""

    length: int
    even: bool
    """Whether every trial gave it that length."""
    fixed: Runs = ()

    def may_have_length(self, length: int) -> bool:
        return not self.even or abs(length - self.length) <= max(2, self.length // 4)

    def fixed_part(self, word: str | bytes) -> list[str | int]:
        """The fixed characters of a word. With its length, since `SAVE100AB64A688` begins with `SAVE10` too."""
        if not self.fixed:
            return []
        text = _as_text(word)
        return [*(text[start : stop or None] for start, stop in self.fixed), len(text) if self.even else 0]


class _Word(NamedTuple):
    """The `detail` of a word's hole until every row has been compared."""

    length: int
    number: int | None
    """Which of the words in its place it is. `None` if they are followed as one."""


@dataclass
class _Agreement:
    positions: list[int]
    comparisons: int = 0
    _counted: list[set[tuple[int, str, str]]] = field(default_factory=list)

    def is_new_draw(self, one: str, other: str) -> bool:
        """False if a pair that has been counted has three of the same random characters, in both trials."""
        draw = {(n, a, b) for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b}
        if is_new := all(len(draw & earlier) < min(3, len(draw)) for earlier in self._counted):
            self._counted.append(draw)
        return is_new


class FixedCharacters:
    """The positions in which one call's random words have agreed, in all its trials so far."""

    def __init__(self, confirmed: dict[Place, Runs]) -> None:
        """`confirmed` is what earlier calls of the tool found to be fixed, which needs no repeats again."""
        self._confirmed = confirmed
        self._agreements: dict[tuple[Place, int | None], _Agreement] = {}
        self._uneven: set[tuple[Column, Span | None]] = set()
        """Where a word has had two lengths in two trials."""
        self.start({})

    def start(self, counts: Mapping[str, Mapping[str, int]]) -> None:
        """Begin with a pair of trials, which changed this many rows."""
        self._large = {table for table, ops in counts.items() if sum(ops.values()) > _FEW_ROWS}
        self._words: Counter[tuple[Column, Span | None]] = Counter()
        self.in_doubt = False
        """Whether this pair has fixed a character that may have agreed by chance."""

    def compare(self, column: Column, span: Span | None, one: str | bytes, other: str | bytes, window: Window) -> Hole:
        """Note one word as two trials on the same data wrote it. Its hole must then go through `with_fixed`."""
        if len(one) != len(other):
            self._uneven.add((column, span))
        if (column, span) in self._uneven:
            word = _Word(0, None)
        elif column[0] in self._large:
            word = _Word(len(one), None)
        else:
            word = _Word(len(one), self._words[column, span])
            self._words[column, span] += 1
        if isinstance(one, str) or len(one) <= _LONGEST_BYTES:
            one, other = _as_text(one), _as_text(other)
            key, shortest = ((column, span, word.length), word.number), min(len(one), len(other))
            if (found := self._agreements.get(key)) is None:
                found = self._agreements[key] = _Agreement(_may_be_fixed(one, other, window))
            if found.positions:
                found.positions = [n for n in found.positions if -shortest <= n < shortest and one[n] == other[n]]
                if word.number is not None or (found.comparisons < _COMPARISONS and found.is_new_draw(one, other)):
                    found.comparisons += 1
        return Hole("word", span, word)

    def with_fixed(self, column: Column, hole: Hole) -> Hole:
        """The hole with its fixed characters, once every row has been compared."""
        if hole.kind != "word":
            return hole
        length, number = _Word(0, None) if (column, hole.span) in self._uneven else hole.detail
        found = self._agreements.get((place := (column, hole.span, length), number), _Agreement([]))
        if runs := _runs(n for n in found.positions if n >= 0 or not length):
            more = 0 if number is None else self._words[column, hole.span].bit_length() // 2
            if found.comparisons >= _COMPARISONS + more:
                self._confirmed[place] = runs
            self.in_doubt |= self._confirmed.get(place) != runs
        return hole._replace(detail=Code(length, bool(length), runs))


def _as_text(word: str | bytes) -> str:
    return word.hex() if isinstance(word, bytes) else word


def _runs(positions: Iterable[int]) -> Runs:
    neighbours = groupby(enumerate(positions), lambda pair: (pair[1] - pair[0], pair[1] < 0))
    runs = ([position for _, position in run] for _, run in neighbours)
    return tuple((run[0], run[-1] + 1) for run in runs)


def _may_be_fixed(one: str, other: str, window: Window) -> list[int]:
    """Where two words agree, counted from either end, outside any UUID and any id that is made from the time."""
    patterns = UUID, *map(_made_from, {*map(int, window)})
    spans = [found.span() for pattern in patterns if pattern.search(other) for found in pattern.finditer(one)]
    shortest = min(len(one), len(other))
    agreeing = (n for n in range(-shortest, shortest) if one[n] == other[n])
    return [n for n in agreeing if not any(start <= n % len(one) < stop for start, stop in spans)]


@functools.lru_cache(4)
def _made_from(now: int) -> re.Pattern[str]:
    """Matches an id that holds this second, by the leading digits that it shares with the minutes around it."""
    spellings = {
        spelling
        for second in (now, now + 1)
        for spelling in (
            rf"{second // 1000}\d{{3,12}}",  # Unix time
            rf"{second >> 8:x}[0-9a-f]{{2,18}}",  # MongoDB's ObjectId, PHP's uniqid
            rf"0?{second * 1000 >> 16:x}[0-9a-f]{{4}}",  # UUID version 7, without its dashes
            rf"[0-9a-f]{{8}}{(second + _UUID_EPOCH) * 10**7 >> 32 & 0xFFFF:04x}1[0-9a-f]{{19}}",  # and version 1
            rf"0{_digits(second * 1000 >> 20, _CROCKFORD)}\w{{20}}",  # ULID
            rf"{_digits(second * 1000 // 36**3, _BASE_36)}\w{{3,11}}",  # cuid
            *(time.strftime(r"(?:20)?%y%m%d%H\d{2,10}", zone(second)) for zone in (time.gmtime, time.localtime)),
        )
    }
    return re.compile(f"{_DATED_TOKENS}|(?i:{'|'.join(sorted(spellings))})")


def _digits(number: int, alphabet: str) -> str:
    rest, last = divmod(number, len(alphabet))
    return (_digits(rest, alphabet) if rest else "") + alphabet[last]
