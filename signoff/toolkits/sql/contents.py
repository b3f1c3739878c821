"""Secrets that only a column's rows give away.

There are three kinds: a secret key in JSON, the password in a URL, and a value whose row names it as a secret, as in
`('api_key', 'sk-1')`. Each is masked when its column is selected whole. But `substr(settings, 13)` would reach it, so
a statement that does anything else with a text column first has that whole column searched, and is refused if it holds
one. Each database's `contents` does the search.

Searching for each `WHERE email = 'mei@example.com'` would turn every look-up into a scan. That comparison needs none:
a text that is neither JSON nor a URL equals no cell that holds either, so the answer says nothing about them.
"""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from signoff import limits
from signoff.secrets import MASK, Secrets, hide_url_passwords
from signoff.toolkits.sql.results import CUT
from signoff.toolkits.sql.rules import StatementError

_JSON_OR_URL = re.compile(r"""[{\\]|'\s*\[|://""")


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


def mask_named(rows: list[list[Any]], positions: Collection[int], secret: list[NamedValues]) -> None:
    """A result need not have the names beside its values, so a secret is known by its value."""
    for row in rows:
        for position in positions:
            if any(each.has(row[position]) for each in secret):
                row[position] = MASK


def mask_inside(rows: list[list[Any]], secrets: Secrets) -> Any:
    """A result's rows without the values of secret JSON keys and the passwords of URLs."""
    return _in_texts(secrets.hide_value(rows), _hide_passwords)


def _hide_passwords(text: str) -> str:
    if text.endswith(CUT):  # perhaps in the middle of a password
        return hide_url_passwords(text.removesuffix(CUT) + "@").removesuffix("@") + CUT
    return hide_url_passwords(text)


def _in_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_in_texts(item, change) if isinstance(item, str | list | dict) else item for item in value]
    if isinstance(value, dict):
        return {key: _in_texts(item, change) for key, item in value.items()}
    return change(value) if isinstance(value, str) else value


def secret_inside(column: str) -> StatementError:
    return _used(f"{column} holds JSON with a key that is secret, or a URL with a password")


def secret_named(column: str) -> StatementError:
    return _used(f"{column} holds a value that is secret by the name in its row")


def _used(why: str) -> StatementError:
    return StatementError(
        f"{why}. A simple SELECT may return the whole column, with that masked. It cannot be taken apart, compared, "
        "sorted, computed with, copied or returned by a write."
    )
