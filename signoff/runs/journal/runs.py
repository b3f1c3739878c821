"""Reading `signoff_runs` and `signoff_presets`."""

from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from signoff.errors import NotFoundError
from signoff.gate import store as rounds
from signoff.gate.approvals import store as approvals
from signoff.gate.approvals.expiry import read_current
from signoff.gate.records import Asked
from signoff.gate.rounds import Round
from signoff.identifiers import stamp
from signoff.persistence.database import Database, Sql
from signoff.runs.journal import entries
from signoff.runs.journal.log import Run, RunLog
from signoff.runs.journal.records import End, Pause, Resume, Start
from signoff.runs.journal.search import conditions

COLUMNS = ", ".join(column.name for column in fields(Run))
UNFINISHED = ("running", "awaiting_approval")
_READS = 4
"""Each one more is needed only if the run paused or ended again between two statements."""


def select(sql: Sql, clause: str, parameters: Sequence[Any] = ()) -> list[Run]:
    return [Run(*row) for row in sql.execute(f"SELECT {COLUMNS} FROM signoff_runs {clause}", parameters).fetchall()]


def get(sql: Sql, run_id: str) -> Run:
    for run in select(sql, "WHERE id = ?", (run_id,)):
        return run
    raise NotFoundError(f"There is no run {run_id!r} in this database.", hint="List the runs.", run_id=run_id)


