"""Periodic maintenance. Every worker does all of it, so there is no leader."""

from datetime import UTC, datetime, timedelta

from dbos import DBOS

from signoff.logs import get_logger
from signoff.persistence.database import Database
from signoff.runs.journal import queued
from signoff.workers.lookout import CHANNEL
from signoff.workers.roster import Roster

KEEP_FINISHED = timedelta(minutes=5)
"""Longer than a rate's period, since the limiter counts finished permits."""

_AT_ONCE = 1_000
_STATE = """SELECT (SELECT sum(numbackends) > 0.8 * current_setting('max_connections')::int FROM pg_stat_database),
    ARRAY(SELECT owner FROM signoff_runs WHERE status = 'running' AND submitted = 1 AND owner IS NOT NULL),
    ARRAY(SELECT DISTINCT executor_id FROM dbos.workflow_status WHERE status = 'PENDING' AND queue_name = ANY(?))"""
"""Whether the server is short of connections, the claims on submitted runs, and the workers that have a job."""
_log = get_logger("signoff.worker")


def attend(database: Database, roster: Roster, queues: list[str]) -> None:
    """Look for what cannot wait. For an idle worker among idle workers, that is one statement."""
    with database.read() as sql:
        [(short, claims, workers)] = sql.execute(_STATE, (queues,)).fetchall()
    if short:  # six busy workers can reach PostgreSQL's default limit
        database.rest()
    if claims or workers:
        _take_over(database, roster, claims, set(workers))


def _take_over(database: Database, roster: Roster, claims: list[str], busy: set[str]) -> None:
    """Hand back the runs and the jobs of workers that are gone. DBOS by itself would wait for them to return."""
    owners = {claim: claim.partition(":")[0] for claim in claims}
    processes, workers = roster.gone(set(owners.values()), busy - {roster.name})
    if processes:
        with database.write() as sql:
            revoked = queued.revoke(sql, [owner for owner, process in owners.items() if process in processes])
        if revoked:
            _log.warning("Took %d runs from processes that have died or frozen.", revoked)
    if workers and (jobs := DBOS.recover_workflows(sorted(workers))):
        _log.warning("Queued again %d jobs of %s.", len(jobs), ", ".join(sorted(workers)))
        with database.read() as sql:
            sql.execute("SELECT pg_notify(?, '0 ' || current_schema)", (CHANNEL,))


def prune(queues: list[str]) -> bool:
    """Delete some finished jobs, since the journal is the record. Returns whether there may be more."""
    finished = DBOS.list_workflows(
        queue_name=queues,
        status=["SUCCESS", "ERROR", "CANCELLED"],
        completed_before=(datetime.now(UTC) - KEEP_FINISHED).isoformat(),
        limit=_AT_ONCE,
        load_input=False,
        load_output=False,
    )
    if finished:
        DBOS.delete_workflows([job.workflow_id for job in finished])
    return len(finished) == _AT_ONCE
