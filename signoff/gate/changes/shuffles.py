"""The fixed characters of words that come in a random order, such as a `set` of `SAVE10` and `SAVE25` codes.

If nothing else tells their rows apart, a `SAVE10` of one trial is compared with a `SAVE25` of the other, and the offer
looks random. But both trials have just as many of each digit in that position, which random characters do not keep up.
Among `SAVE5` and `SAVE50` codes, the `0` shows only in the words of one length, so each length is also counted alone.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from operator import add, itemgetter

from signoff.gate.changes.agreement import as_text
from signoff.gate.changes.cells import UUID

ByLength = tuple[tuple[int, tuple[int, ...]], ...]
"""Each length, with the positions that are fixed in the words of that length."""

_WORDS_AT_ONCE = 250
_LONGEST = 256
_ANY_LENGTH = 0

_Place = tuple[int, int]
"""A length of word, and a position in it. A negative one counts from the end."""


class Shuffle:
    """The words in one place of a group's rows."""

    def __init__(self) -> None:
        self.front = self.back = 0
        """As in `Agreement`: where characters have changed rows, and both trials of every pair have had the same."""
        self.by_length: ByLength = ()
        """The same, if there are several lengths and every trial has had just as many words of each."""
        self.strays = False
        """Whether such characters have changed between rows that other cells tell apart."""
        self._words: list[tuple[str, str, str]] = []
        self._names: set[str] = set()
        self._moved: set[int] = set()
        self._random: set[_Place] = set()
        self._strayed: set[_Place] = set()
        self._balance = Counter[_Place](), Counter[_Place]()
        """The hashes of this pair's first trial less its second's: of the characters, and of each with its row."""
        self._lengths = Counter[int](), Counter[int]()
        self._mixes: set[frozenset[tuple[int, int]]] = set()
        """How many words of each length the trials have had."""

    @property
    def fixes_any(self) -> bool:
        return bool(self.front or self.back or self.by_length)

    @property
    def mixes_all_rows(self) -> bool:
        """Whether any word may land in any row, so that what one row's words had in common is chance."""
        return len(self._names) == 1 and self.fixes_any

    def add(self, name: int, one: str | bytes, other: str | bytes) -> None:
        """Note one row's word, as each trial of this pair wrote it. `name` is a hash of the row's exact cells."""
        if isinstance(one, bytes) or not UUID.fullmatch(one):
            self._words.append((str(name), as_text(one[:_LONGEST])[:_LONGEST], as_text(other[:_LONGEST])[:_LONGEST]))
        if len(self._words) == _WORDS_AT_ONCE:
            self._count()

    def end_pair(self) -> None:
        self._count()
        for places, balance in zip((self._random, self._strayed), self._balance, strict=True):
            places.update(place for place, rest in balance.items() if rest)
            balance.clear()
        self._mixes.update(frozenset(lengths.items()) for lengths in self._lengths)
        lengths = sorted(self._lengths[0]) if len(self._mixes) == 1 < len(self._lengths[0]) else ()
        self._lengths = Counter(), Counter()
        anywhere = self._fixed(_ANY_LENGTH)
        self.front, self.back = sum(1 << n for n in anywhere if n >= 0), sum(1 << ~n for n in anywhere if n < 0)
        self.by_length = tuple((length, fixed) for length in lengths if (fixed := self._fixed(length)))
        kinds = (_ANY_LENGTH, anywhere), *self.by_length
        self.strays = any((length, n) in self._strayed for length, fixed in kinds for n in fixed)

    def _fixed(self, length: int) -> tuple[int, ...]:
        positions = (n for n in sorted(self._moved) if 0 <= n < length or length == _ANY_LENGTH)
        return tuple(n for n in positions if (length, n) not in self._random)

    def _count(self) -> None:
        if not self._words:
            return
        (names, *trials), self._words = zip(*self._words, strict=True), []
        if len(self._names) < 2:
            self._names.update(names)
        self._moved.update(_differing(*trials))
        self._moved.update(~n for n in _differing(*([w[::-1] for w in each if len(w) < _LONGEST] for each in trials)))
        for words, lengths, sign in zip(trials, self._lengths, (1, -1), strict=True):
            lengths.update(map(len, words))
            for length, alike in groupby(sorted(zip(map(len, words), names, words, strict=True)), itemgetter(0)):
                _, their_names, their_words = zip(*alike, strict=True)
                self._weigh(length, their_names, their_words, sign)

    def _weigh(self, length: int, names: Sequence[str], words: Sequence[str], sign: int) -> None:
        for n, characters in enumerate(zip(*words, strict=True)):
            places = {(length, n), (_ANY_LENGTH, n)}
            if length < _LONGEST:  # or its end has been cut off
                places.add((_ANY_LENGTH, n - length))
            if places := places - self._random:
                for balance, texts in zip(self._balance, (characters, map(add, names, characters)), strict=True):
                    balance.update(dict.fromkeys(places, sign * sum(map(hash, texts))))


def _differing(ones: Sequence[str], others: Sequence[str]) -> Iterator[int]:
    """The positions in which any word differs from its partner."""
    columns = zip_longest(zip_longest(*ones), zip_longest(*others))
    return (position for position, (one, other) in enumerate(columns) if one != other)
