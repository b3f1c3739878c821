"""A run as the host of its rounds: the gate's writers lock the run's row, and its records become journal entries."""

from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from signoff.gate.claims import OwnedRow
from signoff.gate.records import Asked, Decided
from signoff.persistence.database import Sql
from signoff.runs.journal import entries
from signoff.runs.journal.entries import Entry

R = TypeVar("R")


@dataclass(frozen=True)
class RunHost:
    """See `signoff.gate.hosts.Host`."""

    thread_id: str
    run_id: str

    @property
    def row(self) -> OwnedRow:
        return run_row(self.run_id)

    def record(self, sql: Sql, record: R) -> Entry[R]:
        if isinstance(record, Asked | Decided):
            *outer, _ = waiting = lineage(self.run_id)
            for run_id in waiting if isinstance(record, Decided) else ():
                _mark_ready(sql, run_id)
            for run_id in outer:  # the runs that called this one wait for its approvals too
                entries.append(sql, self.thread_id, run_id, record)
        return entries.append(sql, self.thread_id, self.run_id, record)


def inner_id(run_id: str, call_key: str) -> str:
    """The id of the run that a call of another agent begins. It names its callers, so finding them takes no query."""
    return f"{run_id}_{call_key}"


def lineage(run_id: str) -> list[str]:
    """The ids of the runs that called this one, the outermost first, and then its own."""
    return list(accumulate(run_id.split("_"), inner_id))


def run_row(run_id: str) -> OwnedRow:
    """An inner run is locked and owned through the outermost run's row."""
    return OwnedRow("signoff_runs", lineage(run_id)[0])


NONE_OPEN = """NOT EXISTS (
    SELECT 1 FROM signoff_approvals a WHERE a.thread_id = signoff_runs.thread_id AND a.state = 'open'
    AND substr(a.run_id || '_', 1, length(signoff_runs.id) + 1) = signoff_runs.id || '_')"""
"""A condition on a run's row: neither it nor one of its inner runs has an open approval."""


def _mark_ready(sql: Sql, run_id: str) -> None:
    """Keep the flag by which recovery finds decided runs without reading every paused one."""
    ready = f"CASE WHEN status = 'awaiting_approval' AND {NONE_OPEN} THEN 1 ELSE 0 END"
    sql.execute(f"UPDATE signoff_runs SET ready = {ready} WHERE id = ?", (run_id,))
