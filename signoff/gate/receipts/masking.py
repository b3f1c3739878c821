"""Masking the arguments that repeat a secret of a call's rows.

An argument may have any name, and may be a whole statement. If `UPDATE users SET prefs = '{"api_key": "k-17"}'` puts
"k-17" under a secret key, then that statement is stored as a mask. Quotes and backslashes are left out of the
comparison, since SQL and JSON write them differently from the value.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from json import JSONDecoder
from typing import Any

from signoff.gate.changes.changeset import ChangeSet
from signoff.gate.changes.values import is_secret, may_hide_secrets, secrets_in
from signoff.secrets import MASK, Secrets

_SHORTEST_PART = 4
"""A secret that is shorter is masked in an argument only where it is the whole of it."""
_MOST_SEARCHED = 1_000_000_000
"""Secrets times the characters of the arguments. Past it every argument is masked, rather than searched."""
_JSON = JSONDecoder(parse_int=str, parse_float=str, strict=False)


def masked(calls: list[dict[str, Any]], changes: ChangeSet, secrets: Secrets) -> list[dict[str, Any]]:
    """The arguments of each of these calls, without secrets."""
    calls = secrets.hide_value(calls)
    clear, searched = set(map(_bare, _leaves(calls))), 0
    joined = "\0".join(clear)
    for secret in map(_bare, _secret_values(changes, secrets)) if clear else ():
        clear.discard(secret)
        if (searched := searched + len(joined)) > _MOST_SEARCHED:
            clear = set()
            break
        if len(secret) >= _SHORTEST_PART and secret in joined:
            clear = {text for text in clear if secret not in text}
            joined = "\0".join(clear)
    return [_mapped(args, lambda leaf: leaf if _bare(leaf) in clear else MASK) for args in calls]


def _secret_values(changes: ChangeSet, secrets: Secrets) -> Iterator[Any]:
    """What the changed rows hold in secret columns, under secret JSON keys, and as the passwords of URLs."""
    for group in changes.groups.values():
        slots = [n for n, column in enumerate(group.columns) if is_secret(group.table, column, secrets)]
        for rows in group.batches():
            yield from (row[n] for row in rows for n in slots if row[n] not in (None, ""))
            for cell in {*may_hide_secrets(chain.from_iterable(rows))}:
                for found in secrets_in(cell, secrets):
                    yield found
                    with suppress(ValueError, RecursionError):  # a URL's password is not JSON
                        yield from filter(None, _leaves(_JSON.decode(found)))


def _bare(value: Any) -> str:
    return str(value).replace("'", "").replace('"', "").replace("\\", "")


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    return [_mapped(item, change) for item in value] if isinstance(value, list) else change(value)
