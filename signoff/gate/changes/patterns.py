"""Where the holes are in a group's rows, in a form that stays small however many rows there are."""

import base64
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Self

from signoff.gate.changes.cells import Hole, Holes, Span

Shape = tuple[tuple[int, Holes], ...]
"""The holes of one row, by slot."""

MAX_SHAPES = 2**16


@dataclass(frozen=True)
class Pattern:
    """The holes of every row in a group. Rows that are built alike share a shape, and most groups have only one."""

    shapes: tuple[Shape, ...]
    order: str = ""
    """Where there are several: the number of each row's shape, in stable order and compressed."""
    linked: tuple[int, ...] = ()
    """The slots with a hole whose value also stands somewhere else."""

    @property
    def loose(self) -> set[int]:
        """The slots that have a hole in any row."""
        return {slot for shape in self.shapes for slot, _ in shape}

    def shape_numbers(self) -> Iterator[int]:
        """Each row's, in stable order."""
        packed = zlib.decompress(base64.b64decode(self.order))
        return (
            high << 8 | low for high, low in zip(islice(packed, 0, None, 2), islice(packed, 1, None, 2), strict=True)
        )

    def to_json(self) -> list[Any]:
        return [_as(list, self.shapes), self.order, list(self.linked)]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        shapes = tuple(
            tuple(
                (slot, tuple(Hole(kind, span and Span(*span), detail) for kind, span, detail in holes))
                for slot, holes in shape
            )
            for shape in _as(tuple, stored[0])
        )
        return cls(shapes, stored[1], tuple(stored[2]))


def pack_order(numbers: Iterable[int]) -> str:
    return base64.b64encode(zlib.compress(bytes(chain.from_iterable(divmod(n, 256) for n in numbers)))).decode()


def _as(kind: type, value: Any) -> Any:
    return kind([_as(kind, item) if isinstance(item, (list, tuple)) else item for item in value])
