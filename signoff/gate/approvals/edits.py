"""An approver's edit, validated and tried before anything is recorded."""

from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.gate import store
from signoff.gate.approvals.asking import build_approvals
from signoff.gate.approvals.notes import NOTES
from signoff.gate.config import GateConfig
from signoff.gate.planning import Planner
from signoff.gate.rounds import StoredApproval
from signoff.secrets import MASK
from signoff.tools.arguments import parse_arguments


class Edit(NamedTuple):
    """The approval that takes the place of one whose arguments were edited."""

    stored: StoredApproval
    seen: bool
    """Whether it shows only what the editor typed, so that the edit is their vote. Rows never count as seen."""


def check_edit(config: GateConfig, stored: StoredApproval, args: dict[str, Any]) -> Edit:
    """Validate and try the call with `args`, or raise `InvalidInputError`."""
    approval = stored.approval
    ids = {"thread_id": approval.thread_id, "run_id": approval.run_id, "approval_id": approval.id}
    if not isinstance(args, dict):
        raise InvalidInputError(f"Edited arguments must be a dict of all the arguments, not {args!r}.", **ids)
    with config.database.read() as sql:
        round = store.load(sql, stored.round_id)
    planner = Planner(config, round, config.tools.finder(round))
    for guard in round.guards.split():
        config.require(guard, round.guards)
    call, given = round.calls[stored.call_key], dumps(args)
    if call.attempts:
        raise InvalidInputError("A call that may have happened cannot be edited.", hint="Approve or reject it.", **ids)
    if round.follows and MASK in given:
        raise InvalidInputError("The edit still holds a masked secret.", hint="Type its value in full.", **ids)
    try:
        ready = planner.prepare(call, given)
    except InvalidInputError as error:
        raise InvalidInputError(f"The edit cannot be used. {error}", **ids) from None
    tool, arguments, _ = ready.bound
    note = NOTES["edited"]
    if has_rows := tool.effect == "database":
        note = NOTES["edited_rows"]
    elif rewritten := tool.parameters.rewrote(parse_arguments(given), arguments):
        note = NOTES["rewritten"]
    needed = ready.ask("call", note)
    if arguments.shown != approval.args:  # otherwise the model need not hear of it
        needed = replace(needed, given_args=given)
    earlier = map(planner.plan_call, takewhile(lambda other: other is not call, round.unanswered))
    asked, failed = build_approvals(planner, [*earlier, needed])
    for result in failed:
        if result.call == call.key:
            what = "is denied" if result.error_type == "denied" else "fails its trial"
            raise InvalidInputError(f"The edited call {what}: {result.error}", **ids)
    return Edit(asked[-1], seen=not (has_rows or rewritten))
