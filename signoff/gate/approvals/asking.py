"""Turning planned calls into approvals, with the rows that they would change."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from signoff.approvals import Approval, Denial
from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.gate.approvals.judging import Judgement, judge, proposal_of, reads_rows
from signoff.gate.approvals.policies import strictest
from signoff.gate.approvals.summaries import summary_of
from signoff.gate.changes.preview import NO_CHANGE, Preview
from signoff.gate.planning import NeedsApproval, PlannedCall, Planner, ReadyCall, UnknownToolError, WaitingCall
from signoff.gate.receipts import undo_in
from signoff.gate.records import Result
from signoff.gate.rounds import Round, StoredApproval
from signoff.identifiers import fingerprint
from signoff.tools.outcome import Outcome
from signoff.tools.tool import BoundTool

if TYPE_CHECKING:
    from signoff.gate.sandbox.interface import Sandbox


class Review(NamedTuple):
    """What was made of a database call's rows while its transaction held them."""

    judgement: Judgement | None
    """`None` if the ruling does not depend on them."""
    summary: str | None
    notes: Sequence[str] = ()
    """For an undo, what it cannot take back."""


def review(planner: Planner, bound: BoundTool, sandbox: "Sandbox", *, for_approver: bool = True) -> Review:
    """Unless an approver will see these rows, only the judgement is made."""
    from signoff.gate.changes.changed_rows import ChangedRows

    judged = reads_rows(planner.config.rules, bound)
    if not (judged or (for_approver and bound.tool.summary)):
        return Review(None, None)
    rows, undo = ChangedRows(sandbox, bound.ctx.secrets), undo_in(bound)
    proposal = proposal_of(bound, rows, rows.counts if judged or not undo else None)  # an undo's summary needs none
    judgement = judge(planner.config.rules, bound, proposal) if judged else None
    summary = summary_of(bound, proposal, rows.secret_values) if for_approver else None
    return Review(judgement, summary, undo.notes if undo else ())


def build_approvals(planner: Planner, plan: Sequence[PlannedCall]) -> tuple[list[StoredApproval], list[Result]]:
    """An approval for each call that needs one. A call that fails its trial, or is denied, gets its result instead."""
    tried = _try(planner, plan)
    now = datetime.now(UTC)
    asked, failed = [], []
    for needed in (planned for planned in plan if isinstance(planned, NeedsApproval)):
        preview, reviewed = tried.get(needed.call.key, (None, None))
        if isinstance(preview, Outcome):
            # One that ran, but could never match a preview, may still turn out to need none.
            if reviewed is None or approval_for(planner, needed, None, reviewed, now) is not None:
                failed.append(Result.of(needed.call.key, preview))
        elif isinstance(made := approval_for(planner, needed, preview, reviewed, now), Result):
            failed.append(made)
        elif made:
            asked.append(made)
    return asked, failed


def approval_for(
    planner: Planner, needed: NeedsApproval, preview: Preview | None, reviewed: Review | None, now: datetime
) -> StoredApproval | Result | None:
    """The approval for a call that has been tried, its result if it is denied, or `None` if its rows need nobody."""
    if reviewed and reviewed.judgement:
        ruling, reasons = reviewed.judgement
        planner.note_ruling(needed.call, ruling)
        if isinstance(ruling, Denial):
            return Result.failure(needed.call.key, "denied", ruling.reason)
        note = "\n".join(filter(None, [needed.note, " ".join(reasons)])) or None
        needed = replace(needed, policy=strictest(needed.policy, ruling), note=note)
    if needed.policy.tier == "auto":
        return None
    if reviewed and reviewed.notes:
        needed = replace(needed, note="\n".join(filter(None, [needed.note, *reviewed.notes])))
    return new_approval(planner.round, needed, preview, now, reviewed.summary if reviewed else None)


def new_approval(
    round: Round,
    needed: NeedsApproval,
    preview: Preview | None = None,
    now: datetime | None = None,
    summary: str | None = None,
) -> StoredApproval:
    call, policy, args, now = needed.call, needed.policy, needed.bound.arguments.shown, now or datetime.now(UTC)
    given_args = needed.given_args
    if round.follows:  # nobody typed these, so they may hold the database's secrets
        given_args, args = dumps(args), needed.bound.ctx.secrets.hide_value(args)
    notes = needed.note, NO_CHANGE if preview and not (preview.counts or preview.follow_ups) else None
    approval = Approval(
        id=os.urandom(8).hex(),
        key=round.key,
        thread_id=round.thread_id,
        run_id=round.run_id,
        apid=round.apid,
        call_id=call.id,
        requested_by=round.user,
        tenant=round.tenant,
        kind=needed.kind,
        tier=policy.tier,
        role=policy.role,
        quorum=policy.quorum,
        self_approval=policy.self_approval,
        summary=summary if preview else summary_of(needed.bound),
        state="open",
        tool=call.tool,
        args=args,
        request=round.request,
        changes=preview.changes if preview else [],
        counts=preview.counts if preview else {},
        follow_ups=preview.follow_ups if preview else [],
        digest=fingerprint([call.tool, args, preview and preview.digest]),
        note="\n".join(filter(None, notes)) or None,
        decisions=[],
        requested_at=now,
        expires_at=now + timedelta(seconds=policy.lifetime) if policy.lifetime else None,
        closed_at=None,
    )
    return StoredApproval(approval, round.id, call.key, given_args, preview)


def _try(planner: Planner, plan: Sequence[PlannedCall]) -> dict[str, tuple[Preview | Outcome, Review | None]]:
    """Try the round's database calls, as far as the last that needs a preview: each sees what the earlier ones did."""
    last = max((index for index, planned in enumerate(plan) if _needs_preview(planned)), default=-1)
    writes = {
        planned.call.key: bound
        for planned in plan[: last + 1]
        if (bound := _as_it_would_run(planner, planned)) and bound.tool.effect == "database"
    }
    if not writes:
        return {}
    from signoff.gate.trials import try_round

    bounds, reviews = list(writes.values()), {}

    def inspect(index: int, sandbox: "Sandbox") -> None:
        reviews[index] = review(planner, bounds[index], sandbox)

    previews = try_round(planner.database, bounds, inspect, ignore=planner.config.ignore)
    return {key: (previews[index], reviews.get(index)) for index, key in enumerate(writes)}


def _needs_preview(planned: PlannedCall) -> bool:
    return isinstance(planned, NeedsApproval) and planned.bound.tool.effect == "database"


def _as_it_would_run(planner: Planner, planned: PlannedCall) -> BoundTool | None:
    if isinstance(planned, ReadyCall | NeedsApproval):
        return planned.bound
    if not isinstance(planned, WaitingCall):
        return None
    stored = planner.round.approvals[planned.call.key]
    try:
        return planner.prepare(planned.call, stored.given_args, stored.approval.args).bound
    except (InvalidInputError, UnknownToolError):
        return None
