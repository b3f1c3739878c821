"""Recording decisions. Every entry point comes through here, so role, quorum and expiry hold for all of them."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from signoff.approvals import Approval, ApprovalState, Decision
from signoff.encoding import clean
from signoff.errors import ApprovalClosedError, InvalidInputError, NotAllowedError, StaleApprovalError
from signoff.gate.approvals import store as approvals
from signoff.gate.approvals.expiry import current, expire_if_due
from signoff.gate.approvals.policies import satisfies
from signoff.gate.config import GateConfig
from signoff.gate.hosts import host_of, locked
from signoff.persistence.database import Sql

if TYPE_CHECKING:
    from signoff.gate.approvals.edits import Edit


@dataclass(frozen=True, kw_only=True)
class GivenDecision:
    """A decision as a person gave it, before it is checked and recorded."""

    approval_id: str
    verdict: Literal["approve", "reject"]
    by: str
    roles: Collection[str] = ()
    reason: str | None = None
    args: dict[str, Any] | None = None
    """Other arguments to approve instead."""
    digest: str | None = None
    """The digest of the approval that the person was shown."""
    in_batch: bool = False


def record_decisions(config: GateConfig, answers: Sequence[GivenDecision]) -> list[Approval]:
    """Record all of these or none. Returns each approval as it then stands, or the one that replaced it."""
    database = config.database
    found = [current(database, given.approval_id) for given in answers]
    edits: list[Edit | None] = []
    for stored, given in zip(found, answers, strict=True):
        _check(stored.approval, given)
        if stored.approval.state != "open":
            raise ApprovalClosedError(stored.approval)
        if given.args is None:
            edits.append(None)
        else:
            from signoff.gate.approvals.edits import check_edit

            edits.append(check_edit(config, stored, given.args))
    with locked(database, map(host_of, found)) as sql:
        ids = [_record(sql, given, edit) for given, edit in zip(answers, edits, strict=True)]
        return [approvals.get(sql, approval_id).approval for approval_id in ids]


def _check(approval: Approval, given: GivenDecision) -> None:
    if approval.state != "open":
        return
    ids = {"thread_id": approval.thread_id, "run_id": approval.run_id, "approval_id": approval.id}
    if missing := approval.policy.roles.difference(given.roles):
        raise NotAllowedError(
            f"Approval {approval.id} can only be decided with the role {', '.join(sorted(missing))}.",
            hint="Ask someone who holds it.",
            **ids,
        )
    if given.verdict == "reject":
        return
    if not approval.self_approval and given.args is None and approval.may_be_requester(given.by):
        message = f"Approval {approval.id} needs a named person other than the one who asked for the call."
        raise NotAllowedError(message, hint="Ask someone else.", **ids)
    if given.in_batch and approval.tier == "single":
        message = f"Approval {approval.id} ({approval.tool}) has the tier 'single', so it cannot be part of a batch."
        raise InvalidInputError(message, hint="Approve it by itself.", **ids)
    if approval.quorum > 1 and not given.by.strip():
        message = (
            f"Approval {approval.id} needs {approval.quorum} different people, so each vote must say who it is `by`."
        )
        raise InvalidInputError(message, **ids)
    if given.digest not in (None, approval.digest):
        message = f"Approval {approval.id} is not the one that was shown: its digest differs."
        raise StaleApprovalError(message, hint="Look at it again before deciding.", **ids)


def _record(sql: Sql, given: GivenDecision, edit: "Edit | None") -> str:
    now = datetime.now(UTC)
    stored = approvals.get(sql, given.approval_id)
    approval, host = stored.approval, host_of(stored)
    expire_if_due(sql, stored, now)
    _check(approval, given)
    decision = Decision(
        verdict="edit" if edit else given.verdict,
        by=clean(given.by).strip(),
        at=now,
        roles=sorted(given.roles),
        reason=given.reason and clean(given.reason),
        args=edit and edit.stored.approval.args,
        digest=approval.digest,
        in_batch=given.in_batch,
    )
    state: ApprovalState = "edited" if edit else "rejected"
    if not edit and given.verdict == "approve":
        after = approval.model_copy(update={"decisions": [*approval.decisions, decision]})
        state = "approved" if satisfies(after, after.policy) else "open"
    host.record(sql, approvals.decide(sql, approval, state, decision))
    if not edit:
        return approval.id
    new = edit.stored.approval
    host.record(sql, approvals.insert(sql, edit.stored))
    if edit.seen:
        with suppress(NotAllowedError, InvalidInputError):  # the editor may have no vote under the new policy
            _record(sql, replace(given, approval_id=new.id, args=None, digest=new.digest), None)
    return new.id