def exists(sql: Sql, run_id: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM signoff_runs WHERE id = ?", (run_id,)).fetchall())


def load(sql: Sql, run_id: str) -> RunLog:
    # Each read is at least as new as the one before, so the run and its approvals cover every entry.
    for _ in range(_READS):
        found = entries.select(sql, "run_id = ?", (run_id,))
        run = get(sql, run_id)
        if _covers(found, run):
            break
    asked = [entry.record.approval for entry in found if isinstance(entry.record, Asked)]
    stored = approvals.of_run(sql, run_id) if asked else []
    own = {each.approval.id for each in stored}
    return RunLog(run, found, [*stored, *(approvals.get(sql, inner) for inner in asked if inner not in own)])


def current_log(database: Database, run_id: str) -> RunLog:
    """`load`, once any of the run's approvals whose time is up has been closed."""
    return read_current(database, lambda sql: load(sql, run_id), lambda log: log.open_approvals)


def reload(sql: Sql, log: RunLog) -> RunLog:
    """The run as it is now. Whatever happens to its calls and approvals adds an entry, so a count tells if any did."""
    query = f"SELECT (SELECT count(*) FROM signoff_journal WHERE run_id = ?), {COLUMNS} FROM signoff_runs WHERE id = ?"
    for count, *row in sql.execute(query, (log.run.id, log.run.id)).fetchall():
        if count == len(log.entries):
            log.run = Run(*row)
            return log
    return load(sql, log.run.id)


def _covers(found: list[entries.Entry[object]], run: Run) -> bool:
    """False if the run paused or ended after its entries were read: it would show no approval, or no answer."""
    mark = next((entry.record for entry in reversed(found) if isinstance(entry.record, Resume | Pause | End)), None)
    return run.status in ("queued", "running") or isinstance(mark, Pause if run.status == "awaiting_approval" else End)


def start_of(sql: Sql, run_id: str) -> Start:
    """The run's first record, which a queued run that was cancelled lacks."""
    found = entries.select(sql, "run_id = ? AND kind = 'start'", (run_id,))
    return found[0].record if found and isinstance(found[0].record, Start) else Start()


def round_of(sql: Sql, log: RunLog) -> Round:
    """The run's latest round, with its calls as the gate has stored them, if it has."""
    round = log.new_round()
    if calls := rounds.calls_of(sql, round.id):
        round.calls, round.guards, round.stored = calls, rounds.guards_of(sql, round.id), True
    return round


def unfinished(sql: Sql, thread_id: str) -> list[Run]:
    """Without inner runs, which go on and end with their callers."""
    return select(sql, f"WHERE thread_id = ? AND status IN {UNFINISHED} AND parent_id IS NULL", (thread_id,))


def next_queued(sql: Sql, thread_id: str) -> Run | None:
    return next(iter(select(sql, "WHERE thread_id = ? AND status = 'queued' ORDER BY seq LIMIT 1", (thread_id,))), None)


def under_way(sql: Sql, thread_id: str) -> list[Run]:
    """`unfinished` and then `next_queued`, at one moment, so that a run which is starting is not missed."""
    clause = f"""WHERE seq IN (
        SELECT seq FROM signoff_runs WHERE thread_id = ? AND status IN {UNFINISHED} AND parent_id IS NULL
        UNION ALL SELECT min(seq) FROM signoff_runs WHERE thread_id = ? AND status = 'queued')"""
    return sorted(select(sql, clause, (thread_id, thread_id)), key=lambda run: run.status == "queued")


def latest(sql: Sql, thread_id: str) -> Run | None:
    """The thread's unfinished run, or else its last that is not queued."""
    clause = "WHERE thread_id = ? AND status != 'queued' AND parent_id IS NULL ORDER BY seq DESC LIMIT 1"
    return next(iter(unfinished(sql, thread_id) or select(sql, clause, (thread_id,))), None)


def require_latest(sql: Sql, thread_id: str) -> Run:
    """The thread's unfinished run, or else its next queued one, or else its last."""
    run = next(iter(under_way(sql, thread_id)), None) or latest(sql, thread_id)
    if run is None:
        hint = "Check the thread's id and the database."
        raise NotFoundError(f"Thread {thread_id!r} has no runs in this database.", hint=hint, thread_id=thread_id)
    return run


def is_followed(sql: Sql, run: Run) -> bool:
    """Whether a later run has begun on its thread."""
    query = """SELECT 1 FROM signoff_runs WHERE thread_id = ? AND seq > (SELECT seq FROM signoff_runs WHERE id = ?)
        AND parent_id IS NULL LIMIT 1"""
    return bool(sql.execute(query, (run.thread_id, run.id)).fetchall())


def with_input(sql: Sql, thread_id: str, input_key: str) -> Run | None:
    return next(iter(select(sql, "WHERE thread_id = ? AND input_key = ?", (thread_id, input_key))), None)


def with_entry(sql: Sql, thread_id: str, seq: int) -> list[Run]:
    clause = "WHERE id = (SELECT run_id FROM signoff_journal WHERE seq = ? AND thread_id = ?)"
    return select(sql, clause, (seq, thread_id))


def in_namespace(sql: Sql, thread_id: str, checkpoint_ns: str) -> list[Run]:
    return select(sql, "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_ns != ''", (thread_id, checkpoint_ns))


def of_task(sql: Sql, thread_id: str, task: str) -> list[Run]:
    """The runs that one task of a parent graph started. LangGraph numbers the namespaces after the first."""
    clause = "WHERE thread_id = ? AND substr(checkpoint_ns, 1, ?) = ? ORDER BY seq"
    return select(sql, clause, (thread_id, len(task), task))


def recoverable(sql: Sql) -> list[Run]:
    """The top-level runs that are under way or decided, but not the workers'. Some may have a live owner."""
    found = select(sql, "WHERE status = 'running' ORDER BY seq") + select(sql, "WHERE ready = 1 ORDER BY seq")
    return [run for run in found if not (run.checkpoint_ns or run.submitted)]


def page(
    sql: Sql,
    *,
    limit: int,
    status: str | None = None,
    thread_id: str | None = None,
    apid: str | None = None,
    tenant: str | None = None,
    user: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    search: str | None = None,
    after: str | None = None,
) -> list[Run]:
    """Newest first. `since` is the first moment that counts, and `until` the first that does not."""
    filters = {
        # `|| ''` keeps the planner off a column's index where another filter is narrower.
        "status || '' = ?" if thread_id else "status = ?": None if status == "ready" else status,
        "thread_id = ?": thread_id,
        "tenant || '' = ?" if thread_id else "tenant = ?": tenant,
        "apid || '' = ?" if thread_id or status else "apid = ?": apid,
        "requested_by || '' = ?" if thread_id else "requested_by = ?": user,
        "started_at >= ?": since and stamp(since),
        "started_at < ?": until and stamp(until),
        "seq < (SELECT seq FROM signoff_runs WHERE id = ?)": after and get(sql, after).id,
    }
    given = {condition: value for condition, value in filters.items() if value is not None}
    words = conditions("input", search or "", ids=("thread_id", "id"))
    where = " AND ".join(["ready = 1" if status == "ready" else "1 = 1", *given, *(word for word, _ in words)])
    values = [*given.values(), *(value for _, values in words for value in values)]
    return select(sql, f"WHERE {where} ORDER BY seq DESC LIMIT {limit:d}", values)


def preset_of(sql: Sql, run: Run) -> str:
    """The JSON of the preset as it was when the run began."""
    [(preset,)] = sql.execute("SELECT preset FROM signoff_presets WHERE digest = ?", (run.preset_digest,)).fetchall()
    return str(preset)
