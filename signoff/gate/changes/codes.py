"""Finding the characters of a random word that are not random, such as the `SAVE10` of `SAVE10AB64A688`.

Two trials give `SAVE10AB64A688` and `SAVE10F3C409D2`. They agree in the first six characters, and by chance in the
tenth. So the trials are repeated while any character agrees. One that differs between any two trials on the same data
is random, and one that has agreed often enough is fixed: the real run must write it too, in a word of the same length.

Each row's word is followed by itself, however many rows there are. No other row can speak for it: among 100,000 tokens,
the one that begins with a fixed `5` looks just like the thousands whose first character has agreed by chance.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

from signoff.gate.changes.agreement import Agreement, Runs, as_text, fractions_in, length_of
from signoff.gate.changes.cells import Span, cut
from signoff.gate.changes.changeset import Op
from signoff.gate.changes.clocks import Window
from signoff.gate.changes.pairing import Pair
from signoff.gate.changes.patterns import Shape
from signoff.gate.changes.scratch import Scratch
from signoff.gate.changes.shuffles import ByLength, Shuffle
from signoff.gate.sandbox.interface import Values

_COMPARISONS = 6
"""A token's last character may have only four values. It agrees this often once in 4,096 calls, and asks again."""
MOST_COMPARISONS = 16
"""Four times as many words need one comparison more for the same odds. This is enough for a million."""
_FEW_WORDS = 250
_CHUNK_ROWS = 250
_MOST_KINDS = 1_000

Column = tuple[str, str]
"""A table and one of its columns."""
Place = tuple[Column, Span | None, int]
"""Where a word stands, and its length, or 0 if that varies."""
Spot = tuple[int, Span | None]
"""A word's slot and span."""
Pairs = Mapping[tuple[str, Op], Pair]
_Key = tuple[int, int, int]
"""A hash of a row's exact cells, which of its chunk's rows with that hash it is, and the number of a spot."""
_Word = tuple[_Key, int, Spot, Any, Any]
"""With the number of its row, and its cell in each trial."""
_Chunk = dict[_Key, tuple[Any, ...]]
"""For each word: the number of its row, the first pair of trials that had it, its fractions then, and `Agreement`."""


