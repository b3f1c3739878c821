"""A preset's `max_cost`, which covers a run and the inner runs that it calls.

Say `desk` may cost 5, has spent 1, and calls `billing`, which has no limit. Before each of billing's model calls, both
runs' charges are summed and held to desk's limit. Once billing has spent 4 it ends as `cost_limited`, and so does desk.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal

from signoff.persistence.database import Database
from signoff.runs.invocation import Invocation
from signoff.runs.journal import entries
from signoff.runs.journal.entries import Entry
from signoff.runs.journal.host import inner_id
from signoff.runs.journal.records import Delegated, Reply, Summary


def cost_limits(invocation: Invocation) -> Iterator[tuple[Invocation, float]]:
    """This run and each one that called it, if it has a `max_cost`, with that limit."""
    run: Invocation | None = invocation
    while run:
        if (limit := run.preset.preset.max_cost) is not None:
            yield run, limit
        run = run.outer


def why_too_costly(invocation: Invocation) -> str | None:
    """Why the run may make no more model calls, if it or one of its callers has reached its `max_cost`."""
    for run, limit in cost_limits(invocation):
        if (spent := _spent(run)) >= Decimal(repr(limit)):
            whose = "The run" if run is invocation else f"The run of its caller {run.log.run.apid!r}"
            inner = " with the agents that it called" if run.log.delegated else ""
            return f"{whose} has cost {spent:f}{inner}, and max_cost is {limit:g}."
    return None


def _spent(run: Invocation) -> Decimal:
    """The largest sum in any one currency. Amounts in different currencies are never added."""
    sums: dict[str | None, Decimal] = defaultdict(Decimal)
    for entry in _with_inner_runs(run.database, run.log.entries):
        if isinstance(entry.record, Reply | Summary):
            sums[entry.bill.currency] += Decimal(entry.record.charge or 0)
    return max(sums.values(), default=Decimal())


def _with_inner_runs(database: Database, own: Iterable[Entry[object]]) -> Iterator[Entry[object]]:
    """A run's entries, and the model calls of its inner runs at any depth."""
    for entry in own:
        yield entry
        if isinstance(entry.record, Delegated):
            where = "run_id = ? AND kind IN ('reply', 'summary', 'delegated')"
            with database.read() as sql:
                inner = entries.select(sql, where, (inner_id(entry.run_id, entry.record.call),))
            yield from _with_inner_runs(database, inner)
