"""Indexing the queue of changed rows, and answering a search from the index and the queue together."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import sqlalchemy as sa

from signoff.crm.search.documents import Corpus
from signoff.crm.search.postgres_index import GinIndex
from signoff.crm.search.sqlite_index import Fts5Index
from signoff.crm.search.words import Query
from signoff.errors import DatabaseBusyError
from signoff.persistence.database import Database
from signoff.persistence.tool_session import current_tool_session, running_tool

SMALL_BACKLOG = 16
"""Up to this many queued rows are tested directly, so that a search need not wait for the write lock."""

_BATCH = 5_000


def catch_up(
    database: Database, corpus: Corpus, *, leave: int = 0, progress: Callable[[int, int], None] | None = None
) -> None:
    """Index the queued rows if there are more than `leave`, in short transactions that let other writers in."""
    tool = running_tool()
    if tool is not None and tool.writable:
        return
    queue = corpus.queue
    with database.read() as sql:
        [(first, last)] = sql.execute(f"SELECT (SELECT min(id) FROM {queue}), (SELECT max(id) FROM {queue})")
    if first is None or last - first < leave:
        return
    done = first - 1
    with suppress(DatabaseBusyError):  # the caller's session holds the write lock; `find` reads the queue instead
        while done < last:
            done = copy_context().run(_index_batch, database, corpus) or last
            if progress:
                progress(min(done, last) - first + 1, last - first + 1)


def _index_batch(database: Database, corpus: Corpus) -> int | None:
    """Index one batch. Returns the id of its last queue entry, or `None` if the queue was empty."""
    current_tool_session.set(None)  # lifts a read tool's read-only limit, for the index alone
    with database.engine.begin() as connection:
        database.lock_for_writing(connection)
        entries = connection.exec_driver_sql(f"{_entries(corpus)} LIMIT {_BATCH}").all()
        if not entries:
            return None
        positions = _positions(corpus, entries)
        documents = corpus.documents(connection, list(positions))
        _index(database).remove(connection, corpus.name, list(positions))
        _index(database).add(connection, corpus.name, sorted((positions[k], k, text) for k, text in documents.items()))
        last = int(entries[-1][0])
        # One by one: on PostgreSQL an entry with a lower id may have been committed since these were read.
        connection.execute(
            sa.text(f"DELETE FROM {corpus.queue} WHERE id = :id"), [{"id": entry} for entry, _ in entries]
        )
    return last


def find(
    database: Database, connection: sa.Connection, corpus: Corpus, query: Query, *, after: int | None, limit: int
) -> list[tuple[int, Any]]:
    """The positions and keys of the first `limit` matches that come after the position `after`."""
    if not query:
        return []
    # The queue is read first: a row that someone indexes in between is then seen twice, rather than not at all.
    queued = _positions(corpus, connection.exec_driver_sql(_entries(corpus)).all())
    indexed = _index(database).match(
        connection, corpus.name, query, after=after, limit=limit + len(queued), descending=corpus.newest_first
    )
    hits = [(position, key) for position, key in indexed if key not in queued]
    keys = [k for k, at in queued.items() if after is None or (at < after if corpus.newest_first else at > after)]
    for start in range(0, len(keys), _BATCH):
        documents = corpus.documents(connection, keys[start : start + _BATCH])
        hits += [(queued[key], key) for key, document in documents.items() if query.matches(document)]
    return sorted(hits, reverse=corpus.newest_first)[:limit]


def _entries(corpus: Corpus) -> str:
    return f"SELECT id, row_key FROM {corpus.queue} ORDER BY id"


def _positions(corpus: Corpus, entries: Any) -> dict[Any, int]:
    return {key: entry if corpus.newest_first else key for entry, key in entries}


def _index(database: Database) -> Fts5Index | GinIndex:
    return Fts5Index() if database.path else GinIndex()
