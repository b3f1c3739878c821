"""The stored form of a receipt's rows: JSON batches, each of one table and one operation.

An insert or a delete is the whole row. An update is the row's key, each cell that changed, and a checksum of the whole
new row. So a secret is stored only where it was written or deleted. Raising the total of order 7 from 50 to 60 gives

    {"columns": ["id", "total"], "key": ["id"], "rows": [[[7], [["total", 50, 60]], 3632233996]]}

Values keep their types, so that an undo can write them back. JSON lacks three: bytes are `{"$bytes": "<Base64>"}`, text
that is not valid UTF-8 is `{"$text": "<Base64>"}`, and decimals are `{"$decimal": "9.90"}`.
"""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from signoff.approvals import Change
from signoff.gate.changes.changeset import Group, Op, identical
from signoff.gate.changes.values import shown
from signoff.gate.sandbox.interface import InvalidText, Table, Values
from signoff.secrets import Secrets

Cells = dict[str, Any]


class StoredRow(NamedTuple):
    """One changed row, with its secrets. Of an update it has the key and the changed columns."""

    before: Cells | None
    after: Cells | None
    checksum: int | None = None
    """Of the whole row after an update."""


class Batch(NamedTuple):
    """Rows as they are read back."""

    table: Table
    """It has only the columns that the rows name."""
    op: Op
    rows: list[StoredRow]

    def changes(self, secrets: Secrets) -> Iterator[Change]:
        table = self.table
        for old, new, _ in self.rows:
            before = old and {name: shown(table, name, value, secrets) for name, value in old.items()}
            after = new and {
                name: shown(table, name, value, secrets, earlier=old and old[name]) for name, value in new.items()
            }
            yield Change(table=table.name, op=self.op, key=table.key, before=before, after=after)


def equal(one: object, other: object) -> bool:
    """Whether a cell still has a stored value, though perhaps in another type. PostgreSQL's NaN equals itself."""
    return one == other or (one != one and other != other)


def checksum(row: Values) -> int:
    """It only tells an approver that a row has changed since, so a short one will do."""
    return zlib.crc32(ascii(row).encode())


def write_batch(group: Group, rows: Sequence[Values]) -> str:
    table, width = group.table, len(group.table.columns)
    if group.op == "update":
        key, cells = group.key_slots(after=False), list(enumerate(table.columns))
        stored: list[Any] = [
            (
                [row[slot] for slot in key],
                [
                    (name, row[n], row[n + width])
                    for n, name in cells
                    if row[n] is not row[n + width] and not identical(row[n], row[n + width])
                ],
                checksum(row[width:-1]),
            )
            for row in rows
        ]
        named = {*(table.key or table.columns), *(cell[0] for row in stored for cell in row[1])}
    else:
        stored, named = [row[:-1] for row in rows], set(table.columns)
    layout = {
        "columns": [name for name in table.columns if name in named],
        "key": table.key,
        "references": {name: target for name, target in table.references.items() if name in named},
        "kinds": {name: kind for name, kind in table.kinds.items() if name in named},
    }
    return _ENCODER.encode({**{part: value for part, value in layout.items() if value}, "rows": stored})


def read_batch(name: str, op: Op, text: str) -> Batch:
    stored = json.loads(text, object_hook=_untagged)
    references = {column: (target[0], target[1]) for column, target in stored.get("references", {}).items()}
    table = Table(name, stored["columns"], stored.get("key", []), references, stored.get("kinds", {}))
    if op != "update":
        wholes = (dict(zip(table.columns, row, strict=True)) for row in stored["rows"])
        return Batch(table, op, [StoredRow(None, row) if op == "insert" else StoredRow(row, None) for row in wholes])
    rows = []
    for key, cells, total in stored["rows"]:
        before = dict(zip(table.key or table.columns, key, strict=True))
        after = before.copy()
        for column, old, new in cells:
            before[column], after[column] = old, new
        rows.append(StoredRow(before, after, total))
    return Batch(table, op, rows)


def _tagged(value: bytes | Decimal) -> dict[str, str]:
    if isinstance(value, Decimal):
        return {"$decimal": str(value)}
    return {"$text" if isinstance(value, InvalidText) else "$bytes": base64.b64encode(value).decode()}


def _untagged(found: dict[str, Any]) -> Any:
    if "$decimal" in found:
        return Decimal(found["$decimal"])
    if "$text" in found:
        return InvalidText(base64.b64decode(found["$text"]))
    return base64.b64decode(found["$bytes"]) if "$bytes" in found else found


# Unlike `signoff.encoding.dumps`, the standard encoder keeps NaN and the infinities.
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_tagged)
