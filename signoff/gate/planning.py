"""What to do next with each call that has no result: run it, ask about it, wait, or refuse it.

The plan follows from the stored round and from the tools as they are now, and from nothing else. So any process comes
to the same plan after a crash, and a tool that was redeployed during a pause is held to both its old and its new rules.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from signoff.approvals import ApprovalKind, ApprovalPolicy, Denial
from signoff.encoding import loads
from signoff.errors import AgentPresetResolutionError, InvalidInputError
from signoff.gate.approvals.judging import Judgement, judge, proposal_of, reads_rows
from signoff.gate.approvals.notes import NOTES
from signoff.gate.approvals.policies import satisfies, strictest
from signoff.gate.config import GateConfig
from signoff.gate.receipts import UNDO
from signoff.gate.records import Result
from signoff.gate.rounds import Call, Round, StoredApproval
from signoff.persistence.database import Database
from signoff.tools.arguments import Arguments, parse_arguments
from signoff.tools.context import ToolContext
from signoff.tools.tool import BoundTool, Tool

UNKNOWN_OUTCOME = (
    "The call was started, but no result was recorded, so it may have happened. "
    "Approving runs it again with the same idempotency key. Rejecting tells the model that it may have happened."
)
_AUTO, _SINGLE = ApprovalPolicy("auto"), ApprovalPolicy("single")


class DeniedError(InvalidInputError):
    """A rule, or the tool's own policy, does not allow the call."""


class UnknownToolError(Exception):
    """The caller does not offer this tool, so its call fails. A tool that only this process lacks is another error."""


@dataclass(frozen=True)
class ReadyCall:
    """The call may run."""

    call: Call
    bound: BoundTool
    policy: ApprovalPolicy
    approved: StoredApproval | None
    """The approval that allows it, if it needed one."""
    reason: str | None = None
    """Why the rules want one."""

    def ask(self, kind: ApprovalKind, note: str | None = None) -> "NeedsApproval":
        """Hold the call back for an approval that is at least as strict as the one before."""
        policy = strictest(self.policy, self.approved and self.approved.approval.policy)
        if kind == "outcome_unknown":
            policy = strictest(policy, _SINGLE)
        given = self.approved.given_args if self.approved else self.call.arguments
        return NeedsApproval(self.call, self.bound, policy, kind, note or self.reason, given)


@dataclass(frozen=True)
class NeedsApproval:
    """The call needs an approval that has not been opened yet."""

    call: Call
    bound: BoundTool
    policy: ApprovalPolicy
    kind: ApprovalKind
    note: str | None
    given_args: str


@dataclass(frozen=True)
class WaitingCall:
    """The call's approval is open."""

    call: Call


@dataclass(frozen=True)
class RefusedCall:
    """The call will never run."""

    call: Call
    result: Result


PlannedCall = ReadyCall | NeedsApproval | WaitingCall | RefusedCall


