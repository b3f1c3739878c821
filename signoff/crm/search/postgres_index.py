"""The search index on PostgreSQL: a GIN index of each row's terms.

The index finds the rows that have every term, and a substring test then checks the order of the terms. PostgreSQL's own
phrase search cannot do that, since it stops at a row's 16,383rd word.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from signoff.crm.search import Query

_NEAR_ROWS = 1_000
_LEXEME_CHARS = 100
_MAX_LEXEME_BYTES = 500_000
_ANYTHING = "¶"
"""Indexed in place of a row's terms if they do not fit a tsvector. Every query tests such rows."""


class GinIndex:
    """For each corpus, one table of positions, keys and terms. Its methods are those of `Fts5Index`."""

    def remove(self, connection: "Connection", corpus: str, keys: Sequence[Any]) -> None:
        connection.exec_driver_sql(f"DELETE FROM signoff_search_{corpus} WHERE row_key = ANY(%s)", ([*keys],))

    def add(self, connection: "Connection", corpus: str, documents: Sequence[tuple[int, Any, str]]) -> None:
        if documents:
            connection.exec_driver_sql(
                f"INSERT INTO signoff_search_{corpus} VALUES (%s, %s, %s, array_to_tsvector(string_to_array(%s, ' ')))",
                [(position, key, f" {text} ", _lexemes(text)) for position, key, text in documents],
            )

    def match(
        self, connection: "Connection", corpus: str, query: "Query", *, after: int | None, limit: int, descending: bool
    ) -> list[tuple[int, Any]]:
        wanted = [f"'{term[:_LEXEME_CHARS]}'" for phrase in query.phrases for term in phrase.split(" ")]
        wanted += [f"'{start[:_LEXEME_CHARS]}':*" for start in query.prefixes]
        texts = [*(f" {phrase} " for phrase in query.phrases), *(f" {start}" for start in query.prefixes)]
        tests = " AND ".join(["lexemes @@ %s::tsquery", *["strpos(terms, %s) > 0"] * len(texts)])
        values = (f"{' & '.join(wanted)} | '{_ANYTHING}'", *texts)
        beyond = "true" if after is None else f"position {'<' if descending else '>'} {after:d}"
        rows = f"FROM signoff_search_{corpus} WHERE {beyond}"
        order = f"ORDER BY position {'DESC' if descending else 'ASC'}"
        # A common word fills the page from the next few rows, and a rare one needs the index. The planner cannot tell
        # which is which, and would read the whole table in order.
        for candidates in (f"SELECT * {rows} {order} LIMIT {_NEAR_ROWS}", f"SELECT * {rows}"):
            page = connection.exec_driver_sql(
                f"WITH hits AS MATERIALIZED (SELECT position, row_key FROM ({candidates}) AS c WHERE {tests})"
                f" SELECT * FROM hits {order} LIMIT {limit:d}",
                values,
            ).all()
            if len(page) == limit:
                break
        return [(position, key) for position, key in page]


def _lexemes(text: str) -> str:
    lexemes = " ".join({term[:_LEXEME_CHARS] for term in text.split(" ") if term})
    return lexemes if len(lexemes.encode()) <= _MAX_LEXEME_BYTES else _ANYTHING
