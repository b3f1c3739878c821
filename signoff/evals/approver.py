"""The scripted approver, who decides through the same inbox as a person."""

from collections import Counter
from collections.abc import Sequence

from signoff.approvals import Approval
from signoff.errors import InvalidInputError
from signoff.evals.cases import ApproverRule
from signoff.evals.matching import matches
from signoff.gate.approvals.inbox import Inbox

_MOST_QUESTIONS = 3
_APPROVE = ApproverRule(verdict="approve")


class Approver:
    """Holds every role, and votes as many people as a quorum needs."""

    def __init__(self, inbox: Inbox, rules: Sequence[ApproverRule]) -> None:
        self.asked: list[Approval] = []
        """The first question about each call."""
        self._inbox, self._rules = inbox, rules
        self._questions: Counter[tuple[str | None, str]] = Counter()

    def decide(self, approval: Approval) -> None:
        """Close the approval, or raise `InvalidInputError` if the script cannot."""
        call = (approval.run_id, approval.call_id)
        self._questions[call] += 1
        first = self._questions[call] == 1
        if first:
            self.asked.append(approval)
        elif self._questions[call] > _MOST_QUESTIONS:
            raise InvalidInputError(f"{approval.tool} is asked about again and again. {approval.note}")
        # A call that is asked about again was approved, or edited, the first time.
        rule = next((rule for rule in self._rules if first and _applies(rule, approval)), _APPROVE)
        roles = approval.policy.roles
        # If an external call's outcome is unknown, the script rejects it rather than risk running it twice.
        if rule.verdict == "reject" or approval.kind == "outcome_unknown":
            self._inbox.reject(approval.id, by="eval-1", roles=roles, reason=rule.reason)
            return
        if rule.verdict == "edit":
            edited = approval.args | rule.args
            approval = self._inbox.approve(approval.id, by="eval-0", roles=roles, args=edited, reason=rule.reason)
        voters = 0
        while approval.state == "open":
            voters += 1
            approval = self._inbox.approve(approval.id, by=f"eval-{voters}", roles=approval.policy.roles)


def _applies(rule: ApproverRule, approval: Approval) -> bool:
    return rule.tool in (None, approval.tool) and matches(rule.when, approval.args)
