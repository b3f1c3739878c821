"""One step of a Pydantic AI run at the gate: the round of a reply, and the app's answers to it."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from typing import Any, NamedTuple

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart

from signoff.adapters import lookup
from signoff.adapters.rounds import ModelCall, NewRound, Rounds
from signoff.encoding import dumps, loads
from signoff.errors import ApprovalClosedError, InvalidInputError
from signoff.gate.approvals.answers import decided_nothing, interrupt_payload, is_first_question
from signoff.gate.records import Result
from signoff.gate.rounds import Round
from signoff.gate.store import Origin
from signoff.identifiers import fingerprint
from signoff.runs.requester import Requester

INBOX = {"signoff": "inbox"}
"""As a result's metadata, it makes Pydantic AI's `True` mean "go on" and not "approve"."""
_SAVE_FIRST = "It needs no approval. Save the messages, and go on with the toolset's results."
_WAITS = "It waits for another call of its reply."


class Arrival(NamedTuple):
    """A call that Pydantic AI is about to run."""

    tool: str
    args: dict[str, Any]
    """The model's, or the app's `override_args`."""
    resumed: bool
    """Whether the app answered it with an approval."""
    metadata: Mapping[str, Any]
    """What came with that answer."""


class Paused(NamedTuple):
    """A call that has to wait, with what `DeferredToolRequests.metadata` says about it."""

    metadata: dict[str, Any]


def name_of(reply: ModelResponse) -> str:
    """An id for the reply. Unlike `ctx.run_id`, it is the same in every run that has the reply in its history."""
    return fingerprint([reply.run_id, reply.timestamp.astimezone(UTC).isoformat()])


def last_reply(messages: Sequence[ModelMessage]) -> tuple[ModelResponse | None, list[ToolReturnPart]]:
    """The model's last reply, and the tool results that follow it."""
    results: list[ToolReturnPart] = []
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return message, results
        results += [part for part in message.parts if isinstance(part, ToolReturnPart)]
    return None, results


def settle(
    rounds: Rounds, ctx: RunContext[Any], arrivals: Mapping[str, Arrival], pause_before_auto: bool
) -> dict[str, Result | Paused]:
    """Take the round of these calls as far as it can go, and say by call id where each stands."""
    reply = last_reply(ctx.messages)[0]
    parts = [part for part in reply.tool_calls if part.tool_call_id in arrivals] if reply else []
    if not reply or not parts:
        return {}
    if len({part.tool_call_id for part in parts}) < len(parts):
        why = "The call was not run, because calls of this reply share an id. Make them one at a time."
        return dict.fromkeys(arrivals, Result.failure("", "not_run", why))
    resumed = any(arrival.resumed for arrival in arrivals.values())
    saved, note = resumed or reply.run_id != ctx.run_id, None
    for stored, round in _rounds_of(rounds, reply):
        if any(call.id in arrivals for call in round.calls.values()):
            if resumed:
                _deny(
                    rounds, stored, round, {call.id: None for call in round.calls.values() if call.id not in arrivals}
                )
                note = _approve(rounds, stored, round, parts, arrivals)
            round = rounds.go_on(stored)
            if round.unanswered and reply.run_id != ctx.run_id and ctx.prompt is not None:
                rounds.cancel(stored)  # the user has sent a new message
                round = rounds.load(stored)
            return _outcomes(round, note)
    new = _new_round(rounds, ctx, reply, parts, arrivals)
    if new.only_reads:
        return _outcomes(new.read(rounds.loop))
    if pause_before_auto and not saved and new.writes_unasked:
        return {call_id: Paused({"signoff": "save", "description": _SAVE_FIRST}) for call_id in arrivals}
    # An answer that came before the round's approvals were opened must not count for them when it is sent again.
    return _outcomes(rounds.request(new, Origin(name_of(reply), must_name=resumed)))


def close_answered(rounds: Rounds, reply: ModelResponse, results: Sequence[ToolReturnPart]) -> None:
    """Close the rounds whose calls got their results without us: from a denial, or from a repair of the history."""
    by_id = {result.tool_call_id: result for result in results}
    for stored, round in _rounds_of(rounds, reply):
        if all(call.id in by_id for call in round.calls.values()):
            _deny(rounds, stored, round, {id: result for id, result in by_id.items() if result.outcome == "denied"})
            if round.unanswered:
                rounds.cancel(stored)


def _rounds_of(rounds: Rounds, reply: ModelResponse) -> list[tuple[lookup.RoundRow, Round]]:
    """The reply's stored rounds: one for each toolset that it calls."""
    with rounds.gate.database.read() as sql:
        found = lookup.of_conversation(sql, name_of(reply))
    return [(stored, rounds.load(stored)) for stored in found]


