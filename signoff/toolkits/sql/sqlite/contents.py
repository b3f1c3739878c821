"""Searching the columns that a statement computes with, for the secrets that `sql.contents` describes.

These columns are not read as NULL, so whether a statement only selects one must be certain. The compiled program shows
that for most, in which the column goes straight to the result. For the rest the parser is asked, but believed only
where it cannot differ from SQLite. In any other case the column counts as used.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from signoff import limits
from signoff.encoding import dumps
from signoff.persistence.statements import QUOTED, quote
from signoff.secrets import names_and_values
from signoff.toolkits.sql.contents import (
    NamedValues,
    holds_secret,
    is_plain_text,
    secret_inside,
    secret_named,
    secret_renamed,
)
from signoff.toolkits.sql.rules import StatementError
from signoff.toolkits.sql.sqlite.catalogue import Catalogue, Place, fold

_MAY_HOLD = """CASE typeof({0}) WHEN 'text' THEN instr({0}, '"') OR instr({0}, '://') AND instr({0}, '@')
    WHEN 'blob' THEN substr({0}, 1, 1) IN (x'7b', x'5b') END"""
_INDEX_WITH_TEXT = re.compile(r"""[^(]+ USING\s+fts(?!.*\bcontent\s*=\s*(''|""))""", re.IGNORECASE | re.DOTALL)
_BEYOND_ONE_SELECT = re.compile(r"(?<![a-z_])(select|with|values)(?![a-z0-9_])|--|/\*")
_NAME = r'(?:\w++|"[^"]*+")'
_STRING = r"'(?:[^']|'')*+'"
_LOOK_UP = re.compile(
    rf"(?P<before>\b(?:WHERE|AND|OR)[\s(]++)(?:{_NAME}\.)?{_NAME}\s*+"
    rf"(?P<text>==?\s*+{_STRING}|\bIN\s*+\((?:\s*+{_STRING}\s*+,?)++\))"
    rf"(?=\s*+(?:$|[);]|(?:AND|OR|ORDER|GROUP|LIMIT|RETURNING)\b))|{QUOTED}",
    re.IGNORECASE | re.DOTALL,
)
_FEW_ROWS = 2_000
_LONG_STATEMENT = 5_000
"""With fewer rows or more characters than these, searching a column costs less than parsing the statement."""


class _Marked(Catalogue):
    """A catalogue in which the given columns are the secret ones."""

    def __init__(self, catalogue: Catalogue, places: list[Place]) -> None:
        super().__init__(catalogue.sql, catalogue.secrets)
        self._places = places

    def secret_columns(self, table: str) -> set[str]:
        return {fold(column) for name, column in self._places if fold(name) == fold(table)}


def without_look_ups(statement: str, *, write: bool) -> str:
    """The statement with `random()` for each comparison like `email = 'mei@example.com'`.

    It is left alone if it has a subquery, in which a name may stand for an expression.
    """
    if "'" not in statement or len(_BEYOND_ONE_SELECT.findall(fold(statement))) != (0 if write else 1):
        return statement
    return _LOOK_UP.sub(
        lambda found: f"{found['before']}random() " if found["text"] and is_plain_text(found["text"]) else found[0],
        statement,
    )


class Contents:
    """The searches for one statement."""

    def __init__(self, catalogue: Catalogue, *, write: bool) -> None:
        self._catalogue, self._sql, self._write = catalogue, catalogue.sql, write
        self._names: dict[str, list[str]] = {}

    def check_texts(self, statement: str, computed: Iterable[Place]) -> None:
        """Refuse a statement that uses a column with a secret key or a URL's password in it."""
        suspects = [place for place in sorted(computed) if self._may_be_text(*place)]
        large = {table for table in {table for table, _ in suspects} if self._is_large(table)}
        for place in suspects:
            if place[0] in large and len(statement) < _LONG_STATEMENT:
                is_refused = self._selected(statement, [place]) is None and self._holds_secret(*place)
            else:
                is_refused = self._holds_secret(*place) and self._selected(statement, [place]) is None
            if is_refused:
                raise secret_inside(".".join(place))

    def check_values(self, statement: str, read: Iterable[Place]) -> tuple[list[Place], set[int]]:
        """The value columns that hold a named secret, and their positions in the result. Any other use is refused."""
        places = [place for place in sorted(read) if self.holds_named_secret(*place)]
        positions = self._selected(statement, places) if places else set()
        if positions is None:
            raise secret_named(".".join(places[0]))
        return places, positions

    def check_names(self, updated: Iterable[Place]) -> None:
        """Refuse to rename a value that may be a secret, since the next query could then read it."""
        for table, column in sorted(updated):
            is_name = self._is_table(table) and column in self._naming_columns(table)
            if is_name and self._catalogue.value_columns(table) and self._secret_names(table):
                raise secret_renamed(f"{table}.{column}")

    def check_search_indexes(self, tables: Iterable[str]) -> None:
        """Refuse a full-text table with a secret in its text. `MATCH` and `snippet` use columns without naming them."""
        for table in sorted(tables):
            entry = self._catalogue.entries.get(fold(table))
            if entry and entry.kind == "virtual" and _INDEX_WITH_TEXT.match(entry.definition):
                for column in self._catalogue.columns(table):
                    if not column.hidden and self._holds_secret(table, column.name):
                        raise StatementError(f"{table} is out of reach, since {column.name} holds a secret.")

    def holds_named_secret(self, table: str, column: str) -> bool:
        is_value = self._is_table(table) and column in self._catalogue.value_columns(table)
        return is_value and bool(self._secret_names(table))

    def named_values(self, table: str, column: str, shown: Callable[[Any], Any]) -> NamedValues:
        named = " OR ".join(f"{quote(c)} IN (SELECT value FROM json_each(?1))" for c in self._naming_columns(table))
        query = f"SELECT {quote(column)} FROM main.{quote(table)} WHERE {named} LIMIT ?2"
        rows = self._sql.execute(query, (dumps(self._secret_names(table)), limits.MAX_SQL_NAMED_SECRETS + 1))
        return NamedValues.of(shown(value) for (value,) in rows)

    def _is_table(self, name: str) -> bool:
        """Not a view: what that reads from its tables is among the statement's columns too."""
        entry = self._catalogue.entries.get(fold(name))
        return entry is not None and entry.kind != "view"

    def _naming_columns(self, table: str) -> list[str]:
        return names_and_values([column.name for column in self._catalogue.columns(table)])[0]

    def _secret_names(self, table: str) -> list[str]:
        if table not in self._names:
            names = self._names[table] = []
            for c in map(quote, self._naming_columns(table)):
                query = f"SELECT DISTINCT {c} COLLATE BINARY FROM main.{quote(table)} WHERE NOT instr({c}, ' ')"
                names += (name for (name,) in self._sql.execute(query) if self._catalogue.secrets.is_named_by(name))
        return self._names[table]

    def _may_be_text(self, table: str, column: str) -> bool:
        return self._is_table(table) and any(
            each.name == column and each.hidden != 1 and each.type.upper() not in ("INTEGER", "REAL")
            for each in self._catalogue.columns(table)
        )

    def _is_large(self, table: str) -> bool:
        return bool(self._sql.execute(f"SELECT 1 FROM main.{quote(table)} LIMIT 1 OFFSET {_FEW_ROWS}").fetchall())

    def _holds_secret(self, table: str, column: str) -> bool:
        query = f"SELECT {quote(column)} FROM main.{quote(table)} WHERE {_MAY_HOLD.format(quote(column))}"
        with closing(self._sql.execute(query)) as values:  # type: ignore[type-var]
            return any(holds_secret(value, self._catalogue.secrets) for (value,) in values)

    def _selected(self, statement: str, places: list[Place]) -> set[int] | None:
        """The positions of these columns in the result, or `None` unless the statement only selects them.

        That takes one SELECT without comments, from tables and views, in which the parser has placed every column.
        """
        if self._write or len(_BEYOND_ONE_SELECT.findall(fold(statement))) != 1:
            return None
        from signoff.toolkits.sql.sqlite.lineage import require_plain_names, secret_outputs

        try:
            require_plain_names(self._catalogue, statement)
            outputs = secret_outputs(_Marked(self._catalogue, places), statement)
        except StatementError:
            return None
        return {position for position, is_selected in enumerate(outputs) if is_selected}
