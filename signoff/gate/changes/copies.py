"""Finding the secrets of a change where they stand again in its other text.

A tool that sets `users.password` may also write "Your password is hunter22" to `outbox.body`. No name says that this
cell holds a secret, so the texts are searched for the values of the change's secrets, old and new. A link or an HTML
mail escapes a secret's punctuation, so a text is searched as it is and with those escapes undone.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any
from urllib.parse import unquote, unquote_plus

from signoff.gate.changes.changeset import ChangeSet
from signoff.gate.changes.scratch import Scratch
from signoff.gate.changes.values import (
    SHOWN_BYTES,
    hidden,
    is_secret,
    may_hide_secrets,
    may_name_secrets,
    secrets_in,
    texts_among,
    with_named_secrets,
)
from signoff.gate.sandbox.interface import Table, Values
from signoff.secrets import Secrets

_SHORTEST = 3
"""A shorter secret would be found in most texts by chance. One of this length counts only as a whole word."""
_IN_MEMORY = 200
_TABLE = "(ending, secret, PRIMARY KEY (ending, secret)) WITHOUT ROWID"
_END_SIZES = (16, 8, _SHORTEST)
_MAY_BE_ESCAPED = re.compile("[^A-Za-z0-9]")
_ENTITY = re.compile(r"&#?\w{1,32};")
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


class KnownSecrets:
    """Values to look for.

    A few are each searched for. Many are kept in a table by their last characters, and each piece of the text is
    looked up there, so that neither memory nor the time for a text grows with their number.
    """

    def __init__(self, values: Iterable[Any], scratch: Scratch) -> None:
        self._scratch = scratch
        self._few: set[str] = set()
        self._table, self._shortest, self._end_sizes = "", 0, set[int]()
        self.longest = 0
        self._read(map(self._measured, chain.from_iterable(map(_spellings, values))))

    def __bool__(self) -> bool:
        return bool(self._few)

    def found_in(self, texts: Iterable[str]) -> set[str]:
        """The secrets that stand in any of these texts."""
        distinct = set(map(with_unescaped, texts))
        text = "\0".join(distinct)
        candidates = chain(self._few, self._ending_in(distinct))
        inside = (secret for secret in candidates if secret in text)
        return {secret for secret in inside if len(secret) > _SHORTEST or re.search(_pattern(secret), text)}

    def _measured(self, secret: str) -> str:
        self.longest = max(self.longest, len(secret))
        return secret

    def _read(self, secrets: Iterator[str]) -> None:
        for secret in secrets:
            self._few.add(secret)
            if len(self._few) == _IN_MEMORY:
                break
        while many := set(islice(secrets, 1_000)):
            self._table = self._table or self._scratch.new_table(_TABLE)
            rows = [(secret[-next(n for n in _END_SIZES if n <= len(secret)) :], secret) for secret in many]
            self._end_sizes.update(len(end) for end, _ in rows)
            self._shortest = min(self._shortest or len(rows[0][1]), *map(len, many))
            self._scratch.sql.executemany(f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?)", rows)

    def _ending_in(self, texts: Iterable[str]) -> Iterator[str]:
        stops = ((text, stop) for text in texts if self._table for stop in range(self._shortest, len(text) + 1))
        ends = (text[stop - size : stop] for text, stop in stops for size in self._end_sizes)
        while some := [*set(islice(ends, 20_000))]:
            query = f"SELECT secret FROM {self._table} WHERE ending IN ({','.join('?' * len(some))})"
            yield from (secret for (secret,) in self._scratch.sql.execute(query, some).fetchall())


def copy_hider(found: Iterable[str]) -> Callable[[str, str], str]:
    """A function that gives a text with a mask in place of each of these secrets."""
    ordered = sorted(found, key=len, reverse=True)

    def masked(text: str, mask: str) -> str:
        searched = with_unescaped(text) if ordered else ""
        inside = [_pattern(secret, escaped=searched != text) for secret in ordered if secret in searched]
        return re.sub("|".join(inside), mask, text) if inside else text

    return masked


def with_unescaped(text: str) -> str:
    """A text, followed by what it says as a URL and as HTML, where that differs."""
    in_url = "%" in text or ("+" in text and "=" in text)  # a plus is a space only in a query
    if not in_url and "&" not in text:
        return text
    readings = {text: None}
    if "&" in text:
        import html  # its table of entities is large

        readings[_ENTITY.sub(lambda found: html.unescape(found[0]), text)] = None
    if in_url:
        readings.update(dict.fromkeys((unquote(text), unquote_plus(text))))
    return "\0".join(readings)


def secrets_of(changes: ChangeSet, secrets: Secrets) -> Iterator[Any]:
    for group in changes.groups.values():
        for rows in group.batches():
            yield from secret_values(group.table, rows, secrets)


def secret_values(
    table: Table, rows: Sequence[Values], secrets: Secrets, besides: Collection[str] = ()
) -> Iterator[Any]:
    """What a `Group`'s rows hold in secret columns, under secret JSON keys, and as the passwords of URLs.

    Those in `besides`, spelt as by `secrets_in`, count only in a secret column.
    """
    found: set[Any] = set()
    for some in ([row] for row in rows) if may_name_secrets(table) else [rows]:
        named, width = with_named_secrets(table, some, secrets), len(table.columns)
        for position, column in enumerate(table.columns):
            if is_secret(table, column, named):
                slots = range(position, len(some[0]) - 1, width)
                found.update(row[slot] for slot in slots for row in some)
    for cell in {*may_hide_secrets(chain.from_iterable(rows))}:
        found.update(secret for secret in secrets_in(cell, secrets) if secret not in besides)
    for value in found:
        parts = [value]
        if type(value) is bytes:  # such as a bcrypt hash, which may be copied as text
            parts = [value.hex(), value.hex().upper(), *([value.decode()] if value.isascii() else [])]
        elif isinstance(value, str) and value.startswith(('"', "[", "{")):
            with suppress(ValueError, RecursionError):
                parts = [*leaves(_JSON.decode(value)), *([] if value[0] == '"' else parts)]
        yield from (part for part in parts if part not in (None, "") and not isinstance(part, bool))


def open_texts(cells: Sequence[Any], secrets: Secrets) -> list[str]:
    """The texts among these cells, without the secrets that their own JSON keys and URLs give away. Bytes are hex."""
    texts = [hidden(text, secrets) if '"' in text or "://" in text else text for text in {*texts_among(cells)}]
    return texts + [cell.hex() for cell in cells if type(cell) is bytes and len(cell) <= SHOWN_BYTES]


def columns_with_copies(changes: ChangeSet, known: KnownSecrets, secrets: Secrets) -> set[tuple[str, str]]:
    """Each table and column that is no secret by its name, and has a copy of one in any of the changed rows."""
    found: set[tuple[str, str]] = set()
    for group in changes.groups.values() if known else ():
        for rows in group.batches():
            named = with_named_secrets(group.table, rows, secrets)
            for column, cells in zip(group.columns, zip(*rows, strict=True), strict=False):
                is_open = (group.table.name, column) not in found and not is_secret(group.table, column, named)
                if is_open and known.found_in(open_texts(cells, secrets)):
                    found.add((group.table.name, column))
    return found


def leaves(value: Any) -> Iterator[Any]:
    """Each value in parsed JSON that is no object or array."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same JSON with each of its `leaves` changed."""
    if isinstance(value, dict):
        return {key: with_leaves(item, change) for key, item in value.items()}
    return [with_leaves(item, change) for item in value] if isinstance(value, list) else change(value)


def _spellings(value: Any) -> Iterator[str]:
    """A secret as it is, and as JSON escapes it."""
    text = str(value).strip().encode(errors="replace").decode()  # JSON may have held half a character
    spellings = {text, encode_basestring(text)[1:-1], encode_basestring_ascii(text)[1:-1]}
    return (text for text in spellings if len(text) >= _SHORTEST)


def _pattern(secret: str, *, escaped: bool = False) -> str:
    pattern = _MAY_BE_ESCAPED.sub(lambda found: _plain_or_escaped(found[0]), secret) if escaped else re.escape(secret)
    return pattern if len(secret) > _SHORTEST else rf"(?<![^\W_]){pattern}(?![^\W_])"


def _plain_or_escaped(character: str) -> str:
    in_url = "%" + character.encode().hex("%")
    return rf"(?:{_ENTITY.pattern}|(?i:{in_url})|{'[ +]' if character == ' ' else re.escape(character)})"
