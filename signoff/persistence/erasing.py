"""Erasing many records a few at a time, and making erased text leave a SQLite file.

Our connections have SQLite overwrite what they delete, and that is not enough. When rows move between pages, copies of
them stay in the pages' unused space, where a later delete does not reach. `VACUUM` would clear those, but it rewrites
the user's tables too, and may renumber their rows. So each of our own tables is emptied, which zeroes all its pages,
and filled again. The free pages are then overwritten, and the log, which holds old versions of pages, is emptied.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from signoff.persistence.database import Database, Sql

CONVERSATION_TABLES = (
    *("signoff_runs", "signoff_journal", "signoff_rounds", "signoff_calls"),
    *("signoff_checkpoints", "signoff_checkpoint_writes"),
)
"""Where a thread's text is, on SQLite."""

_IDS_AT_ONCE = 200
_PAGES_A_FILLER = 1_000


def pages_of(database: Database, query: str, values: Sequence[Any], column: str) -> Iterator[tuple[list[Any], str]]:
    """The ids that a `SELECT column ... WHERE ...` gives, in pages, each with its placeholders for `IN (...)`."""
    ids: list[Any] = []
    while True:
        beyond = f"AND {column} > ?" if ids else ""
        with database.read() as sql:
            rows = sql.execute(f"{query} {beyond} ORDER BY {column} LIMIT {_IDS_AT_ONCE}", [*values, *ids[-1:]])
            ids = [found for (found,) in rows.fetchall()]
        if not ids:
            return
        yield ids, ", ".join("?" * len(ids))


def overwrite_erased(database: Database, tables: Sequence[str]) -> bool:
    """Leave no trace on disk of what was erased from these tables. False if a reader still holds the log.

    It does nothing on PostgreSQL, whose vacuum and log are the server's own to manage.
    """
    if database.path is None:
        return True
    for table in database.columns(*tables):
        with database.write() as sql:
            sql.execute("PRAGMA cache_size=-2000")  # the usual size, since this rebuilds whole indexes
            sql.execute(f"CREATE TEMP TABLE signoff_copy AS SELECT * FROM {table}")
            sql.execute(f"DELETE FROM {table}")
            sql.execute(f"INSERT INTO {table} SELECT * FROM signoff_copy")
            sql.execute("DROP TABLE signoff_copy")
    with database.write(durable=True) as sql:
        _overwrite_free_pages(sql)
    with database.read() as sql:
        return not sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]


def _overwrite_free_pages(sql: Sql) -> None:
    """Use them all up, and free them again. An earlier release may have freed them with their text still in."""
    [(size,)] = sql.execute("PRAGMA page_size")
    position = 0
    while free := sql.execute("PRAGMA freelist_count").fetchall()[0][0]:
        filler = """INSERT INTO signoff_receipt_rows (receipt, position, table_name, op, data)
            VALUES (0, ?, '', '', zeroblob(?))"""
        sql.execute(filler, (position := position + 1, min(free, _PAGES_A_FILLER) * size))
    sql.execute("DELETE FROM signoff_receipt_rows WHERE receipt = 0")
