"""The parts of a CREATE statement that no pragma gives."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|--[^\n]*|/\*.*?(?:\*/|\Z)|\w+|.""", re.DOTALL)


def index_parts(statement: str) -> tuple[list[str], str | None]:
    """The terms and the WHERE clause of a CREATE INDEX."""
    tokens = _tokens(statement)
    terms = ["".join(token for token in item if token.upper() not in ("ASC", "DESC")) for item in _items(tokens)]
    return terms, "".join(tokens).strip()[len("WHERE") :] or None


def table_clauses(statement: str, keyword: str) -> Iterator[tuple[int, str]]:
    """Each expression in brackets after a keyword in a CREATE TABLE, with the position of its column."""
    for position, item in enumerate(_items(_tokens(statement))):
        tokens = iter(item)
        for token in tokens:
            if token.upper() == keyword:
                yield position, ",".join(map("".join, _items(tokens)))


def _tokens(statement: str) -> Iterator[str]:
    return (" " if token.startswith(("--", "/*")) else token for token in _TOKEN.findall(statement))


def _items(tokens: Iterator[str]) -> list[list[str]]:
    """Read to the end of the next brackets, and split what is in them at its own commas."""
    items: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth -= token == ")"
        if token == ")" and not depth:
            break
        if token == "," and depth == 1:
            items.append([])
        elif depth:
            items[-1].append(token)
        depth += token == "("
    return items