def _new_round(
    rounds: Rounds,
    ctx: RunContext[Any],
    reply: ModelResponse,
    parts: Sequence[ToolCallPart],
    arrivals: Mapping[str, Arrival],
) -> NewRound:
    request = ""
    earlier: list[Requester] = []  # a run goes on acting for whoever began it
    for message in reversed(ctx.messages):
        if isinstance(message, ModelResponse):
            earlier = earlier or [stored.requester for stored, _ in _rounds_of(rounds, message)]
        elif prompts := [part.content for part in message.parts if isinstance(part, UserPromptPart)]:
            pieces = [prompts[-1]] if isinstance(prompts[-1], str) else prompts[-1]
            request = "\n".join(piece for piece in pieces if isinstance(piece, str))
            break
    calls = []
    for part in parts:
        arrival = arrivals[part.tool_call_id]
        as_written = part.args if isinstance(part.args, str) and not _is_edit(part, arrival) else None
        calls.append(ModelCall(part.tool_call_id, arrival.tool, as_written or dumps(arrival.args)))
    user = {"user": ctx.user_id} if ctx.user_id else {}
    requester = earlier[0] if earlier else rounds.requester(ctx.deps, ctx.metadata, user)
    key = fingerprint([name_of(reply), reply.tool_calls.index(parts[0])])
    return NewRound(rounds.gate, key, calls, requester, request)


def _is_edit(part: ToolCallPart, arrival: Arrival) -> bool:
    try:
        return arrival.resumed and arrival.args != (
            loads(part.args or "{}") if isinstance(part.args, str) else part.args or {}
        )
    except ValueError:
        return bool(arrival.args)


def _approve(
    rounds: Rounds,
    stored: lookup.RoundRow,
    round: Round,
    parts: Sequence[ToolCallPart],
    arrivals: Mapping[str, Arrival],
) -> str | None:
    """Record the app's approvals, or return why they decide nothing."""
    asked, decisions = rounds.asked(stored), []
    by_id = {part.tool_call_id: part for part in parts}
    for approval in (each.approval for each in round.open_approvals):
        arrival = arrivals.get(approval.call_id)
        if arrival is None or not arrival.resumed or arrival.metadata.get("signoff") == INBOX["signoff"]:
            continue
        if arrival.metadata.get("id") != approval.id and (
            "id" in arrival.metadata or stored.must_name or not is_first_question(asked)
        ):
            return decided_nothing('It may be a repeat of an earlier one. Give it this request\'s "id" as metadata.')
        edit = {"type": "edit", "args": arrival.args} if _is_edit(by_id[approval.call_id], arrival) else {}
        who = {name: arrival.metadata[name] for name in ("by", "roles") if name in arrival.metadata}
        decisions.append({"type": "approve", "id": approval.id, **who, **edit})
    return rounds.decide(decisions, asked)


def _deny(rounds: Rounds, stored: lookup.RoundRow, round: Round, denied: Mapping[str, ToolReturnPart | None]) -> None:
    """Make sure that these calls never run, since the model is told that they did not."""
    decisions, must_cancel = [], False
    for call in (call for call in round.calls.values() if call.id in denied):
        approval, told = round.approvals.get(call.key), denied[call.id]
        if call.result and call.result.error is None:
            if approval:
                raise ApprovalClosedError(approval.approval)
            raise InvalidInputError(f"The call of {call.tool} has already run, so it cannot be denied.")
        if approval and approval.approval.state == "open":
            who = (
                {"by": told.answered_by or "", "message": told.model_response_str(wrap_if_error=False)} if told else {}
            )
            decisions.append({"type": "reject", "id": approval.approval.id, **who})
        else:
            must_cancel |= not (call.result or round.rejection(call))
    # A denial carries no roles, so an approval that asks for one is withdrawn in place of being rejected.
    if rounds.decide(decisions, rounds.asked(stored) if decisions else ()) or must_cancel:
        rounds.cancel(stored)
        after = rounds.load(stored)
        if any(call.id in denied and call.result and call.result.error is None for call in after.calls.values()):
            _deny(rounds, stored, after, denied)  # another process has just committed it, so this raises


def _outcomes(round: Round, note: str | None = None) -> dict[str, Result | Paused]:
    if not round.unanswered:
        return {call.id: call.result for call in round.calls.values() if call.result}
    outcomes: dict[str, Result | Paused] = {
        call.id: Paused({"signoff": "waiting", "description": _WAITS}) for call in round.calls.values()
    }
    asked = [each.approval for each in round.open_approvals]
    for approval, shown in zip(asked, interrupt_payload(asked, note)["action_requests"], strict=True):
        outcomes[approval.call_id] = Paused({"signoff": "approval", **shown})
    return outcomes
