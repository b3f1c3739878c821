"""A round: the calls that were requested together, and where each of them stands."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from signoff.approvals import Approval
from signoff.gate.changes.preview import Preview
from signoff.gate.records import Intent, LateResult, Lost, Result

MAY_HAVE_HAPPENED = "The call was started, and may or may not have taken effect. Check before repeating it."


@dataclass(frozen=True)
class Call:
    """One call of a tool."""

    key: str
    """Its name within its round's host: its index, or in a run the reply's number and its index, such as `2.0`."""
    id: str
    """The caller's own id for it. Providers repeat theirs, so nothing relies on it."""
    tool: str
    arguments: str
    """JSON as the caller wrote it, which may be invalid."""
    attempts: int = 0
    """How often it was started, if it is an external call."""
    attempt_claim: str | None = None
    """The claim of the last attempt."""
    attempt_approval: str | None = None
    """The approval that the last attempt used up."""
    lost: int = 0
    """The last attempt that is known to have ended with no result."""
    result: Result | None = None

    def after(self, record: Intent | Lost | Result) -> "Call":
        """The call once this has been recorded. A late result takes the place of the one that said "unknown"."""
        if isinstance(record, Intent):
            return replace(
                self, attempts=self.attempts + 1, attempt_claim=record.claim, attempt_approval=record.approval
            )
        if isinstance(record, Lost):
            return replace(self, lost=record.attempt)
        assert self.result is None or isinstance(record, LateResult)
        return replace(self, result=record)


class StoredApproval(NamedTuple):
    """An approval, with what only the gate needs."""

    approval: Approval
    round_id: str
    call_key: str
    given_args: str
    """The arguments as the caller or the editor wrote them, before validation."""
    preview: Preview | None


@dataclass(kw_only=True)
class Round:
    """Calls that are previewed in order, and that all wait until each of their approvals is closed.

    A round was requested directly, under a `key`, or is one reply of a run, and has its `run_id`.
    """

    id: str
    key: str | None = None
    thread_id: str | None = None
    run_id: str | None = None
    apid: str | None = None
    tenant: str | None = None
    user: str | None = None
    context: str = "{}"
    """A JSON object."""
    request: str = ""
    """The message or the reason that led to the calls."""
    guards: str = ""
    """`GateConfig.guards` where it was requested."""
    follows: str | None = None
    """For a follow-up, the id of the round whose write queued it."""
    covered_by: Approval | None = None
    """That write's approval, if it had one."""
    calls: dict[str, Call] = field(default_factory=dict)
    """By key, in call order."""
    approvals: dict[str, StoredApproval] = field(default_factory=dict)
    """The latest approval of each call that has had one, by the call's key."""
    stored: bool = False
    """Whether it has rows. A run's round gets them at its first approval or write, so one that only reads has none."""

    @property
    def unanswered(self) -> list[Call]:
        return [call for call in self.calls.values() if call.result is None]

    @property
    def open_approvals(self) -> list[StoredApproval]:
        """In call order."""
        asked = (self.approvals[key] for key in self.calls if key in self.approvals)
        return [stored for stored in asked if stored.approval.state == "open"]

    @property
    def at_rest(self) -> bool:
        """Whether there is nothing to do: every call has its result, or a person has yet to decide."""
        return not self.unanswered or bool(self.open_approvals)

    def rejection(self, call: Call) -> Result | None:
        """The result of a call whose approval was rejected or has expired."""
        stored = self.approvals.get(call.key)
        if stored is None or stored.approval.state not in ("rejected", "expired"):
            return None
        approval = stored.approval
        if approval.state == "expired":
            why = "Nobody approved it in time, so it counts as rejected."
        else:
            reason = approval.decisions[-1].reason
            why = f"{approval.closed_by or 'The approver'} rejected it" + (f": {reason}" if reason else ".")
        if call.attempts:
            error = f"{MAY_HAVE_HAPPENED} It may have happened, and was not run again. {why}"
            return Result.failure(call.key, "outcome_unknown", error)
        return Result.failure(call.key, "rejected", f"The call was not run. {why}")
