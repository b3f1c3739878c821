"""Putting a call before the gate's rules and its tool's own functions.

A ruling that reads rows is taken twice: on the trial's rows, to choose whom to ask, and again on the rows that are
about to commit, inside that transaction. Say refunds under 20 need nobody, and an order grows to 5,000 after the trial.
The second ruling wants an approval that the call does not have, so the write is rolled back and a person is asked.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

from signoff.approvals import ApprovalPolicy, Change, Denial, Proposal, as_ruling
from signoff.gate.approvals.policies import strictest
from signoff.gate.approvals.rules import AnyRule
from signoff.logs import get_logger
from signoff.tools.tool import BoundTool

_log = get_logger("signoff")


class Judgement(NamedTuple):
    """What the rules and the tool's policy say together."""

    ruling: ApprovalPolicy | Denial
    reasons: Sequence[str] = ()
    """Those of the rules that ask for an approval."""


def reads_rows(rules: Sequence[AnyRule], bound: BoundTool) -> bool:
    """Whether the call must run before it can be judged."""
    return bound.tool.effect == "database" and (bool(rules) or bound.tool.policy.reads_proposal)


def proposal_of(
    bound: BoundTool, changes: Sequence[Change] = (), counts: dict[str, dict[str, int]] | None = None
) -> Proposal:
    ctx = bound.ctx
    return Proposal(
        tool=bound.tool.name,
        args=copy.deepcopy(bound.arguments.values),
        changes=changes,
        counts=counts or {},
        user=ctx.user,
        tenant=ctx.tenant,
        context=ctx.context,
    )


def judge(rules: Sequence[AnyRule], bound: BoundTool, proposal: Proposal) -> Judgement:
    ruling = bound.tool.policy.ruling(bound.arguments.values, proposal)
    reasons: list[str] = []
    for rule in rules:
        if isinstance(ruling, Denial):
            break
        if (answer := _answer(rule, proposal)) is not None:
            ruling = answer if isinstance(answer, Denial) else strictest(ruling, answer)
            reasons += filter(None, [getattr(rule, "reason", None)])
    return Judgement(ruling, reasons)


def _answer(rule: AnyRule, proposal: Proposal) -> ApprovalPolicy | Denial | None:
    try:
        answer = rule(proposal)
        return None if answer is None else as_ruling(answer, "A rule does not allow this call.")
    except (Exception, SystemExit) as error:
        # Asking someone would not do: the rule may have been about to deny the call, or to demand a role.
        _log.warning("A rule failed on a call of %r, which is therefore denied.", proposal.tool, exc_info=True)
        return Denial(f"A rule could not judge this call: it raised {type(error).__name__}.")
