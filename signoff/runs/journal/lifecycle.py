"""How a run begins, changes hands, pauses and ends. Each function works inside its caller's transaction."""

from collections.abc import Collection

from signoff.errors import NotAllowedError
from signoff.gate import claims
from signoff.gate.recording import Recorder, give_up
from signoff.gate.records import Result
from signoff.identifiers import stamp
from signoff.persistence.database import Sql
from signoff.runs.journal import runs, tenants
from signoff.runs.journal.entries import Entry
from signoff.runs.journal.host import NONE_OPEN, inner_id, run_row
from signoff.runs.journal.log import Run, RunLog
from signoff.runs.journal.records import End, Pause, Resume, Start

_UNIQUE_VIOLATION = "23505"
_INSERT = f"""INSERT INTO signoff_runs ({runs.COLUMNS}) VALUES ({", ".join("?" * len(runs.COLUMNS.split()))})
    ON CONFLICT DO NOTHING"""


def insert(sql: Sql, run: Run, preset: str) -> None:
    """Add a run's row. A unique index lets a thread have one unfinished run, whatever races."""
    if not tenants.claim(sql, run.thread_id, run.tenant):
        raise tenants.wrong_tenant(run.thread_id, run.tenant)
    sql.execute("INSERT INTO signoff_presets VALUES (?, ?) ON CONFLICT DO NOTHING", (run.preset_digest, preset))
    if not sql.execute(_INSERT, tuple(vars(run).values())).rowcount:
        raise run.busy()


def begin(sql: Sql, run: Run, preset: str, start: Start) -> Entry[Start]:
    insert(sql, run, preset)
    return run.host.record(sql, start)


def take(sql: Sql, run: Run, claim: str) -> Entry[Resume]:
    """Claim a run that had no live owner when `run` was read, and reopen it if it failed."""
    try:
        taken = sql.execute(
            """UPDATE signoff_runs SET owner = ?, status = 'running', ready = 0, ended_at = NULL
            WHERE id = ? AND status = ? AND coalesce(owner, '') = ? AND (status != 'failed' OR NOT EXISTS (
                SELECT 1 FROM signoff_runs other WHERE other.thread_id = ? AND other.checkpoint_ns = ?
                AND other.seq > signoff_runs.seq))""",
            (claim, run.id, run.status, run.owner or "", run.thread_id, run.checkpoint_ns),
        )
    except Exception as error:
        # On PostgreSQL a newer run that has yet to commit shows only here, in the index of unfinished runs.
        if getattr(error, "sqlstate", None) == _UNIQUE_VIOLATION:
            raise run.busy() from None
        raise
    if not taken.rowcount:
        raise runs.get(sql, run.id).busy()
    return run.host.record(sql, Resume())


def release(sql: Sql, log: RunLog, *, may_pause: bool) -> Entry[Pause] | None:
    """Let go of an unfinished run, which is paused if one of its calls was asked about."""
    paused = may_pause and any(map(log.asked_for, log.unanswered))
    status, ready = ("awaiting_approval", f"CASE WHEN {NONE_OPEN} THEN 1 ELSE 0 END") if paused else ("running", "0")
    sql.execute(f"UPDATE signoff_runs SET owner = NULL, status = ?, ready = {ready} WHERE id = ?", (status, log.run.id))
    return log.run.host.record(sql, Pause()) if paused else None


def end(sql: Sql, log: RunLog, ending: End) -> Entry[End]:
    """End a run. Its approvals are closed and each call gets a result, so that the conversation stays valid.

    Its unfinished inner runs are cancelled.
    """
    run = log.run
    for key in log.delegated:
        cancel(sql, inner_id(run.id, key))
    if log.unanswered:
        log = runs.load(sql, run.id)  # decisions and late results arrive from outside
        if begun := [call.key for call in log.unanswered if call.key in log.delegated]:
            recorder = Recorder(sql, runs.round_of(sql, log), run.host, keep=False)
            for key in begun:
                why = runs.load(sql, inner_id(run.id, key)).why_stopped()
                recorder.add(Result.failure(key, "agent_stopped", why))
            log = runs.load(sql, run.id)
        give_up(sql, runs.round_of(sql, log), run.host, f"the run ended as {ending.status}")
    sql.execute(
        "UPDATE signoff_runs SET status = ?, owner = NULL, ready = 0, ended_at = ? WHERE id = ?",
        (ending.status, stamp(), run.id),
    )
    return run.host.record(sql, ending)


def cancel(sql: Sql, run_id: str, roles: Collection[str] | None = None) -> Run | None:
    """End a run from outside, and return it as it was. `None` if it had ended.

    `roles` are those of a person who cancels someone else's run. That closes its approvals as a rejection would, so it
    takes the same roles.
    """
    claims.lock(sql, run_row(run_id))
    log = runs.load(sql, run_id)
    if log.run.status not in (*runs.UNFINISHED, "queued"):
        return None
    needed = {role for approval in log.open_approvals for role in approval.policy.roles}
    if roles is not None and (missing := needed.difference(roles)):
        raise NotAllowedError(
            f"This run waits for an approval, so cancelling it takes the role {', '.join(sorted(missing))}.",
            hint="Ask someone who holds it, or the person whose run it is.",
            thread_id=log.run.thread_id,
            run_id=run_id,
        )
    end(sql, log, End("cancelled"))
    return log.run
