"""Submitted runs: waiting their turn, starting, and changing hands between workers."""

from signoff.gate import claims
from signoff.persistence.database import Database, Sql
from signoff.runs.journal import entries, lifecycle, runs
from signoff.runs.journal.log import Run
from signoff.runs.journal.records import Start

_NO_PROGRESS = ("start", "resume", "intent", "lost")
_OF_THREAD = f"SELECT ready, {runs.COLUMNS} FROM signoff_runs WHERE thread_id = ?"
_HEADS = f"""({_OF_THREAD} AND status IN {runs.UNFINISHED} AND parent_id IS NULL)
    UNION ALL ({_OF_THREAD} AND status = 'queued' ORDER BY seq LIMIT 1)"""


def due(database: Database, thread_id: str) -> Run | None:
    """The run of this thread that a worker should go on with, unless a live process owns it."""
    with database.read() as sql:
        heads = _heads(sql, thread_id)
    if len(heads) < 2:
        return _first_due(heads)
    with database.write() as sql:
        # The lock waits for an ending under way, whose trigger may have missed a turn that was queued just now.
        claims.lock(sql, *(run.host.row for run, _ in heads if run.status != "queued"))
        return due_now(sql, thread_id)


def due_now(sql: Sql, thread_id: str) -> Run | None:
    """`due`, which does not wait for an ending under way."""
    return _first_due(_heads(sql, thread_id))


def _heads(sql: Sql, thread_id: str) -> list[tuple[Run, int]]:
    """The thread's unfinished runs and then its next queued one, each with its `ready`."""
    rows = sql.execute(_HEADS, (thread_id, thread_id)).fetchall()
    return sorted(((Run(*row), ready) for ready, *row in rows), key=lambda head: head[0].status == "queued")


def _first_due(heads: list[tuple[Run, int]]) -> Run | None:
    for run, ready in heads:
        return run if run.submitted and (ready or run.status != "awaiting_approval") else None
    return None


def start(sql: Sql, run: Run, preset: str | None = None) -> entries.Entry[Start]:
    """Begin a queued run under its `owner`, with the snapshot that its `preset_digest` now names, if that is new."""
    if preset is not None:
        sql.execute("INSERT INTO signoff_presets VALUES (?, ?) ON CONFLICT DO NOTHING", (run.preset_digest, preset))
    started = sql.execute(
        f"""UPDATE signoff_runs SET status = 'running', owner = ?, preset_digest = ? WHERE id = ? AND status = 'queued'
        AND NOT EXISTS (SELECT 1 FROM signoff_runs WHERE thread_id = ? AND status IN {runs.UNFINISHED})""",
        (run.owner, run.preset_digest, run.id, run.thread_id),
    )
    if not started.rowcount:
        raise run.busy()
    run.status = "running"
    return run.host.record(sql, Start())


def reopen(sql: Sql, run: Run) -> None:
    """Give a failed run back to the workers. Letting go of it is what queues its job."""
    lifecycle.take(sql, run, "reopening")
    lifecycle.release(sql, runs.load(sql, run.id), may_pause=False)


def last_entry(sql: Sql, thread_id: str) -> int:
    query = "SELECT coalesce(max(seq), 0) FROM signoff_journal WHERE thread_id = ?"
    return int(sql.execute(query, (thread_id,)).fetchall()[0][0])


def fruitless_attempts(sql: Sql, run_id: str) -> int:
    """How many times in a row the run was taken up and neither it nor an inner run recorded any progress."""
    query = f"""SELECT count(*) FROM signoff_journal WHERE run_id = ? AND kind IN ('start', 'resume') AND seq > (
        SELECT coalesce(max(seq), 0) FROM signoff_journal WHERE kind NOT IN {_NO_PROGRESS} AND run_id IN (
            SELECT id FROM signoff_runs WHERE thread_id = (SELECT thread_id FROM signoff_runs WHERE id = ?)
            AND status IN {runs.UNFINISHED}))"""
    return int(sql.execute(query, (run_id, run_id)).fetchall()[0][0])


def revoke(sql: Sql, owners: list[str]) -> int:
    """Take runs from these claims, which can then write no more. One in mid-transaction is left for the next try."""
    query = """UPDATE signoff_runs SET owner = NULL WHERE id IN (
        SELECT id FROM signoff_runs WHERE status = 'running' AND owner = ANY(?) FOR UPDATE SKIP LOCKED)"""
    return sql.execute(query, (owners,)).rowcount