@dataclass(frozen=True)
class Planner:
    """Plans the calls of one round."""

    config: GateConfig
    round: Round
    find_tool: Callable[[str], Tool]
    policies: Mapping[str, ApprovalPolicy] = field(default_factory=dict)
    """What the caller demands, by tool, on top of each tool's own policy."""
    rulings: dict[str, ApprovalPolicy | Denial] = field(default_factory=dict)
    """By call, the strictest ruling on its rows that this caller has seen. A commit always takes a new one."""

    @property
    def database(self) -> Database:
        return self.config.database

    def plan(self) -> list[PlannedCall]:
        """Each call's own plan, amended so that the round stays whole.

        Whoever asks for a debit, a credit and a mail means them as one. So once a write has failed, the later external
        calls do not run, and neither does any other write, unless its approver gets to see it without the failed one.
        Once a call has been rejected, the later writes and external calls that needed nobody are asked about too.
        """
        round = self.round
        plans = {call.key: self.plan_call(call) for call in round.unanswered}
        if len(round.calls) == 1:
            return list(plans.values())
        failed = [call for call in round.calls.values() if self._is_failed_write(call, plans.get(call.key))]
        failed_after_approval = any(call.key in round.approvals for call in failed)
        rejected: Call | None = None
        follows_failure = False
        for key, call in round.calls.items():
            planned = plans.get(key)
            if isinstance(planned, ReadyCall | NeedsApproval) and not call.attempts:
                effect = planned.bound.tool.effect
                unasked = planned.policy.tier == "auto" and key not in round.approvals
                incomplete = failed and (unasked or failed_after_approval)
                if (effect == "external" and follows_failure) or (effect == "database" and incomplete):
                    plans[key] = RefusedCall(call, not_run_after(failed[0], call))
                elif unasked and rejected and effect != "read":
                    note = NOTES["follows_rejection"].format(rejected.tool)
                    plans[key] = NeedsApproval(call, planned.bound, _SINGLE, "call", note, call.arguments)
            follows_failure = follows_failure or call in failed[:1]
            ended = planned.result if isinstance(planned, RefusedCall) else call.result
            rejected = rejected or (call if round.rejection(call) or (ended and ended.error_type == "denied") else None)
        return list(plans.values())

    def _is_failed_write(self, call: Call, planned: PlannedCall | None) -> bool:
        result = planned.result if isinstance(planned, RefusedCall) else call.result
        if result is None or result.error is None or self.round.rejection(call):
            return False
        try:
            return self.find_tool(call.tool).effect == "database"
        except (UnknownToolError, AgentPresetResolutionError):
            return True  # it may have been meant as one

    def plan_call(self, call: Call) -> PlannedCall:
        stored = self.round.approvals.get(call.key)
        if stored and stored.approval.state == "open":
            return WaitingCall(call)
        if rejection := self.round.rejection(call):
            return RefusedCall(call, rejection)
        given, shown = (stored.given_args, stored.approval.args) if stored else (call.arguments, None)
        if self.round.follows:  # its arguments were validated when it was queued, and its approval masks secrets
            shown = loads(given)
        try:
            ready = self.prepare(call, given, shown)
        except UnknownToolError as error:
            return RefusedCall(call, Result.failure(call.key, "unknown_tool", str(error)))
        except DeniedError as error:
            return RefusedCall(call, Result.failure(call.key, "denied", str(error)))
        except InvalidInputError as error:
            return RefusedCall(call, Result.failure(call.key, "invalid_arguments", str(error)))
        tool, arguments, _ = ready.bound
        if call.attempts and not _may_retry(ready):
            return ready.ask("outcome_unknown", UNKNOWN_OUTCOME)
        self.config.require("on_begin", self.round.guards)
        if stored is None:
            self.config.require("rules", self.round.guards)
            cover = self.round.covered_by
            if cover and tool.effect == "external" and arguments.shown == shown and satisfies(cover, ready.policy):
                return ready
            # Its rows may turn out to need an approval, and nothing else in the round may have run by then.
            unjudged = reads_rows(self.config.rules, ready.bound) and call.key not in self.rulings
            return (
                ready.ask("call") if ready.policy.tier != "auto" or (unjudged and len(self.round.calls) > 1) else ready
            )
        if arguments.shown != shown:
            return ready.ask("changed", NOTES["read_differently"])
        if (tool.effect == "database") != (stored.preview is not None):
            return ready.ask("changed", NOTES["new_effect"].format(repr(tool.effect)))
        if not satisfies(stored.approval, ready.policy):
            return ready.ask("call", NOTES["stricter"])
        return ready

    def prepare(self, call: Call, given_args: str, shown: dict[str, Any] | None = None) -> ReadyCall:
        """Validate a call's arguments and work out its policy, or raise `InvalidInputError`."""
        tool, round = self.find_tool(call.tool), self.round
        arguments = (shown is not None and _restore(tool, shown)) or tool.validate(parse_arguments(given_args))
        context = ToolContext(
            database=self.database,
            secrets=self.config.secrets,
            on_begin=self.config.on_begin,
            idempotency_key=f"{round.run_id or round.id}-{call.key}",
            find_tool=self.config.tools.find_for_preset,
            thread_id=round.thread_id,
            run_id=round.run_id,
            user=round.user,
            tenant=round.tenant,
            context_json=round.context,
        )
        bound = BoundTool(tool, arguments, context)
        if tool.name == UNDO:
            from signoff.gate.receipts.undo import bind

            bound = bind(self.config, bound)
        ruling, reasons = self._judge_arguments(bound)
        policy = self.policies.get(call.tool, _AUTO)
        for each in (ruling, self.rulings.get(call.key, _AUTO)):
            if isinstance(each, Denial):
                raise DeniedError(each.reason)
            policy = strictest(policy, each)
        return ReadyCall(call, bound, policy, round.approvals.get(call.key), " ".join(reasons) or None)

    def note_ruling(self, call: Call, ruling: ApprovalPolicy | Denial) -> None:
        """Keep a ruling on a call's rows for the next plan."""
        known = self.rulings.get(call.key)
        if isinstance(ruling, ApprovalPolicy) and isinstance(known, ApprovalPolicy):
            ruling = strictest(ruling, known)
        self.rulings[call.key] = ruling

    def _judge_arguments(self, bound: BoundTool) -> Judgement:
        """As much of the ruling as is known before the call has run."""
        policy, rules = bound.tool.policy, self.config.rules
        if bound.tool.effect != "database" and (rules or policy.reads_proposal):
            return judge(rules, bound, proposal_of(bound))
        return Judgement(_AUTO if policy.reads_proposal else policy.ruling(bound.arguments.values))


def not_run_after(failed: Call, call: Call) -> Result:
    """The result of a call that depends on a write which failed."""
    why = f"The call was not run, because a call of {failed.tool} in the same round failed."
    return Result.failure(call.key, "round_failed", why)


def _restore(tool: Tool, shown: dict[str, Any]) -> Arguments | None:
    """The very values that the approver saw, defaults included, unless the tool no longer takes them."""
    try:
        return tool.restore(shown)
    except InvalidInputError:
        return None


def _may_retry(ready: ReadyCall) -> bool:
    """Whether someone was asked after the last attempt, or the tool says that repeating it is safe."""
    if ready.approved and ready.approved.approval.id != ready.call.attempt_approval:
        return True
    tool = ready.bound.tool
    return tool.idempotent and ready.call.attempts <= max(tool.retries, 1)
