"""The plain types of an approval: its policy, the rows that it shows, and the decisions on it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from pydantic import BaseModel

from signoff.errors import InvalidInputError

Tier = Literal["auto", "batch", "single"]
TIERS: tuple[Tier, ...] = get_args(Tier)
"""From the loosest to the strictest."""

ApprovalKind = Literal["call", "changed", "outcome_unknown"]
ApprovalState = Literal["open", "approved", "rejected", "expired", "cancelled", "edited", "resolved"]
ApprovalOutcome = Literal["waiting", "done", "failed", "asked_again", "not_run"]
Verdict = Literal["approve", "edit", "reject"]


@dataclass(frozen=True)
class ApprovalPolicy:
    """Who must agree to a call, and by when."""

    tier: Tier
    """`auto` asks nobody, `batch` may be approved together with others, `single` only by itself."""
    _: KW_ONLY
    role: str | None = None
    """A role that everyone who decides must hold. Several, separated by commas, are all needed."""
    quorum: int = 1
    """How many different people must approve. One rejection is enough."""
    expires_in: float | timedelta | None = None
    """Seconds, or a `timedelta`, after which an undecided approval counts as rejected."""
    self_approval: bool = True
    """Whether the user in whose name the call was made may vote for it."""

    def __post_init__(self) -> None:
        if self.tier not in TIERS:
            raise InvalidInputError(f"Unknown approval tier {self.tier!r}.", hint=f"Use one of {', '.join(TIERS)}.")
        if self.role is not None and not (isinstance(self.role, str) and self.role.strip()):
            raise InvalidInputError(f"role must be the name of a role, not {self.role!r}.")
        if type(self.quorum) is not int or self.quorum < 1:
            raise InvalidInputError(f"quorum must be a whole number from 1 up, not {self.quorum!r}.")
        if self.lifetime is not None and not (isinstance(self.lifetime, int | float) and 0 < self.lifetime < 1e10):
            raise InvalidInputError(f"expires_in must be a positive number of seconds, not {self.expires_in!r}.")
        if type(self.self_approval) is not bool:
            raise InvalidInputError(f"self_approval must be True or False, not {self.self_approval!r}.")
        if self.tier == "auto" and (self.role or self.quorum > 1 or not self.self_approval):
            message = "The tier 'auto' asks nobody, so it takes no role, quorum or self_approval."
            raise InvalidInputError(message, hint="Use 'single'.")

    @property
    def roles(self) -> set[str]:
        return {role.strip() for role in (self.role or "").split(",")} - {""}

    @property
    def lifetime(self) -> float | None:
        """`expires_in` as seconds."""
        return self.expires_in.total_seconds() if isinstance(self.expires_in, timedelta) else self.expires_in


@dataclass(frozen=True)
class Denial:
    """The ruling that a call may not run, whoever would approve it."""

    reason: str


def as_ruling(value: object, reason: str) -> ApprovalPolicy | Denial:
    """What a rule or a tool's approval function answered. `reason` is for the case that it is `"deny"`."""
    if isinstance(value, ApprovalPolicy | Denial):
        return value
    if value == "deny":
        return Denial(reason)
    for tier in TIERS:
        if value == tier:
            return ApprovalPolicy(tier)
    raise InvalidInputError(
        f"Unknown approval {value!r}.", hint="Use 'auto', 'batch', 'single', 'deny', an ApprovalPolicy or a function."
    )


class Change(BaseModel, defer_build=True):
    """One row that a call inserts, updates or deletes."""

    table: str
    op: Literal["insert", "update", "delete"]
    before: dict[str, Any] | None
    """The whole row as it is, or `None` for an insert."""
    after: dict[str, Any] | None
    """The whole row as it will be, or `None` for a delete."""
    key: list[str] = []
    """The columns that name the row."""
    generated: list[str] = []
    """Columns whose value is made at commit, and may differ from the one shown."""
    relative: list[str] = []
    """Counters that will move by the amount shown, from whatever they are by then."""
    ignored: list[str] = []
    """Columns that others may change while the approval waits."""


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """What a call is about to do, for rules, approval functions and summaries to judge."""

    tool: str
    args: dict[str, Any]
    """The validated arguments, as the tool's function gets them."""
    changes: Sequence[Change]
    """Every changed row, with secrets masked. They are read from the open transaction, so use them at once."""
    counts: dict[str, dict[str, int]]
    """How many rows change, by table and operation."""
    user: str | None
    tenant: str | None
    context: dict[str, Any]


