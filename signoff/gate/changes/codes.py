"""Finding the characters of a random word that are not random, such as the `SAVE10` of `SAVE10AB64A688`.

Two trials give `SAVE10AB64A688` and `SAVE10F3C409D2`. They agree in the first six characters, and by chance in the
tenth. So the trials are repeated while any character agrees. One that differs between any two trials on the same data
is random, and one that has agreed six times is fixed: the real run must write it too, in a word of the same length.
The rows of one call count as repeats as well, if their words have the same place and length.

An id that begins with the time, such as a ULID, has characters that agree now and will not tomorrow. They are known by
spelling the present in the usual ways, and are never fixed.
"""

import functools
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from signoff.gate.changes.cells import UUID, Hole
from signoff.gate.changes.clocks import Window

COMPARISONS = 6
"""A token's last character may have only four values. It agrees this often once in 4,096 calls, and asks again."""

Column = tuple[str, str]
"""A table and one of its columns."""
Place = tuple[Column, Hole]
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


UNEVEN = Code(0, even=False)


@dataclass
class _Agreement:
    positions: list[int]
    comparisons: int = 0


class FixedCharacters:
    """The positions in which one call's random words have agreed, in all its trials so far."""

    def __init__(self, confirmed: dict[Place, Runs]) -> None:
        """`confirmed` is what earlier calls of the tool found to be fixed, which needs no repeats again."""
        self._confirmed = confirmed
        self._agreements: dict[Place, _Agreement] = {}
        self.in_doubt = False
        """Whether the last marking fixed a character that may have agreed by chance."""

    def compare(self, column: Column, hole: Hole, one: str | bytes, other: str | bytes, window: Window) -> None:
        """Note one word as two trials on the same data wrote it."""
        if isinstance(one, bytes) and len(one) > _LONGEST_BYTES:
            return
        one, other = _as_text(one), _as_text(other)
        place, shortest = self._place(column, hole), min(len(one), len(other))
        if (found := self._agreements.get(place)) is None:
            positions = [*_may_be_fixed(one, other, window)]
            from_the_end = [] if hole.detail.even else [n - len(one) for n in positions]
            found = self._agreements[place] = _Agreement(from_the_end + positions)
        if found.positions:
            found.positions = [n for n in found.positions if -shortest <= n < shortest and one[n] == other[n]]
            found.comparisons += 1

    def with_fixed(self, column: Column, hole: Hole) -> Hole:
        """The hole with its fixed characters, once every row has been compared."""
        if hole.kind != "word" or (found := self._agreements.get(place := self._place(column, hole))) is None:
            return hole
        if runs := _runs(found.positions):
            if found.comparisons >= COMPARISONS:
                self._confirmed[place] = runs
            self.in_doubt |= self._confirmed.get(place) != runs
        return hole._replace(detail=Code(hole.detail.length, place[1].detail.even, runs))

    def _place(self, column: Column, hole: Hole) -> Place:
        """Once a word has had two lengths in two trials, all its lengths are compared as one."""
        uneven = column, hole._replace(detail=UNEVEN)
        return uneven if uneven in self._agreements else (column, hole)


def _as_text(word: str | bytes) -> str:
    return word.hex() if isinstance(word, bytes) else word


def _runs(positions: Iterable[int]) -> Runs:
    neighbours = groupby(enumerate(positions), lambda pair: (pair[1] - pair[0], pair[1] < 0))
    runs = ([position for _, position in run] for _, run in neighbours)
    return tuple((run[0], run[-1] + 1) for run in runs)


def _may_be_fixed(one: str, other: str, window: Window) -> Iterator[int]:
    """The positions of `one` that lie outside any UUID, and outside any id that is made from the time."""
    patterns = UUID, *map(_made_from, {*map(int, window)})
    spans = [found.span() for pattern in patterns if pattern.search(other) for found in pattern.finditer(one)]
    return (n for n in range(len(one)) if not any(start <= n < stop for start, stop in spans))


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