class Code(NamedTuple):
    """The `detail` of a random word's hole."""

    length: int
    even: bool
    """Whether every trial gave it that length."""
    fixed: Runs = ()
    by_length: ByLength = ()
    """For words of several lengths that come in a random order."""

    @property
    def fixes_any(self) -> bool:
        return bool(self.fixed or self.by_length)

    def may_have_length(self, length: int) -> bool:
        return not self.even or abs(length - self.length) <= max(2, self.length // 4)

    def fixed_part(self, word: str | bytes) -> list[str | int]:
        """The fixed characters of a word. With its length, since `SAVE100AB64A688` begins with `SAVE10` too."""
        if not self.fixes_any:
            return []
        text = as_text(word)
        parts = [text[start : stop or None] for start, stop in self.fixed]
        parts += (text[position] for position in dict(self.by_length).get(len(text), ()))
        return [*parts, len(text) if self.even or self.by_length else 0]


class Layout(NamedTuple):
    """Where a group's holes are."""

    shapes: Sequence[Shape]
    numbers: Sequence[int]
    """The number of each row's shape."""


class FixedCharacters:
    """The positions in which one call's random words have agreed, in all its trials so far."""

    def __init__(self, confirmed: dict[Place, Code]) -> None:
        """`confirmed` is what earlier calls of the tool found to be fixed, which needs no repeats again."""
        self._confirmed = confirmed
        self._groups: dict[tuple[str, Op], _Words] = {}
        self._pairs = 0
        self.in_doubt = False
        """Whether this pair has fixed a character that may have agreed by chance."""

    @cached_property
    def _scratch(self) -> Scratch:
        scratch = Scratch()  # its own, since that of the trials lasts for one pair
        weakref.finalize(self, scratch.close)
        return scratch

    @property
    def is_far_from_done(self) -> bool:
        """Whether so many words are in doubt that a preview of this pair of trials would be wasted."""
        return self.in_doubt and sum(words.counts.total() for words in self._groups.values()) > _FEW_WORDS

    @property
    def may_follow_the_clock(self) -> bool:
        """Whether a digit in doubt may be a fraction of a second, which only a later pair of trials can show."""
        return self.in_doubt and any(words.has_fractions for words in self._groups.values())

    def strays(self) -> Iterator[Column]:
        """The columns in which each trial gave the same fixed characters to other rows."""
        return chain.from_iterable(words.strays() for words in self._groups.values() if not self.in_doubt)

    def start(self) -> None:
        """Begin with another pair of trials."""
        self._pairs += 1

    def compare(self, pairs: Pairs, layouts: Mapping[tuple[str, Op], Layout], window: Window) -> None:
        """Note each word as this pair of trials wrote it."""
        earlier, self._groups = self._groups, {}
        for name, layout in layouts.items():
            if any(hole.kind == "word" for shape in layout.shapes for _, holes in shape for hole in holes):
                words = earlier.get(name)
                if words is None or words.columns != pairs[name].first.columns:
                    words = _Words(name[0], pairs[name].first.columns, self._scratch)
                words.layout, self._groups[name] = layout, words
                words.compare(pairs[name], self._pairs, window, only_doubts=False)
        self._weigh()

    def compare_again(self, pairs: Pairs, window: Window) -> None:
        """Compare the words that are in doubt where the last pair had them, which spares marking this one."""
        self.in_doubt = False
        if all(name in pairs and words.fits(pairs[name]) for name, words in self._groups.items()):
            for name, words in self._groups.items():
                words.compare(pairs[name], self._pairs, window, only_doubts=True)
            self._weigh()

    def codes(self, name: tuple[str, Op]) -> Iterator[tuple[int, Spot, Code]]:
        """Each word of a group, row by row, with the number of its row."""
        words = self._groups.get(name)
        return ((number, spot, code) for number, spot, code, _ in (words.codes() if words else ()))

    def _weigh(self) -> None:
        self.in_doubt = self._pairs < MOST_COMPARISONS and not all(map(self._is_settled, self._groups.values()))

    def _is_settled(self, words: "_Words") -> bool:
        fewest: defaultdict[Spot, dict[Code, int]] = defaultdict(dict)
        for _, spot, code, since in words.codes():
            comparisons, kinds = self._pairs - since + 1, fewest[spot]
            if code not in kinds or comparisons < kinds[code]:
                kinds[code] = comparisons
                if code.fixes_any and comparisons < _COMPARISONS and not self._is_confirmed(words, spot, code):
                    return False
        for spot, kinds in fewest.items():
            # What all words have in common is no likelier by chance than it would be for one.
            needed = _COMPARISONS + (words.counts[spot].bit_length() // 2 if len(kinds) > 1 else 0)
            lengths = Counter(code.length for code in kinds)
            for code in (code for code in kinds if code.fixes_any):
                if kinds[code] >= needed:
                    self._confirmed[words.place(spot, code)] = code
                elif lengths[code.length] > 1 or not self._is_confirmed(words, spot, code):
                    return False
        return True

    def _is_confirmed(self, words: "_Words", spot: Spot, code: Code) -> bool:
        return self._confirmed.get(words.place(spot, code)) == code


class _Words:
    """The random words of one group's rows. They are kept in a file, in chunks of rows."""

    def __init__(self, table: str, columns: list[str], scratch: Scratch) -> None:
        self._table, self.columns, self._scratch = table, columns, scratch
        self.layout = Layout((), ())
        self.counts: Counter[Spot] = Counter()
        self.has_fractions = False
        self._spots: dict[Spot, int] = {}
        self._chunks: list[int] = []
        self._uneven: defaultdict[Spot, set[Agreement]] = defaultdict(set)
        """The kinds of word to which one pair of trials has given two lengths."""
        self._shuffles: defaultdict[Spot, Shuffle] = defaultdict(Shuffle)

    def place(self, spot: Spot, code: Code) -> Place:
        return (self._table, self.columns[spot[0]]), spot[1], code.length

    def strays(self) -> Iterator[Column]:
        return ((self._table, self.columns[slot]) for (slot, _), shuffle in self._shuffles.items() if shuffle.strays)

    def fits(self, pair: Pair) -> bool:
        return pair.first.columns == self.columns and pair.first.count == len(self.layout.numbers)

    def compare(self, pair: Pair, pairs: int, window: Window, *, only_doubts: bool) -> None:
        earlier, may_vary = map(self._scratch.read, self._chunks), {*self._uneven}
        self._chunks, self._uneven, self.counts = [], defaultdict(set), Counter()
        for words in self._by_chunk(pair):
            known: _Chunk = next(earlier, {})
            chunk: _Chunk = {}
            for key, number, spot, one, other in words:
                entry = known.get(key)
                since, fractions, found = (entry[1], entry[2], Agreement(*entry[3:])) if entry else (pairs, (), None)
                may_be_shuffled = self._shuffles[spot].fixes_any if only_doubts else pair.first.count > 1
                is_wholly_random = found is not None and not (found.front or found.back)
                if may_be_shuffled or not (only_doubts and is_wholly_random):
                    if not (both := _cut(one, other, spot[1])):
                        continue
                    if may_be_shuffled:
                        self._shuffles[spot].add(key[0], *both)
                    # A length that changes only from one pair to the next comes from data that has changed.
                    if found and (spot in may_vary or length_of(*both) in (0, found.shortest)):
                        found = found.then(*both, fractions, window)
                    else:
                        since, fractions, found = pairs, fractions_in(both[0], window), Agreement.first(*both, window)
                        self.has_fractions |= bool(fractions)
                if found:
                    chunk[key] = (number, since, fractions, *found)
                    self.counts[spot] += 1
                    if not found.shortest and len(self._uneven[spot]) < _MOST_KINDS:
                        self._uneven[spot].add(found)
            self._chunks.append(self._scratch.write(chunk))
        for shuffle in self._shuffles.values():
            shuffle.end_pair()

    def codes(self) -> Iterator[tuple[int, Spot, Code, int]]:
        """Each word's row, spot and code, and the first pair of trials that had it."""
        spots = [*self._spots]
        shared = self._shared({n for n, spot in enumerate(spots) if self._shuffles[spot].mixes_all_rows})
        code_of = lru_cache(_MOST_KINDS)(lambda n, *found: self._code(spots[n], shared.get(n) or Agreement(*found)))
        for chunk in map(self._scratch.read, self._chunks):
            for (_, _, n), (number, since, _, *found) in chunk.items():
                yield number, spots[n], code_of(n, *found), since

    def _shared(self, spots: set[int]) -> dict[int, Agreement]:
        """What all the words in each of these spots agree in."""
        shared: dict[int, Agreement] = {}
        for chunk in map(self._scratch.read, self._chunks if spots else ()):
            for (_, _, n), entry in chunk.items():
                if n in spots:
                    found = Agreement(*entry[3:])
                    shared[n] = shared.get(n, found).shared_with(found)
        return shared

    def _code(self, spot: Spot, found: Agreement) -> Code:
        """A word may never show that its length varies, nor from which end to count. Others of its kind do."""
        if found.shortest:
            kinds = self._uneven.get(spot, ())
            found = min((kind for kind in kinds if kind.seen_at(found.shortest, found.longest) == found), default=found)
        shuffle = self._shuffles[spot]
        found = found._replace(front=found.front | shuffle.front, back=found.back | shuffle.back)
        even = found.shortest == found.longest > 0
        return Code(found.shortest if even else 0, even, found.runs(from_the_end=not even), shuffle.by_length)

    def _by_chunk(self, pair: Pair) -> Iterator[Iterator[_Word]]:
        shapes, numbers = self.layout
        loose = {slot for shape in shapes for slot, _ in shape}
        exact = [slot for slot in range(len(self.columns)) if slot not in loose]
        spots = [[(slot, h.span) for slot, holes in shape for h in holes if h.kind == "word"] for shape in shapes]
        numbered = [[(self._spots.setdefault(spot, len(self._spots)), spot) for spot in each] for each in spots]

        def words_in(rows: Iterator[tuple[int, Values, Values]]) -> Iterator[_Word]:
            twins: dict[int, int] = {}
            for number, one, other in rows:
                name = hash(repr([one[slot] for slot in exact]))
                twins[name] = twin = twins.get(name, 0) + 1
                for n, spot in numbered[numbers[number]]:
                    yield (name, twin, n), number, spot, one[spot[0]], other[spot[0]]

        rows = chain.from_iterable(zip(*batch, strict=True) for batch in pair.batches())
        for _ in range(0, len(numbers), _CHUNK_ROWS):
            yield words_in(islice(rows, _CHUNK_ROWS))


def _cut(one: Any, other: Any, span: Span | None) -> tuple[str | bytes, str | bytes] | None:
    """The word in this span of a cell, as each trial wrote it."""
    first, second = cut(one, [span]), cut(other, [span])
    if first and second and isinstance(first[1][0], str | bytes) and type(first[1][0]) is type(second[1][0]):
        return first[1][0], second[1][0]
    return None