class FollowUp(BaseModel, defer_build=True):
    """An external call that is made once a write has committed."""

    tool: str
    args: dict[str, Any]
    generated: list[str] = []
    """The arguments that hold a new key, a time or a random value, which will differ in the real call."""


class Decision(BaseModel, defer_build=True):
    """One person's answer to an approval."""

    verdict: Verdict
    by: str
    at: datetime
    roles: list[str] = []
    reason: str | None = None
    args: dict[str, Any] | None = None
    """The new arguments of an edit."""
    digest: str
    """The `digest` of the approval as this person saw it."""
    in_batch: bool = False


class Approval(BaseModel, defer_build=True):
    """A question about one tool call."""

    id: str
    key: str | None = None
    """The key of the direct request that made the call."""
    thread_id: str | None
    """With `run_id` and `apid`, the run that made the call. All three are `None` for a direct request."""
    run_id: str | None
    apid: str | None
    call_id: str
    requested_by: str | None = None
    """The user in whose name the call was made."""
    tenant: str | None = None
    kind: ApprovalKind
    """`call` is the first question, `changed` follows a failed recheck, `outcome_unknown` a lost external call."""
    tier: Tier
    role: str | None
    quorum: int
    self_approval: bool = True
    state: ApprovalState
    """`edited` was replaced by a new approval, and `resolved` was answered by the call's own late result."""
    outcome: ApprovalOutcome | None = None
    """What came of it, or `None` while it is open. `waiting` is approved and not run yet."""
    error: str | None = None
    """Why the call failed, was not run, or still waits."""
    error_type: str | None = None
    """The kind of `error`: a result's, such as `tool_error`. While it waits, `round_open` or an exception's name."""
    receipt_id: str | None = None
    """The record of what it wrote."""
    tool: str
    args: dict[str, Any]
    """The validated arguments, as they will run."""
    summary: str | None = None
    """The line that the tool's `summary` function gave."""
    follow_ups: list[FollowUp] = []
    request: str
    """The user's message, or the `reason`, that led to the call."""
    changes: list[Change]
    """The rows that a database tool will change. For a large change, a sample."""
    counts: dict[str, dict[str, int]]
    """How many rows change in all, by table and operation."""
    digest: str
    """A fingerprint of the tool, the arguments and every changed row."""
    note: str | None
    """Why this is asked again, with what is different."""
    decisions: list[Decision]
    requested_at: datetime
    expires_at: datetime | None
    closed_at: datetime | None

    @property
    def policy(self) -> ApprovalPolicy:
        """The policy that it was asked under."""
        lifetime = self.expires_at - self.requested_at if self.expires_at else None
        return ApprovalPolicy(
            self.tier, role=self.role, quorum=self.quorum, expires_in=lifetime, self_approval=self.self_approval
        )

    @property
    def votes(self) -> list[Decision]:
        """The approvals that count towards the quorum: one a person, from the last edit on."""
        needed = self.policy.roles
        votes: dict[str, Decision] = {}
        for decision in self.decisions:
            if decision.verdict == "edit":
                votes.clear()
            if decision.verdict != "reject" and needed.issubset(decision.roles):
                votes[decision.by.casefold()] = decision
        return list(votes.values())

    def may_be_requester(self, by: str) -> bool:
        """Whether this voter is the user who asked, or gives no name and so may be."""
        return by.strip().casefold() in ("", (self.requested_by or "").strip().casefold())

    @property
    def closed_by(self) -> str | None:
        """Who closed it, if a person did."""
        return self.decisions[-1].by if self.state in ("approved", "rejected", "edited") else None

    def _repr_html_(self) -> str:
        from signoff.display.notebook import approval_html

        return approval_html(self)
