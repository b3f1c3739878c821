"""JSON for whatever a tool returns, without losing a digit, and text that every database can store."""

import base64
import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

import orjson
import pydantic_core

from signoff import tabular
from signoff.digits import decimal_text, integer_text, read_decimal, read_fraction, read_integer
from signoff.errors import InvalidInputError
from signoff.secrets import hide_settings, is_level_table


def dumps(value: Any) -> str:
    """Compact JSON. Decimals and integers keep every digit, bytes become Base64, and NaN becomes `null`."""
    try:
        return orjson.dumps(value, default=_repeatable, option=orjson.OPT_PASSTHROUGH_DATACLASS).decode()
    except orjson.JSONEncodeError:
        pass  # orjson does not call `default` for huge integers, lone surrogates or keys that are not strings
    try:
        return orjson.dumps(_rebuilt(value)).decode()
    except (RecursionError, orjson.JSONEncodeError):
        raise InvalidInputError("The value contains itself, or is nested too deeply to be written as JSON.") from None


def loads(text: str | bytes) -> Any:
    """Parse JSON, or raise `ValueError`. Integers come back exactly, and other numbers as floats."""
    try:
        return pydantic_core.from_json(text)
    except (ValueError, TypeError):
        # The fast parser stops at 4,300 digits, 200 levels and lone surrogates.
        return json.loads(text, parse_int=read_integer)


def loads_unrounded(text: str) -> Any:
    """`loads`, with a `Decimal` for each number that a float would round. For what a model or a person wrote."""
    return _UNROUNDED.decode(text)


def loads_exact(text: str) -> Any:
    """`loads`, with a `Decimal` for each number that no float is written as, such as 129.00. For what `dumps` wrote."""
    return _EXACT.decode(text)


def _as_written(digits: str) -> float | Decimal:
    return float(digits) if dumps(float(digits)) == digits else read_decimal(digits)


_UNROUNDED = json.JSONDecoder(parse_int=read_integer, parse_float=read_fraction)
_EXACT = json.JSONDecoder(parse_int=read_integer, parse_float=_as_written)


def as_json(value: Any) -> Any:
    """The value in JSON's own types, for a reader that has only floats. A number that one would round becomes text."""

    def number(digits: str) -> float | str:
        return exact if isinstance(exact := read_fraction(digits), float) else digits

    def integer(digits: str) -> int | str:
        return exact if isinstance(exact := read_integer(digits), int) else digits

    return json.loads(dumps(value), parse_int=integer, parse_float=number)


def portable(value: Any, depth: int = 100) -> Any:
    """Parsed JSON as any checkpointer and provider can carry it: long numbers and deep nests become text."""
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, dict):
        return {well_formed(key): portable(item, depth - 1) for key, item in value.items()} if depth else "..."
    if isinstance(value, list):
        return [portable(item, depth - 1) for item in value] if depth else "..."
    if isinstance(value, Decimal) or (isinstance(value, int) and value.bit_length() > 63):
        return dumps(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def clean(text: str) -> str:
    """The text with U+FFFD for each lone surrogate and NUL, so that SQLite and PostgreSQL can both store it."""
    return well_formed(text).replace("\0", "\ufffd")


def well_formed(text: str) -> str:
    """The text with U+FFFD for each lone surrogate."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _repeatable(value: Any) -> Any:
    """`_simpler` for the first pass of `dumps`. That pass may fail part-way, so it must not use up an iterator."""
    if isinstance(value, Iterator):
        raise TypeError("An iterator is left to the second pass.")
    return _simpler(value)


def _simpler(value: Any) -> Any:
    """One step from a Python object towards JSON's types."""
    if isinstance(value, Decimal):
        return orjson.Fragment(decimal_text(value)) if value.is_finite() else None
    if hasattr(type(value), "__mapper__"):
        return _row(value)
    if hasattr(type(value), "__pydantic_serializer__") and hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        values = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.name[0] != "_"}
        return hide_settings(values) if type(value).__name__ == "LLMConfig" else values
    if isinstance(value, Enum):
        return value.value
    if (rows := tabular.plain(value)) is not NotImplemented:
        return rows
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return tabular.record(list(value.keys()), value.values())
    if isinstance(value, Set):
        return sorted(value, key=None if all(type(item) is int for item in value) else str)
    for method in ("_asdict", "tolist", "to_dict"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    try:
        return list(value) if isinstance(value, Iterable) else pydantic_core.to_jsonable_python(value)
    except pydantic_core.PydanticSerializationError:
        return str(value)


def _row(row: Any) -> dict[str, Any]:
    # Read through the attributes: `model_dump` gives nothing for a row that a flush has expired.
    fields = getattr(type(row), "model_fields", {})
    names = [column.key for column in row.__mapper__.column_attrs]
    values = {name: getattr(row, name) for name in names if not (name in fields and fields[name].exclude)}
    return hide_settings(values) if is_level_table(getattr(row, "__tablename__", "")) else values


def _rebuilt(value: Any) -> Any:
    """A copy made only of what orjson can write: the slow second pass of `dumps`."""
    if value is None or type(value) in (bool, float, orjson.Fragment):
        return value
    if isinstance(value, Enum):
        return _rebuilt(value.value)
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, int):
        return value if value.bit_length() < 64 else orjson.Fragment(integer_text(value))
    if isinstance(value, dict):
        return tabular.record([_key(key) for key in value], [_rebuilt(item) for item in value.values()])
    if isinstance(value, list) or type(value) is tuple:
        return [_rebuilt(item) for item in value]
    return _rebuilt(_simpler(value))


def _key(key: Any) -> str:
    plain = _rebuilt(key)
    return str.__str__(plain) if isinstance(plain, str) else orjson.dumps(plain).decode()
