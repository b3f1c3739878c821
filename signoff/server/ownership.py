"""Who owns each thread, and the list of threads."""

from datetime import datetime

from pydantic import BaseModel

from signoff.persistence.database import Database, Sql
from signoff.results import RunStatus
from signoff.runs.journal import runs, tenants
from signoff.runs.journal.owners import is_owners
from signoff.runs.journal.search import conditions
from signoff.server import thread_names
from signoff.server.thread_names import NamedThread
from signoff.server.users import User

_TITLE_CHARS = 120
_THREAD_TABLES = ("signoff_runs", "signoff_journal", "signoff_approvals", "signoff_bills")
_UNUSED = " AND ".join(f"NOT EXISTS (SELECT 1 FROM {table} WHERE thread_id = ?)" for table in _THREAD_TABLES)
_OWNED = f"FROM signoff_threads o WHERE {is_owners('o.thread_id')} AND o.owner != '' AND o.thread_id ="

_CLAIM = f"""INSERT INTO signoff_threads (thread_id, owner, tenant, name) SELECT ?, ?, ?, ? WHERE {_UNUSED}
    AND NOT EXISTS (SELECT 1 FROM signoff_thread_tenants WHERE thread_id = ? AND tenant != ?) ON CONFLICT DO NOTHING"""


class Thread(BaseModel):
    """A conversation, as of its latest run."""

    thread_id: str
    owner: str | None
    """`None` for a conversation that was not begun through the server."""
    tenant: str | None
    title: str
    """The start of its first message."""
    apid: str
    run_id: str
    status: RunStatus
    updated_at: datetime


def owns(sql: Sql, user: User, thread_id: str) -> bool:
    """The same name in another tenant, or in none, is another person."""
    rows = sql.execute(f"SELECT owner, tenant {_OWNED} ?", (thread_id,)).fetchall()
    return [tuple(row) for row in rows] == [(user.name, user.tenant)]


def claim(database: Database, user: User, name: str) -> tuple[NamedThread, bool]:
    """The thread that this person means, and whether it is theirs. An unused one becomes theirs.

    Use from Python counts too.
    """
    with database.read() as sql:
        thread = thread_names.find(sql, user.tenant, name)
        if owns(sql, user, thread.id) and _has_runs(sql, thread.id):
            return thread, True
    # A user's own graph may keep a thread in this database that the journal knows nothing of.
    checked = thread.id
    has_checkpoints = database.checkpointer.get_tuple({"configurable": {"thread_id": checked}})
    with database.write() as sql:
        if not has_checkpoints:
            _take(sql, user, thread.id, None)
        if user.tenant and tenants.tenant_of(sql, thread.id) != user.tenant:
            _take(sql, user, thread_names.spare_id(name), name)
            thread = thread_names.find(sql, user.tenant, name)
        is_a_graphs = has_checkpoints and thread.id == checked and not _has_runs(sql, thread.id)
        return thread, owns(sql, user, thread.id) and not is_a_graphs


def _has_runs(sql: Sql, thread_id: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM signoff_runs WHERE thread_id = ? LIMIT 1", (thread_id,)).fetchall())


def _take(sql: Sql, user: User, thread_id: str, name: str | None) -> None:
    unused = (*[thread_id] * len(_THREAD_TABLES), thread_id, user.tenant or "")
    if sql.execute(_CLAIM, (thread_id, user.name, user.tenant, name, *unused)).rowcount:
        tenants.claim(sql, thread_id, user.tenant)


def page(
    sql: Sql, *, limit: int, after: str | None = None, thread_id: str | None = None, search: str = ""
) -> list[Thread]:
    """Threads, the most recently started run first. `after` is the `run_id` of the last one on the page before."""
    filters = {
        "r.seq < (SELECT seq FROM signoff_runs WHERE id = ?)": after and runs.get(sql, after).id,
        "r.thread_id = ?": thread_id,
    }
    given = {condition: value for condition, value in filters.items() if value is not None}
    latest = "r.seq = (SELECT max(seq) FROM signoff_runs WHERE thread_id = r.thread_id AND parent_id IS NULL)"
    words = conditions("m.input", search)
    said = "EXISTS (SELECT 1 FROM signoff_runs m WHERE m.thread_id = r.thread_id AND m.parent_id IS NULL AND {})"
    # Inside CASE they stay filters. As joins, hundreds of words would keep PostgreSQL's planner busy for long.
    matches = f"CASE WHEN {' AND '.join(said.format(word) for word, _ in words)} THEN true END" if words else "true"
    query = f"""SELECT r.thread_id, (SELECT owner {_OWNED} r.thread_id), r.tenant,
            (SELECT substr(input, 1, {_TITLE_CHARS}) FROM signoff_runs WHERE thread_id = r.thread_id
                ORDER BY seq LIMIT 1),
            r.apid, r.id, r.status, coalesce(r.ended_at, r.started_at)
        FROM signoff_runs r WHERE {" AND ".join([latest, *given, matches])} ORDER BY r.seq DESC LIMIT {limit:d}"""
    rows = sql.execute(query, [*given.values(), *(value for _, values in words for value in values)]).fetchall()
    return [Thread(**dict(zip(Thread.model_fields, row, strict=True))) for row in rows]
