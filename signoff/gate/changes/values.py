"""A stored value as people should read it: plain JSON, with secrets masked and long text cut short."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any

import orjson

from signoff import limits
from signoff.gate.changes.changeset import identical
from signoff.gate.changes.preview import MASK
from signoff.gate.sandbox.interface import InvalidText, Table, Values
from signoff.secrets import Secrets, hide_url_passwords, names_and_values, place_of

_CHANGED = f"{MASK} (changed)"
SHOWN_BYTES = 64


@functools.lru_cache(4096)
def is_secret(table: Table, column: str, secrets: Secrets) -> bool:
    """True for a secret column, and for a foreign key that holds a copy of one. A boolean never is."""
    if table.kinds.get(column) == "bool":
        return False
    if table.name.endswith("()"):  # a follow-up's arguments, which do not say what table they came from
        return secrets.has_key(column)
    target = table.references.get(column)
    return secrets.has_column(table.name, column) or (target is not None and secrets.has_column(*target))


def holds_secret(table: Table, column: str, value: Any, secrets: Secrets) -> bool:
    if is_secret(table, column, secrets):
        return value not in (None, "")
    return any(secrets_in(value, secrets))


def may_hide_secrets(cells: Iterable[Any]) -> list[str]:
    """The texts that may be JSON or hold a URL. This quick look spares all others the search."""
    return [text for text in texts_among(cells) if '"' in text or "://" in text]


def texts_among(cells: Iterable[Any]) -> list[str]:
    return [str(cell) for cell in cells if type(cell) is str or type(cell) is InvalidText]


def may_name_secrets(table: Table) -> bool:
    """Whether a table has the columns for `with_named_secrets` to find anything."""
    return all(_names_and_values(table))


def with_named_secrets(table: Table, rows: Iterable[Values], secrets: Secrets) -> Secrets:
    """`secrets`, and the table's value columns too if one of these rows names a secret.

    A settings table or an audit log has the name in a cell: `('stripe_api_key', 'sk_live_1')`. A row may be a
    `Group`'s, with its cells before and after.
    """
    names, values = _names_and_values(table)
    width = len(table.columns)
    for row in rows if names and values else ():
        for start in range(0, len(row) - width + 1, width):
            if any(secrets.is_named_by(row[start + n]) for n in names):
                return Secrets([*secrets.columns, *values])
    return secrets


@functools.lru_cache(1024)
def _names_and_values(table: Table) -> tuple[list[int], list[str]]:
    """The positions of the columns that may name a value, and the value columns as `secrets=` lists them."""
    names, values = names_and_values(table.columns)
    return [*map(table.columns.index, names)], [place_of(table.name, column.lower()) for column in values]


def fingerprint(value: Any) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=16).hexdigest()


def _as_text(value: Any) -> Any:
    """A stored value, with escapes such as `\\xe9` if it is text that is not valid UTF-8."""
    return str(value) if type(value) is InvalidText else value


def _plain(value: Any) -> Any:
    """A stored value as JSON."""
    if isinstance(value, bytes):
        if len(value) > SHOWN_BYTES:
            return f"<{len(value):,} bytes, SHA-256 {hashlib.sha256(value).hexdigest()}>"
        return f"x'{value.hex()}'"
    if isinstance(value, Decimal):
        whole = value.as_tuple().exponent == 0 and abs(value) < 2**63
        return int(value) if whole else f"{value:f}"  # an amount keeps its places, as in 129.00
    if isinstance(value, float) and not math.isfinite(value):
        return str(Decimal(value))
    return value


def shown(
    table: Table,
    column: str,
    value: Any,
    secrets: Secrets,
    *,
    longest: int | None = None,
    earlier: Any = None,
    hide_copies: Callable[[str, str], str] | None = None,
) -> Any:
    """A cell as its owner would expect to read it. `earlier` is its value before an update.

    `hide_copies` comes from `copies.copy_hider`.
    """
    if value in (None, ""):
        return value
    if type(value) is int and column not in table.kinds and not is_secret(table, column, secrets):
        return value  # the commonest cell
    value, earlier = _as_text(value), _as_text(earlier)
    if is_secret(table, column, secrets):
        return MASK if earlier in (None, "") or identical(earlier, value) else _CHANGED
    if table.kinds.get(column) == "bool" and value in (0, 1):
        return bool(value)
    if hide_copies and isinstance(value, bytes) and len(value) <= SHOWN_BYTES:
        value, earlier = _plain(value), _plain(earlier)
    if not isinstance(value, str):
        return _plain(value)
    is_changed = isinstance(earlier, str) and earlier != value
    if hidden(value, secrets) != value:
        old = secrets_in(earlier, secrets)
        # Secrets are paired by their order, so two that swap places both show as changed.
        value = hidden(value, secrets, lambda secret: MASK if next(old, secret) == secret else _CHANGED)
    if hide_copies:
        looks_unchanged = is_changed and hide_copies(value, MASK) == hide_copies(hidden(earlier, secrets), MASK)
        value = hide_copies(value, _CHANGED if looks_unchanged else MASK)
    if longest is not None and len(value) > longest:
        digest = hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()
        return f"{value[:longest]}… <{len(value):,} characters, SHA-256 {digest}>"
    return _decoded(value) if table.kinds.get(column) == "json" else value


def hidden(text: str, secrets: Secrets, mask: Callable[[str], str] = lambda _: MASK) -> str:
    """A cell without the values of its secret JSON keys, and without the password of any URL."""
    return hide_url_passwords(secrets.hide_json(text, mask), mask)


def secrets_in(cell: Any, secrets: Secrets) -> Iterator[str]:
    """The JSON of each secret key's value in a cell, and the password of each URL."""
    found: list[str] = []

    def note(secret: str) -> str:
        found.append(secret)
        return MASK

    if isinstance(cell := _as_text(cell), str):
        hidden(cell, secrets, note)
    return iter(found)


def _decoded(text: str) -> Any:
    """The JSON's value, or the text itself where that value would not survive being stored and shown."""
    try:
        value = json.loads(text, parse_float=_exactly, parse_constant=str)
        orjson.dumps(value)  # refuses integers past 64 bits and broken surrogates
    except (ValueError, TypeError, ArithmeticError, RecursionError):
        return text
    return value if _fits(value, limits.MAX_NESTING // 2) else text


def _exactly(digits: str) -> float | str:
    return float(digits) if Decimal(repr(float(digits))) == Decimal(digits) else digits


def _fits(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    return depth > 0 and all(_fits(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
