"""When a value is what a case expects."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

from signoff.encoding import loads

W = TypeVar("W")
F = TypeVar("F")

_NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")


def matches(wanted: Any, found: Any) -> bool:
    """Numbers match by value, a table needs only its own keys, and a list needs the same items in any order."""
    if isinstance(wanted, dict | list | None) and isinstance(found, str):  # a JSON column
        with suppress(ValueError):
            found = loads(found)
    # A tool may take one item for a list, as send_email does, and `never_calls` must catch either spelling.
    if isinstance(found, list) and len(found) == 1 and not isinstance(wanted, list):
        found = found[0]
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(matches(value, found.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list):
        return pair_off(wanted, found if isinstance(found, list) else [found], matches)
    if isinstance(wanted, date):
        return str(found).replace("T", " ").startswith(str(wanted))
    if wanted == found:
        return True
    if not any(isinstance(value, int | float | Decimal) for value in (wanted, found)):
        return False
    try:
        return Decimal(str(wanted)) == Decimal(str(found))
    except InvalidOperation:
        return False


def pair_off(wanted: Sequence[W], found: Sequence[F], fits: Callable[[W, F], bool]) -> bool:
    """Whether each wanted item can have a found one of its own, with none left over."""
    taken_by: dict[int, W] = {}

    def place(item: W, tried: set[int]) -> bool:
        # A loose item gives way to a strict one that fits nowhere else.
        for index, candidate in enumerate(found):
            if index not in tried and fits(item, candidate):
                tried.add(index)
                if index not in taken_by or place(taken_by[index], tried):
                    taken_by[index] = item
                    return True
        return False

    return len(wanted) == len(found) and all(place(item, set()) for item in wanted)


def mentions(answer: str, wanted: str | Decimal) -> bool:
    """Text is found whatever its case. A number is found as a whole: 129 is in "¥129.00", and not in "1290"."""
    if isinstance(wanted, str):
        return wanted.casefold() in answer.casefold()
    return any(Decimal(number.replace(",", "")) == abs(wanted) for number in _NUMBER.findall(answer))
