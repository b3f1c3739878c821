"""Searching text for words, in any order and any case, with the same SQL on both databases.

SQLite's `lower` knows only ASCII, and so does PostgreSQL's under the C locale. Rather than store each message a second
time, the query itself lowers the few other letters that it is looking for. So a search for "émile" asks

    lower(replace(text, 'É', 'é')) LIKE '%émile%'
"""

import unicodedata
from collections.abc import Sequence

from signoff.encoding import clean
from signoff.errors import LimitExceededError
from signoff.limits import MAX_QUERY_CHARS

_REPLACEMENTS = 16
"""The most that one word nests, since SQLite's parser has a small stack. A word that needs more is sought in parts."""
_ID_PIECE_CHARS = 8
"""Ids are mostly random digits, so a shorter word, such as an order's number, would be found in some by chance."""
_MORE_FORMS = {"\u03c3": "\u03c2", "ß": "\u1e9e"}
"""A final sigma and a capital sharp s, which `upper` never gives."""


def conditions(text: str, search: str, ids: Sequence[str] = ()) -> list[tuple[str, list[str]]]:
    """For each word of `search`, a condition that the SQL expression `text` contains it, with its parameters.

    A word may instead be one of the columns `ids`, or a long piece of one.
    """
    if len(search) > MAX_QUERY_CHARS:
        raise LimitExceededError(f"A search has at most {MAX_QUERY_CHARS:,} characters.", hint="Use a few words.")
    found = []
    for word in dict.fromkeys(clean(search).split()):
        # An accent may be stored within its letter or after it.
        spellings = dict.fromkeys(unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
        choices = [[_contains(text, part) for part in _parts(spelling)] for spelling in spellings]
        for column in ids:
            if len(word) >= _ID_PIECE_CHARS:
                choices.append([_contains(column, part) for part in _parts(word)])
            else:  # a tenant's thread `42` may be stored as `42~` and a random ending
                choices.append([_contains(f"' ' || {column} || '~'", f" {word}~")])
        condition = " OR ".join(" AND ".join(sql for sql, _ in parts) for parts in choices)
        found.append((f"({condition})", [value for parts in choices for _, values in parts for value in values]))
    return found


def _lowered(letter: str) -> str:
    upper = letter.upper()
    return (upper if len(upper) == 1 else letter).lower()[0]


def _replacements(word: str) -> dict[str, str]:
    """Each form of the word's letters that `lower` may miss, and what it should become."""
    found = {}
    for letter in word:
        low = _lowered(letter)
        for form in (letter, low.upper(), _MORE_FORMS.get(low, low)):
            if form != low and len(form) == 1 and not form.isascii():
                found[form] = low
    return found


def _parts(word: str) -> list[str]:
    if len(_replacements(word)) <= _REPLACEMENTS:
        return [word]
    return _parts(word[: len(word) // 2]) + _parts(word[len(word) // 2 :])


def _contains(text: str, word: str) -> tuple[str, list[str]]:
    pairs = _replacements(word)
    lowered = f"lower({'replace(' * len(pairs)}{text}{', ?, ?)' * len(pairs)})"
    pattern = "".join(map(_lowered, word)).replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return f"{lowered} LIKE ? ESCAPE '!'", [*(form for pair in pairs.items() for form in pair), f"%{pattern}%"]
