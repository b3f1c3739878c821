"""Taking a round forward: opening its approvals, and once they are all closed, running its calls.

Every caller of the gate comes through `ask` and `run`. Both raise `StateChangedError` if the round has changed since
the caller read it, as when it was cancelled. The caller then reads it again and makes a new plan.
"""

import time
from collections.abc import Callable, Sequence

from signoff.gate.approvals.asking import build_approvals
from signoff.gate.caller import Caller, recording, result_of
from signoff.gate.committing import commit_writes
from signoff.gate.external import run_external
from signoff.gate.planning import NeedsApproval, PlannedCall, ReadyCall, RefusedCall, WaitingCall
from signoff.gate.reads import run_reads


def must_wait(plan: Sequence[PlannedCall]) -> bool:
    """Whether a person must decide something before any call of the round runs."""
    return any(isinstance(planned, NeedsApproval | WaitingCall) for planned in plan)


def ask(caller: Caller, plan: Sequence[PlannedCall]) -> None:
    """Preview the calls that need approval, and open their approvals together."""
    asked, failed = build_approvals(caller.planner, plan)
    if failed:
        asked = []  # a failed write may rule out other calls or change their rows, so the next plan asks
    if asked:
        # An edit plans the round again in another process, which must not try a call that this caller refuses.
        unasked = (planned for planned in plan if planned.call.key not in caller.planner.round.approvals)
        failed += [planned.result for planned in unasked if isinstance(planned, RefusedCall)]
    if keys := [*(stored.call_key for stored in asked), *(result.call for result in failed)]:
        with recording(caller, *keys) as recorder:
            for result in failed:
                recorder.add(result)
            for stored in asked:
                recorder.ask(stored)
    else:
        caller.committed([])  # only rulings are new, and they call for a new plan


def run(
    caller: Caller, plan: Sequence[PlannedCall], external: Callable[[Caller, ReadyCall], None] = run_external
) -> None:
    """Run the calls in order: consecutive reads in parallel, and all the writes together where the first stands."""
    for planned in plan:
        if isinstance(planned, RefusedCall):
            with recording(caller, planned.call.key, keep=False) as recorder:
                recorder.add(planned.result)
    for group in _groups(plan):
        if caller.stopping:
            return
        effect = group[0].bound.tool.effect
        if effect == "read":
            _read(caller, group)
        elif effect == "database":
            commit_writes(caller, group)
        else:
            external(caller, group[0])
        result = caller.planner.round.calls[group[0].call.key].result
        if result is None or (effect == "database" and result.error is not None):
            return  # the later calls wait for a new approval, or need a new plan since the writes have failed
        caller.between_calls()


def _groups(plan: Sequence[PlannedCall]) -> list[list[ReadyCall]]:
    groups: list[list[ReadyCall]] = []
    writes: list[ReadyCall] = []
    for ready in (planned for planned in plan if isinstance(planned, ReadyCall)):
        effect = ready.bound.tool.effect
        if effect == "database":
            groups += [] if writes else [writes]
            writes.append(ready)
        elif effect == "read" and groups and groups[-1][0].bound.tool.effect == "read":
            groups[-1].append(ready)
        else:
            groups.append([ready])
    return groups


def _read(caller: Caller, group: list[ReadyCall]) -> None:
    for ready in group:
        caller.call_started(ready.call)
    began = time.monotonic()
    for ended in run_reads([ready.bound for ready in group], loop=caller.loop):
        with recording(caller, *(group[index].call.key for index in ended), keep=False) as recorder:
            for index, outcome in ended.items():
                recorder.add(result_of(caller, group[index], outcome, began))
