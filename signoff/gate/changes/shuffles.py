"""The fixed characters of words that come in a random order, such as a `set` of `SAVE10` and `SAVE25` codes.

If nothing else tells their rows apart, a `SAVE10` of one trial is compared with a `SAVE25` of the other, and the offer
looks random. But both trials have just as many of each digit in that position, which random characters do not keep up.
Among `SAVE5` and `SAVE50` codes, the `0` shows only in the words of one length, so each length is also counted alone.
"""

from collections import Counter, defaultdict
from itertools import groupby, zip_longest

from signoff.gate.changes.agreement import as_text
from signoff.gate.changes.cells import UUID

ByLength = tuple[tuple[int, tuple[int, ...]], ...]
"""Each length, with the positions that are fixed in the words of that length."""

_WORDS_AT_ONCE = 250
_LONGEST = 64
_ANY_LENGTH = 0


class Shuffle:
    """The words in one place of a group's rows."""

    def __init__(self) -> None:
        self.positions = 0
        """As bits: where characters have changed rows, and both trials of every pair have had the same ones."""
        self.by_length: ByLength = ()
        """The same, if there are several lengths and every trial has had just as many words of each."""
        self._words: list[tuple[str, str]] = []
        self._moved: set[int] = set()
        self._random: set[tuple[int, int]] = set()
        self._surplus: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        """By length and position: how much more often this pair's first trial has had each character."""
        self._lengths = Counter[int](), Counter[int]()
        self._mixes: set[frozenset[tuple[int, int]]] = set()
        """How many words of each length the trials have had."""

    @property
    def fixes_any(self) -> bool:
        return bool(self.positions or self.by_length)

    def add(self, one: str | bytes, other: str | bytes) -> None:
        """Note one row's word, as each trial of this pair wrote it."""
        if isinstance(one, bytes) or not UUID.fullmatch(one):
            self._words.append((as_text(one[:_LONGEST]), as_text(other[:_LONGEST])))
        if len(self._words) == _WORDS_AT_ONCE:
            self._count()

    def end_pair(self) -> None:
        self._count()
        for (_, position), surplus in [*self._surplus.items()]:
            self._surplus[_ANY_LENGTH, position].update(surplus)
        self._random.update(place for place, surplus in self._surplus.items() if any(surplus.values()))
        self._mixes.update(frozenset(lengths.items()) for lengths in self._lengths)
        self.positions = sum(1 << position for position in self._fixed(_ANY_LENGTH))
        lengths = sorted(self._lengths[0]) if len(self._mixes) == 1 < len(self._lengths[0]) else ()
        self.by_length = tuple((length, fixed) for length in lengths if (fixed := self._fixed(length)))
        self._surplus.clear()
        self._lengths = Counter(), Counter()

    def _fixed(self, length: int) -> tuple[int, ...]:
        return tuple(n for n in sorted(self._moved) if (length, n) not in self._random and (n < length or not length))

    def _count(self) -> None:
        trials, self._words = [*zip(*self._words, strict=True)], []
        columns = zip_longest(*(zip_longest(*words) for words in trials))
        self._moved.update(position for position, (ones, others) in enumerate(columns) if ones != others)
        for words, lengths, sign in zip(trials, self._lengths, (1, -1), strict=False):
            lengths.update(map(len, words))
            for length, alike in groupby(sorted(words, key=len), len):
                for position, characters in enumerate(zip(*alike, strict=True)):
                    self._surplus[length, position].update({c: sign * n for c, n in Counter(characters).items()})
