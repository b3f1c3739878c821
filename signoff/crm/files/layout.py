"""Where each cell of a row goes: into a column, joined with others into one, into `extra`, or nowhere.

With `{"First": "name", "Last": "name", "Mail": "extra.email", "Fax": None}`, the row `Ana,Diaz,a@example.com,555`
becomes `name="Ana Diaz"` and `extra={"email": "a@example.com"}`.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from signoff.crm.files.formats import plain_name
from signoff.crm.managers.shape import Shape, Values
from signoff.errors import InvalidInputError

EXTRA = "extra"
_TAGS = "tags"
_TAG_SEPARATORS = (":::", ";", ",")


class BadRow(InvalidInputError):
    """Says what is wrong with a row. The importer adds the file's name."""

    def __init__(self, number: int, fault: str) -> None:
        super().__init__(fault)
        self.number = number


@dataclass(slots=True)
class Record:
    """One row of a file."""

    number: int
    cells: Sequence[str]
    """Everything that the row holds, skipped cells included. It tells two people with equal values apart."""
    values: Values
    extra: Values
    """Keys to set in `extra`, or with `None` to remove from it. Its other keys stay."""


@dataclass
class Layout:
    """The positions of the cells that go to each place, under one row of headings."""

    single: dict[str, int] = field(default_factory=dict)
    """Columns that take one cell."""
    joined: dict[str, list[int]] = field(default_factory=dict)
    """Text columns that take several."""
    kept: dict[str, list[int]] = field(default_factory=dict)
    """Keys of `extra`."""

    def keep(self, heading: str, at: int) -> None:
        """Keep a cell in `extra` under its own heading, numbered if that key is taken."""
        key = heading = _TAGS if plain_name(heading) == _TAGS else heading.strip()
        count = 1
        while key in self.kept and key != _TAGS:
            count += 1
            key = f"{heading} ({count})"
        self.kept.setdefault(key, []).append(at)

    def gather(self, cells: Sequence[Any] | Mapping[int, Any], record: Record) -> None:
        """Add the joined columns and the keys of `extra` to a record. `cells` are parsed, and `None` where blank."""
        for name, positions in self.joined.items():
            record.values[name] = _join([cells[at] for at in positions])
        for key, positions in self.kept.items():
            if key == _TAGS:
                record.extra[key] = [tag for at in positions for tag in _tags(cells[at])] or None
            else:
                record.extra[key] = _join([cells[at] for at in positions]) if positions[1:] else cells[positions[0]]


def with_extra(shape: Shape, record: Record, stored: Values | None) -> Values | None:
    """The row's whole `extra`: the record's keys on top of the file's own `extra` column, or else of the stored one."""
    in_file = EXTRA in record.values
    base = record.values[EXTRA] if in_file else stored and stored[EXTRA]
    if base is not None and not isinstance(base, dict):
        raise InvalidInputError(f"The extra of this {shape.table.name} is a {type(base).__name__}, not an object.")
    extra = dict(base or {})
    for key, value in record.extra.items():
        if value is not None:
            if in_file and extra.get(key, value) != value:
                raise InvalidInputError(f"Its extra holds {key!r}, and another cell has a different value for that.")
            extra[key] = value
        elif not in_file:
            extra.pop(key, None)
    return extra if extra or base is not None else None


def _join(parts: list[Any]) -> str | None:
    """Join with spaces, except between Chinese, Japanese or Korean characters: 张 and 伟 make 张伟."""
    text = ""
    for part in (str(part) for part in parts if part not in (None, "")):
        needs_space = text and not all(unicodedata.east_asian_width(char) == "W" for char in (text[-1], part[0]))
        text += f" {part}" if needs_space else part
    return text or None


def _tags(cell: Any) -> list[Any]:
    """Split at the least common separator that the cell has, so that `Diaz, Inc.; vip` is two tags."""
    if not isinstance(cell, str):
        return [] if cell is None else cell if isinstance(cell, list) else [cell]
    separator = next((separator for separator in _TAG_SEPARATORS if separator in cell), ",")
    return [tag for part in cell.split(separator) if (tag := part.strip())]
