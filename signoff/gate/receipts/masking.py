"""Masking the arguments that repeat a secret of a call's rows.

An argument may have any name, and may be a whole statement. If `UPDATE users SET prefs = '{"api_key": "k-17"}'` puts
"k-17" under a secret key, then that statement is stored as a mask. Quotes and backslashes are left out of the
comparison, since SQL and JSON write them differently from the value.
"""

from collections.abc import Iterable
from typing import Any

from signoff.gate.changes.copies import leaves, with_leaves, with_unescaped
from signoff.secrets import MASK

_SHORTEST_PART = 4
"""A secret that is shorter is masked in an argument only where it is the whole of it."""
_MOST_SEARCHED = 1_000_000_000
"""Secrets times the characters of the arguments. Past it every argument is masked, rather than searched."""


def masked(calls: list[dict[str, Any]], secrets: Iterable[Any]) -> list[dict[str, Any]]:
    """The arguments of each of these calls, with a mask for each that holds one of these values."""
    clear = {_bare(leaf): _bare(with_unescaped(str(leaf))) for leaf in leaves(calls)}
    joined, searched = "\0".join(clear.values()), 0
    for secret in map(_bare, secrets) if clear else ():
        clear.pop(secret, None)
        if (searched := searched + len(joined)) > _MOST_SEARCHED:
            clear = {}
            break
        if len(secret) >= _SHORTEST_PART and secret in joined:
            clear = {text: readings for text, readings in clear.items() if secret not in readings}
            joined = "\0".join(clear.values())
    return [with_leaves(args, lambda leaf: leaf if _bare(leaf) in clear else MASK) for args in calls]


def _bare(value: Any) -> str:
    return str(value).replace("'", "").replace('"', "").replace("\\", "")
