"""Putting a call before the gate's rules and its tool's own functions.

A ruling that reads rows is taken twice: on the trial's rows, to choose whom to ask, and again on the rows that are
about to commit, inside that transaction. Say refunds under 20 need nobody, and an order grows to 5,000 after the trial.
The second ruling wants an approval that the call does not have, so the write is rolled back and a person is asked.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from signoff.approvals import ApprovalPolicy, Change, Denial, Proposal, as_ruling
from signoff.encoding import clean, dumps
from signoff.gate.approvals.policies import strictest
from signoff.gate.approvals.rules import AnyRule
from signoff.gate.changes.preview import MASK
from signoff.logs import get_logger
from signoff.tools.tool import BoundTool

_SUMMARY_CHARS = 300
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


def summary_of(
    bound: BoundTool, proposal: Proposal | None = None, hide_cells: Callable[[str], str | None] = str
) -> str | None:
    """The line that heads the call's approval, without secrets. If the tool's function fails, there is none.

    `hide_cells` masks the secrets of the call's rows.
    """
    if bound.tool.summary is None:
        return None
    try:
        text = clean(bound.tool.summary(proposal or proposal_of(bound)))
    except (Exception, SystemExit):
        _log.warning("The summary of a call of %r failed.", bound.tool.name, exc_info=True)
        return None
    # Before the line is folded and cut, after which a secret would no longer be found.
    text = bound.ctx.secrets.hide_credentials(_without_given_secrets(hide_cells(text) or "", bound))
    line = " ".join(text.split())
    return line if len(line) <= _SUMMARY_CHARS else line[: _SUMMARY_CHARS - 1] + "…"


def _without_given_secrets(text: str, bound: BoundTool) -> str:
    """A text without the secrets in the call's arguments and context, each of which is searched as a row would be."""
    from signoff.gate.changes.copies import KnownSecrets, copy_hider, secret_values
    from signoff.gate.changes.scratch import Scratch
    from signoff.gate.sandbox.interface import Table

    found: list[object] = []
    for given in filter(None, (bound.arguments.shown, bound.ctx.context)):
        cells = (dumps(value) if isinstance(value, dict | list) else value for value in given.values())
        found += secret_values(Table("arguments()", [*given], key=[]), [(*cells, None)], bound.ctx.secrets)
    if not found:
        return text
    with closing(Scratch()) as scratch:
        known = KnownSecrets([*found, *(repr(each)[1:-1] for each in found if isinstance(each, str))], scratch)
        return copy_hider(known.found_in([text]))(text, MASK)
