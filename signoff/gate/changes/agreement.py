"""The positions in which one row's random word has been the same in both trials of each pair.

An id that begins with the time, such as a ULID, has characters that agree now and will not tomorrow. They are known by
spelling the present in the usual ways, and never count as agreeing.

Digits that directly follow the seconds may be their fraction, or data such as a percentage. No one pair can tell, since
PostgreSQL's `now()` is the same in both its trials. So these digits must also agree from one pair to the next.
"""

import functools
import re
import time
from operator import eq
from typing import NamedTuple, Self

from signoff.gate.changes.cells import UUID
from signoff.gate.changes.clocks import Window

Runs = tuple[tuple[int, int], ...]
"""Ranges of positions in a word. Negative ones count from its end."""
Fractions = tuple[str, ...]
"""The digits that directly follow each time in a word."""

_BINARY_DIGITS = bytes.maketrans(b"\0\1", b"01")
_LONGEST_BYTES = 64  # of more, an approver sees only a hash
_DATED_TOKENS = r"\b(?:eyJ|gAAAAA).*"  # a JWT and a Fernet token, which hold the time in Base64
_UUID_EPOCH = 12_219_292_800  # seconds from 1582 to 1970
_BASE_36 = "0123456789abcdefghijklmnopqrstuvwxyz"
_CROCKFORD = "0123456789abcdefghjkmnpqrstvwxyz"


class Agreement(NamedTuple):
    front: int
    """The positions as bits. The lowest is the word's first character."""
    back: int
    """The same, where the lowest is its last character."""
    shortest: int
    """The word's least length as text. Both lengths are 0 once one pair of trials has given it two."""
    longest: int

    @classmethod
    def first(cls, one: str | bytes, other: str | bytes, window: Window) -> Self:
        length = length_of(one, other)
        if isinstance(one, bytes) and len(one) > _LONGEST_BYTES:
            return cls(0, 0, length, length)
        one, other = as_text(one), as_text(other)
        for pattern in (UUID, *map(_made_from, {*map(int, window)})):
            if pattern.search(other):
                one = pattern.sub(lambda found: "\0" * len(found[0]), one)
        return cls(*_agreeing(one, other), length, length)

    def then(self, one: str | bytes, other: str | bytes, fractions: Fractions, window: Window) -> "Agreement":
        """What is left after another pair of trials. `fractions` are those that the first pair gave the word."""
        text = _without_ticks(as_text(one), fractions, window) if fractions else as_text(one)
        front, back = _agreeing(text, as_text(other)) if self.front or self.back else (0, 0)
        return self.shared_with(Agreement(front, back, length := length_of(one, other), length))

    def shared_with(self, other: "Agreement") -> "Agreement":
        shortest = min(self.shortest, other.shortest)
        longest = shortest and max(self.longest, other.longest)
        return Agreement(self.front & other.front, self.back & other.back, shortest, longest)

    def seen_at(self, shortest: int, longest: int) -> "Agreement":
        """What this word of varying length would have shown, had both trials of each pair given it the same length."""
        front, back = (
            own | _mirrored(others, shortest) & _mirrored(others, longest)
            for own, others in ((self.front, self.back), (self.back, self.front))
        )
        return Agreement(front, back, shortest, longest)

    def runs(self, *, from_the_end: bool) -> Runs:
        front, back = f"{self.front:b}"[::-1], f"{self.back:b}" if from_the_end else ""
        last = ((run.start() - len(back), run.end() - len(back)) for run in re.finditer("1+", back))
        return (*last, *(run.span() for run in re.finditer("1+", front)))


def length_of(one: str | bytes, other: str | bytes) -> int:
    """A word's length as text, or 0 if it has two."""
    return len(as_text(one)) if len(one) == len(other) else 0


def as_text(word: str | bytes) -> str:
    return word.hex() if isinstance(word, bytes) else word


def fractions_in(word: str | bytes, window: Window) -> Fractions:
    return tuple(_with_fraction(*map(int, window)).findall(as_text(word)))


def _without_ticks(text: str, earlier: Fractions, window: Window) -> str:
    """The word, blanked where its fractions differ from the earlier ones."""
    characters = [*text]
    for found, digits in zip(_with_fraction(*map(int, window)).finditer(text), earlier, strict=False):
        for position, digit in zip(range(*found.span(1)), digits, strict=False):
            if text[position] != digit:
                characters[position] = "\0"
    return "".join(characters)


def _agreeing(one: str, other: str) -> tuple[int, int]:
    front = _flags(one, other)
    if len(one) == len(other):
        return int(b"0" + front[::-1], 2), int(b"0" + front, 2)
    # The zeros of a leading `SAVE100` also agree with each other as counted from the end, but only at these lengths.
    back, longest = _flags(one[::-1], other[::-1]), max(len(one), len(other))
    front, back = front[: longest - _leading(back)], back[: longest - _leading(front)]
    return int(b"0" + front[::-1], 2), int(b"0" + back[::-1], 2)


def _mirrored(bits: int, length: int) -> int:
    return int(f"{bits:0{length}b}"[::-1], 2)


def _flags(one: str, other: str) -> bytes:
    return bytes(map(eq, one, other)).translate(_BINARY_DIGITS)


def _leading(flags: bytes) -> int:
    return len(flags) - len(flags.lstrip(b"1"))


@functools.lru_cache(4)
def _made_from(now: int) -> re.Pattern[str]:
    """Matches an id that holds this second, by the leading digits that it shares with the minutes around it."""
    spellings = {
        spelling
        for second in (now, now + 1)
        for spelling in (
            *_in_decimal(second),
            rf"{second >> 8:x}[0-9a-f]{{2,18}}",  # MongoDB's ObjectId, PHP's uniqid
            rf"0?{second * 1000 >> 16:x}[0-9a-f]{{4}}",  # UUID version 7, without its dashes
            rf"[0-9a-f]{{8}}{(second + _UUID_EPOCH) * 10**7 >> 32 & 0xFFFF:04x}1[0-9a-f]{{19}}",  # and version 1
            rf"0{_digits(second * 1000 >> 20, _CROCKFORD)}\w{{20}}",  # ULID
            rf"{_digits(second * 1000 // 36**3, _BASE_36)}\w{{3,11}}",  # cuid
        )
    }
    return re.compile(f"{_DATED_TOKENS}|(?i:{'|'.join(sorted(spellings))})")


@functools.lru_cache(4)
def _with_fraction(*seconds: int) -> re.Pattern[str]:
    spellings = {spelling for now in seconds for second in (now, now + 1) for spelling in _in_decimal(second)}
    return re.compile(rf"(?:{'|'.join(sorted(spellings))})(\d{{1,9}})")


def _in_decimal(second: int) -> list[str]:
    """Patterns for Unix time, and for a date with its time, as far as the seconds."""
    dates = (time.strftime(r"(?:20)?%y%m%d%H\d{2,4}+", zone(second)) for zone in (time.gmtime, time.localtime))
    return [rf"{second // 1000}\d{{3}}", *dates]


def _digits(number: int, alphabet: str) -> str:
    rest, last = divmod(number, len(alphabet))
    return (_digits(rest, alphabet) if rest else "") + alphabet[last]
