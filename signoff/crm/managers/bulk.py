"""Upserting many rows in one transaction."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from signoff.crm.managers.shape import Values
from signoff.crm.managers.store import Store
from signoff.errors import InvalidInputError


@dataclass
class Counts:
    """What a bulk upsert or an import did."""

    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    """Rows that were already stored with the same values."""


class Bulk:
    """Takes rows one at a time, so that a caller can stream them and say which was bad."""

    def __init__(self, store: Store) -> None:
        self.counts = Counts()
        self._store = store
        self._generated = array("q")

    def upsert(
        self, row: BaseModel | Mapping[str, Any], find: Callable[[Values], Values | None] | None = None
    ) -> object:
        """Store a model whole, or only the fields that a dict holds, and return its key.

        `find` picks the stored row to update, in place of `Store.find`.
        """
        store, shape = self._store, self._store.shape
        values = shape.validate(self._completed(row))
        key = values[shape.key]
        old = find(values) if find else store.find(values)
        if old is None:
            store.insert(values)
            self.counts.inserted += 1
            if key is None:
                self._generated.append(values[shape.key])
            return values[shape.key]
        if key is not None and self._was_generated(key):
            raise InvalidInputError(
                f"{shape.key} {key} has just been given to an earlier row that had none.",
                hint=f"Put the rows with no {shape.key} last.",
            )
        names = [name for name in shape.content if name in row] if isinstance(row, Mapping) else None
        if store.update(old, values, names) is old:
            self.counts.unchanged += 1
        else:
            self.counts.updated += 1
        return old[shape.key]

    def _completed(self, row: BaseModel | Mapping[str, Any]) -> BaseModel | Mapping[str, Any]:
        """A dict that changes a stored row need not repeat the fields that a new row requires."""
        shape = self._store.shape
        if not shape.required or not isinstance(row, Mapping) or shape.required <= row.keys():
            return row
        old = self._store.get(row.get(shape.key))
        return row if old is None else {**{name: old[name] for name in shape.required}, **row}

    def _was_generated(self, key: int) -> bool:
        index = bisect_left(self._generated, key)
        return index < len(self._generated) and self._generated[index] == key
