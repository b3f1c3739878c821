"""The search index, on FTS5. Its tokenizer only splits at spaces, since the terms arrive ready made."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from signoff.crm.search import Query


class Fts5Index:
    """For each corpus, an FTS5 table by position, and a plain table that maps each position to a row's key."""

    def remove(self, connection: "Connection", corpus: str, keys: Sequence[Any]) -> None:
        """Remove the rows with these keys, if they are indexed. `corpus` is its name."""
        among = f"FROM signoff_search_{corpus}_keys WHERE row_key IN ({', '.join('?' * len(keys))})"
        positions = connection.exec_driver_sql(f"SELECT position {among} ORDER BY position", tuple(keys)).all()
        if positions:
            connection.exec_driver_sql(f"DELETE FROM signoff_search_{corpus} WHERE rowid = ?", [*map(tuple, positions)])
            connection.exec_driver_sql(f"DELETE {among}", tuple(keys))

    def add(self, connection: "Connection", corpus: str, documents: Sequence[tuple[int, Any, str]]) -> None:
        """Index rows, each a position in the results, a key, and terms joined by spaces."""
        if documents:
            keys = [(position, key) for position, key, _ in documents]
            connection.exec_driver_sql(f"INSERT INTO signoff_search_{corpus}_keys VALUES (?, ?)", keys)
            texts = [(position, text) for position, _, text in documents]
            connection.exec_driver_sql(f"INSERT INTO signoff_search_{corpus} (rowid, terms) VALUES (?, ?)", texts)

    def match(
        self, connection: "Connection", corpus: str, query: "Query", *, after: int | None, limit: int, descending: bool
    ) -> list[tuple[int, Any]]:
        """The positions and keys of the first matches past the position `after`."""
        wanted = " ".join([*(f'"{phrase}"' for phrase in query.phrases), *(f'"{start}"*' for start in query.prefixes)])
        beyond = "" if after is None else f"AND found.rowid {'<' if descending else '>'} ?"
        rows = connection.exec_driver_sql(
            f"SELECT position, row_key FROM signoff_search_{corpus} AS found"
            f" CROSS JOIN signoff_search_{corpus}_keys ON position = found.rowid"
            f" WHERE found.terms MATCH ? {beyond} ORDER BY found.rowid {'DESC' if descending else 'ASC'} LIMIT ?",
            (wanted, limit) if after is None else (wanted, after, limit),
        )
        return [(position, key) for position, key in rows.all()]
