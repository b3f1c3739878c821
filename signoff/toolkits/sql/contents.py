"""Secrets that only a column's rows give away.

There are three kinds: a secret key in JSON, the password in a URL, and a value whose row names it as a secret, as in
`('api_key', 'sk-1')`. Each is masked when its column is selected whole. But `substr(settings, 13)` would reach it, so
a statement that does anything else with a text column first has that whole column searched, and is refused if it holds
one. Each database's `contents` does the search.

Searching for each `WHERE email = 'mei@example.com'` would turn every look-up into a scan. That comparison needs none:
a text that is neither JSON nor a URL equals no cell that holds either, so the answer says nothing about them.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from signoff import limits
from signoff.secrets import MASK, Secrets, hide_url_passwords
from signoff.toolkits.sql.results import CUT
from signoff.toolkits.sql.rules import StatementError

_JSON_OR_URL = re.compile(r"""[{\\]|'\s*\[|://""")
_HEX_OF_JSON = re.compile(r"\\x([57]b(?:[0-9a-f]{2})*+)(?=[0-9a-f]?\Z)")
"""Bytes that start with a bracket or a brace, as a result shows them."""
_READS_JSON = re.compile(r"->|#>|json|\[\s*'", re.IGNORECASE)


class NamedValues(NamedTuple):
    """The values that a table's rows name as secrets, each as a result would show it."""

    values: Collection[Any]
    is_complete: bool
    """False if there are too many to list. Then all of the column's values count."""

    @classmethod
    def of(cls, values: Iterable[Any]) -> "NamedValues":
        listed = [repr(value) for value in values]
        return cls(set(listed), len(listed) <= limits.MAX_SQL_NAMED_SECRETS)

    def has(self, cell: Any) -> bool:
        return cell not in (None, "") and (not self.is_complete or repr(cell) in self.values)


def is_plain_text(sql: str) -> bool:
    """Whether no string in this SQL can equal JSON with a key, or a URL."""
    return _JSON_OR_URL.search(sql) is None


def picks_secret_key(expression: str, secrets: Secrets) -> bool:
    """Whether a generated column's SQL takes a secret out of JSON, as `settings ->> 'api_key'` does."""
    strings = expression.split("'")[1::2] if _READS_JSON.search(expression) else []
    return any(secrets.has_key(word) for string in strings for word in re.findall(r"[\w-]+", string))


def mask_named(rows: list[list[Any]], positions: Collection[int], secret: list[NamedValues]) -> None:
    """A result need not have the names beside its values, so a secret is known by its value."""
    for row in rows:
        for position in positions:
            if any(each.has(row[position]) for each in secret):
                row[position] = MASK


def mask_inside(value: Any, secrets: Secrets) -> Any:
    """A result's rows, or a part of them, without the values of secret JSON keys and the passwords of URLs."""
    if isinstance(value, list):
        return [mask_inside(item, secrets) if isinstance(item, str | list | dict) else item for item in value]
    if isinstance(value, dict):
        value = value | secrets.hide_value({key: item for key, item in value.items() if secrets.has_key(key)})
        return {hide_url_passwords(key): mask_inside(item, secrets) for key, item in value.items()}
    return _masked(value, secrets) if isinstance(value, str) else value


def holds_secret(cell: str | bytes, secrets: Secrets, *, is_cut: bool = False) -> bool:
    """Bytes count as text, since some libraries write their JSON so."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    return _hidden(text, secrets, is_cut=is_cut) != text


def _hidden(text: str, secrets: Secrets, *, is_cut: bool) -> str:
    if is_cut:  # perhaps in the middle of a password
        return secrets.hide_json(hide_url_passwords(f"{text}@host/").removesuffix("@host/"))
    return hide_url_passwords(secrets.hide_json(text))


def _masked(cell: str, secrets: Secrets) -> str:
    text, is_cut = cell.removesuffix(CUT), cell.endswith(CUT)
    if found := _HEX_OF_JSON.match(text):
        return MASK if holds_secret(bytes.fromhex(found[1]), secrets, is_cut=is_cut) else cell
    return _hidden(text, secrets, is_cut=is_cut) + cell[len(text) :]


def secret_inside(column: str) -> StatementError:
    return _used(f"{column} holds JSON with a key that is secret, or a URL with a password")


def secret_named(column: str) -> StatementError:
    return _used(f"{column} holds a value that is secret by the name in its row")


def secret_renamed(column: str) -> StatementError:
    return StatementError(f"{column} cannot be changed, since in some rows it marks the value as a secret.")


def _used(why: str) -> StatementError:
    return StatementError(
        f"{why}. A simple SELECT may return the whole column, with that masked. It cannot be taken apart, compared, "
        "sorted, computed with, copied or returned by a write."
    )
