"""Matching a file's headings to a table's columns, and reading the rows under them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from signoff.crm.files.cells import parse_text, parser, typed_parser
from signoff.crm.files.dates import DateOrder, YearMissing
from signoff.crm.files.formats import plain_name
from signoff.crm.files.layout import EXTRA, BadRow, Layout, Record
from signoff.crm.managers.shape import Shape
from signoff.errors import InvalidInputError

HEADER_WITHIN = 30
"""How many rows may come before the header."""


class Columns:
    """How the headings of a file map to the columns of a table."""

    def __init__(
        self, shape: Shape, renamed: Mapping[str, str | None], order: DateOrder | None, *, rest_to_extra: bool
    ) -> None:
        self.shape = shape
        self.order = order
        self._rest_to_extra = rest_to_extra
        self._has_extra = EXTRA in shape.names
        if rest_to_extra and not self._has_extra:
            raise InvalidInputError(f"{shape.table.name} has no extra to keep other columns in.", hint=self._choices())
        for name in filter(None, renamed.values()):
            if name not in shape.names and not (self._has_extra and _extra_key(name)):
                raise InvalidInputError(f"{shape.table.name} has no column {name!r}.", hint=self._choices())
        self._renamed = {_spelling(heading): heading for heading in renamed}
        self._targets: dict[str, str | None] = {plain_name(name): name for name in shape.names}
        self._targets |= {_spelling(heading): name or None for heading, name in renamed.items()}
        self._unseen = {spelling for spelling in self._renamed if self._targets[spelling]}

    def score(self, cells: Iterable[str]) -> int:
        """How many of the cells are known headings."""
        return sum(_spelling(cell) in self._targets for cell in cells if cell)

    def layout(self, headings: Sequence[str], number: int) -> Layout:
        """Where the cells under these headings go. The headings are on row `number`."""
        spellings = [_spelling(heading) for heading in headings]
        self._unseen.difference_update(spellings)
        rest = [at for at, spelling in enumerate(spellings) if spelling and spelling not in self._targets]
        if rest and not self._rest_to_extra:
            keep = ", or --rest-to-extra to keep all such columns in extra" if self._has_extra else ""
            raise BadRow(
                number,
                f"{self.shape.table.name} has no column {headings[rest[0]][:60]!r}. {self._choices()} "
                f"Pass --column HEADING=NAME to rename it, or --column HEADING= to skip it{keep}.",
            )
        sources: dict[str, list[int]] = {}
        for at, spelling in enumerate(spellings):
            if spelling and (target := self._targets.get(spelling)):
                sources.setdefault(target, []).append(at)
        layout = Layout()
        for target, positions in sources.items():
            if len(positions) > 1:
                self._check_join(target, [spellings[at] for at in positions], number)
                positions.sort(key=lambda at: list(self._renamed).index(spellings[at]))
                if self._rest_to_extra:
                    rest += positions  # the joined text does not show where each part ended
            if key := _extra_key(target):
                layout.kept[key] = positions
            elif len(positions) > 1:
                layout.joined[target] = positions
            else:
                layout.single[target] = positions[0]
        for at in sorted(rest):
            layout.keep(headings[at], at)
        return layout

    def refuse_unseen(self) -> None:
        """Refuse a renamed heading that the file lacks, if its misspelt column would otherwise go to `extra`."""
        if self._rest_to_extra and self._unseen:
            heading = self._renamed[min(self._unseen)]
            raise InvalidInputError(f"It has no heading {heading!r}.", hint="Correct or remove that --column.")

    def no_header(self) -> InvalidInputError:
        return InvalidInputError(
            f"None of the first {HEADER_WITHIN} rows names a column of {self.shape.table.name}.",
            hint=f"{self._choices()} Add a header row, or rename the headings with --column HEADING=NAME.",
        )

    def records(self, headings: Sequence[str], number: int, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Record]:
        """A record for each numbered row under the header, which is row `number`."""
        layout = self.layout(headings, number)
        self.refuse_unseen()
        parsers = [(at, name, parser(self.shape, name, self.order)) for name, at in layout.single.items()]
        joined = [at for positions in layout.joined.values() for at in positions]
        texts = sorted({*joined, *(at for positions in layout.kept.values() for at in positions)})
        if not (parsers or texts):
            raise self.no_header()
        unheaded = [at for at, heading in enumerate(headings) if not heading.strip()]
        # Some programs leave off trailing blanks, so a row may end after the last cell that goes to a column.
        # A lone cell is more likely a footer, such as "Total: 2".
        width, needed = len(headings), max([*layout.single.values(), *joined, int(any(texts))]) + 1
        for number, cells in rows:
            if not "".join(cells).strip():
                continue
            # The header repeats on each page of a report, and with its byte order mark in concatenated files.
            if cells == headings or (
                cells[0][:1] == "\ufeff" and [*map(plain_name, cells)] == [*map(plain_name, headings)]
            ):
                continue
            if len(cells) < needed:
                raise BadRow(number, f"It has {len(cells)} of the header's {width} cells. Complete or remove it.")
            if unheaded or len(cells) > width:
                for at in (*unheaded, *range(width, len(cells))):
                    if at < len(cells) and cells[at].strip():
                        fault = f"Cell {at + 1}, {cells[at][:60]!r}, has no heading."
                        raise BadRow(number, f"{fault} Name that column, or quote a value that holds the separator.")
            record = Record(number, cells, {}, {})
            if texts:
                layout.gather(_texts(cells, texts, headings, number), record)
            for at, name, parse in parsers:
                try:
                    record.values[name] = parse(cells[at])
                except (ValueError, RecursionError) as error:
                    self.unparsed(record, name, cells[at], error)
            yield record

    def unparsed(self, record: Record, name: str, cell: str, error: Exception) -> None:
        """Refuse a cell that its column cannot hold, except a birthday with no year, which is kept in `extra`."""
        if not (isinstance(error, YearMissing) and self._has_extra):
            raise _unreadable(record.number, name, cell, error) from None
        record.extra[name] = error.day

    def _check_join(self, target: str, spellings: list[str], number: int) -> None:
        if not all(spelling in self._renamed for spelling in spellings):
            hint = f"Remove or rename one, or join them with --column HEADING={target} for each."
            raise BadRow(number, f"Two columns stand for {target}. {hint}")
        if not _extra_key(target) and (target in self.shape.json or typed_parser(self.shape, target, None)):
            hint = "Use --column HEADING=extra.KEY for each." if target == EXTRA else "Remove or rename one."
            raise BadRow(number, f"Two columns stand for {target}, and only text can be joined. {hint}")

    def _choices(self) -> str:
        return f"Its columns are {', '.join(self.shape.names)}."


def _spelling(heading: str) -> str:
    """What a heading is matched by. One with no letter or digit, such as `#`, must match exactly."""
    return plain_name(heading) or heading.strip()


def _extra_key(target: str) -> str:
    """`email` for `extra.email`, and nothing for the name of a column."""
    return target.removeprefix(f"{EXTRA}.") if target.startswith(f"{EXTRA}.") else ""


def _texts(cells: list[str], positions: list[int], headings: Sequence[str], number: int) -> dict[int, Any]:
    texts = dict.fromkeys(positions)
    for at in positions:
        if at < len(cells) and cells[at]:
            try:
                texts[at] = parse_text(cells[at])
            except ValueError as error:
                raise _unreadable(number, headings[at].strip()[:60], cells[at], error) from None
    return texts


def _unreadable(number: int, name: str, cell: str, error: Exception) -> BadRow:
    return BadRow(number, f"Cannot read {cell[:60]!r} as {name}: {error}.")
