"""A tool's `approval` option, as a function from a call to a ruling."""

import copy
import inspect
from collections.abc import Callable, Collection
from typing import Any, Literal

from signoff.approvals import ApprovalPolicy, Denial, Proposal, Tier, as_ruling
from signoff.errors import InvalidInputError
from signoff.logs import get_logger

ApprovalOption = Tier | Literal["deny"] | ApprovalPolicy | Callable[..., str | ApprovalPolicy]
_Ask = Callable[[dict[str, Any], Proposal | None], object]

_log = get_logger("signoff")


class ToolPolicy:
    """The option, checked against the tool's parameter names."""

    def __init__(self, approval: ApprovalOption, tool: str, names: Collection[str]) -> None:
        self._tool, self._reason = tool, f"The approval policy of {tool} does not allow this call."
        self._fixed = None if callable(approval) else as_ruling(approval, self._reason)
        self.is_auto = isinstance(self._fixed, ApprovalPolicy) and self._fixed.tier == "auto"
        """Whether no call needs an approval, whatever its arguments."""
        self.reads_proposal = False
        """Whether the ruling needs a `Proposal`, and so for a database tool its rows."""
        if callable(approval):
            self.reads_proposal = "proposal" in inspect.signature(approval).parameters and "proposal" not in names
            self._ask = _asker(approval, names, self.reads_proposal)

    def ruling(self, values: dict[str, Any], proposal: Proposal | None = None) -> ApprovalPolicy | Denial:
        try:
            return self._fixed or as_ruling(self._ask(copy.deepcopy(values), proposal), self._reason)
        except (Exception, SystemExit) as error:
            _log.warning("The approval policy of %r failed with %r, so a person is asked.", self._tool, error)
            return ApprovalPolicy("single")


def _asker(policy: Callable[..., Any], names: Collection[str], reads_proposal: bool) -> _Ask:
    """How to call an approval function: with the tool's arguments by name if it names them, else with one dict.

    For `refund(order_id, amount)`, `lambda amount: ...` gets the amount, and `lambda args: ...` gets both in a dict.
    """
    if inspect.iscoroutinefunction(policy):
        raise InvalidInputError("An approval function cannot be async.", hint="Decide from what it is given.")

    def with_proposal(proposal: Proposal | None) -> dict[str, Any]:
        return {"proposal": proposal} if reads_proposal else {}

    every = inspect.signature(policy).parameters.values()
    parameters = [p for p in every if not (reads_proposal and p.name == "proposal")]
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    unknown = [p for p in named if p.name not in names and p.default is p.empty]
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if not unknown:
        wanted = {p.name for p in named}
        return lambda values, proposal: policy(
            **{name: values[name] for name in values if takes_all or name in wanted}, **with_proposal(proposal)
        )
    alone = not takes_all and all(p.default is not p.empty for p in named[1:])
    if alone and unknown[0].kind is not unknown[0].KEYWORD_ONLY:
        if reads_proposal:  # by keyword, since `proposal` may be its first parameter
            return lambda values, proposal: policy(**{unknown[0].name: values}, proposal=proposal)
        return lambda values, proposal: policy(values)
    raise InvalidInputError(
        f"The approval function asks for {unknown[0].name!r}, which is not a parameter of the tool.",
        hint=f"Name some of {list(names)}, or take one parameter to get them all as a dict.",
    )
