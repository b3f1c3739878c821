"""The numbers by which `signoff_receipt_index` finds the receipts of a table, or of one of its rows.

A row's number is a hash of its table and key, so that the index stays small and holds no text. A key that is one whole
number is added to its table's hash instead. Neighbouring rows then share a page of the index, and a large write appends
to it. A table's own number is negative, so that pruning can forget the rows and keep the tables.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_NUMBERS = 2**63
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d")


@functools.lru_cache(1024)
def table_number(table: str) -> int:
    return -1 - _hash(table.lower())


def row_numbers(table: str, key: Sequence[str]) -> Callable[[Sequence[Any]], int]:
    """A function from the values of these key columns to the row's number. The columns' order does not matter."""
    names = [column.lower() for column in key]
    order = sorted(range(len(names)), key=names.__getitem__)
    base = _hash(table.lower(), *sorted(names))

    def number(values: Sequence[Any]) -> int:
        if len(order) == 1 and (type(values[0]) is int or _WHOLE.fullmatch(_spelling(values[0]))):
            return (base + int(values[0])) % _NUMBERS
        return _hash(str(base), *[_spelling(values[position]) for position in order])

    return number


def is_time(value: Any) -> bool:
    return isinstance(value, str) and _TIME.match(value) is not None


def _spelling(value: Any) -> str:
    """One text for a value as the database gives it, as a receipt shows it, and as a person types it."""
    if type(value) is bytes:
        return f"x'{value.hex()}'"
    text = str(int(value) if isinstance(value, bool) else value)
    if is_time(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            return str(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    return text


def _hash(*parts: str) -> int:
    digest = hashlib.blake2b("\0".join(parts).encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) % _NUMBERS
