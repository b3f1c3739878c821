"""The interrupt's payload and its answer, in the shape that LangChain's clients render."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from signoff.approvals import Approval, Change
from signoff.encoding import dumps, loads_unrounded, portable
from signoff.errors import ApprovalClosedError, InvalidInputError
from signoff.gate.approvals.decisions import GivenDecision, record_decisions
from signoff.gate.config import GateConfig
from signoff.limits import MAX_ID_CHARS

_DESCRIBED_ROWS = 10


class EditedAction(BaseModel, defer_build=True):
    """The call to make instead."""

    name: str | None = None
    args: dict[str, Any]


class Choice(BaseModel, defer_build=True):
    """The answer to one request."""

    model_config = ConfigDict(extra="forbid")

    type: Literal["approve", "edit", "reject"]
    id: str | None = Field(None, description="The id of the request that this answers.")
    by: str = Field("", max_length=MAX_ID_CHARS, description="Who decides.")
    roles: list[str] = Field([], description="The roles that this person holds.")
    message: str | None = Field(None, validation_alias=AliasChoices("message", "reason"), description="The reason.")
    edited_action: EditedAction | None = None
    args: dict[str, Any] | None = Field(None, description="Short for `edited_action`.")


class Answer(BaseModel, defer_build=True):
    """One decision for each request."""

    decisions: list[Choice]


ANSWER_SCHEMA = Answer.model_json_schema()


def interrupt_payload(approvals: Sequence[Approval], note: str | None) -> dict[str, Any]:
    """What a pause shows. `note` says why the last answer decided nothing."""
    requests = [
        {
            "name": approval.tool,
            "description": _describe(approval, note),
            **approval.model_dump(mode="json", include={"id", "args", "kind", "tier", "role", "quorum", "changes"}),
        }
        for approval in approvals
    ]
    reviews = [
        {
            "action_name": approval.tool,
            "allowed_decisions": ["approve", *["edit"] * (approval.kind != "outcome_unknown"), "reject"],
        }
        for approval in approvals
    ]
    return {"action_requests": portable(requests), "review_configs": reviews}


def _describe(approval: Approval, note: str | None) -> str:
    rows = sum(sum(ops.values()) for ops in approval.counts.values())
    lines = [note, approval.summary, approval.note, f"Run {approval.tool} with {dumps(approval.args)}?"]
    lines += map(_describe_change, approval.changes[:_DESCRIBED_ROWS])
    if rows > _DESCRIBED_ROWS:
        lines.append(f"{rows:,} rows change in all.")
    lines += (f"Then {each.tool} runs with {dumps(each.args)}." for each in approval.follow_ups)
    if approval.role:
        lines.append(f"It needs the role {approval.role}.")
    if approval.quorum > 1:
        lines.append(f"It has {len(approval.votes)} of the {approval.quorum} approvals that it needs.")
    return "\n".join(filter(None, lines))


def _describe_change(change: Change) -> str:
    if change.before is None or change.after is None:
        return f"{change.op} {change.table}: {dumps(change.before or change.after)}"
    key = ", ".join(f"{column} {dumps(change.before.get(column))}" for column in change.key)
    moves = [
        f"{column} {dumps(old)} -> {dumps(change.after.get(column))}"
        for column, old in change.before.items()
        if old != change.after.get(column)
    ]
    return f"update {change.table} ({key}): {', '.join(moves)}"


def record_answer(
    config: GateConfig, answer: Any, shown: Sequence[Approval], digests: Mapping[str, str], *, must_name: bool
) -> None:
    """Record an answer to the `shown` requests, or raise and record nothing. Repeating one does no harm."""
    given = _read_answer(answer, shown, digests, must_name=must_name)
    if news := [each for each, approval in zip(given, shown, strict=True) if not _is_repeat(each, approval)]:
        record_decisions(config, news)


def decided_nothing(why: object) -> str:
    """The note for the pause that follows an answer which could not be used."""
    return f"The last answer decided nothing. {why}"


def is_first_question(asked: Sequence[Approval]) -> bool:
    """Whether these approvals were all opened together, so that a bare answer can only be meant for them."""
    edited = any(decision.verdict == "edit" for approval in asked for decision in approval.decisions)
    return not edited and len({approval.requested_at for approval in asked}) <= 1


def _is_repeat(given: GivenDecision, approval: Approval) -> bool:
    """Whether the decision only repeats a vote, or how the approval was closed."""
    if given.verdict == "reject":
        return approval.state in ("rejected", "expired", "cancelled")
    if approval.state == "edited":
        return given.args is not None and given.args == approval.decisions[-1].args
    voted = approval.state == "open" and any(vote.by == given.by for vote in approval.votes)
    same_call = given.digest == approval.digest if given.args is None else given.args == approval.args
    return same_call and (approval.state == "approved" or (voted and given.args is None))


def choices_of(answer: Any) -> list[Choice]:
    """The decisions of an answer, which may be JSON text, or `InvalidInputError`."""
    try:
        parsed = Answer.model_validate_json(answer) if isinstance(answer, str) else Answer.model_validate(answer)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the answer"
        raise InvalidInputError(
            f"{where}: {problem['msg']}.", hint='Send {"decisions": [{"type": "approve"}]}.'
        ) from None
    return parsed.decisions


def _read_answer(
    answer: Any, shown: Sequence[Approval], digests: Mapping[str, str], *, must_name: bool
) -> list[GivenDecision]:
    """The decisions in an answer to the `shown` requests, or `InvalidInputError` if it is not exactly that."""
    choices = choices_of(answer)
    if len(choices) != len(shown):
        raise InvalidInputError(
            f"It has {len(choices)} decisions for {len(shown)} requests.", hint="Send one for each."
        )
    if must_name and not all(choice.id for choice in choices):
        raise InvalidInputError(
            "This run has asked before, so a bare answer may be a repeat of the last one.",
            hint='Give each decision the "id" of its request.',
        )
    named = {choice.id or approval.id: choice for choice, approval in zip(choices, shown, strict=True)}
    if named.keys() != digests.keys():
        raise InvalidInputError("Its ids are not those of the requests that are shown.")
    return [_given(named[approval.id], approval, digests[approval.id]) for approval in shown]


def refuse_contradiction(answer: Any, asked: Sequence[Approval]) -> None:
    """An answer that comes after its run has ended decides nothing. Raise if it might be taken to have won."""
    try:
        choices = Answer.model_validate(answer).decisions
    except ValidationError:
        return
    by_id = {approval.id: approval for approval in asked}
    one_pause = len(choices) == len(asked) and len({approval.requested_at for approval in asked}) == 1
    for index, choice in enumerate(choices):
        approval = by_id.get(choice.id) if choice.id else asked[index] if one_pause else None
        if approval and approval.state in (("approved",) if choice.type == "reject" else ("rejected", "expired")):
            raise ApprovalClosedError(approval)


def _given(choice: Choice, approval: Approval, digest: str) -> GivenDecision:
    action = choice.edited_action
    args = action.args if action else choice.args
    if choice.type == "edit" and args is None:
        raise InvalidInputError('An edit needs "edited_action": {"name": ..., "args": {...}}.')
    if action and action.name not in (None, approval.tool):
        raise InvalidInputError(f"An edit can change the arguments of {approval.tool}, but not the tool.")
    return GivenDecision(
        approval_id=approval.id,
        verdict="reject" if choice.type == "reject" else "approve",
        by=choice.by,
        roles=choice.roles,
        reason=choice.message,
        args=_retyped(args, approval.args) if args is not None and choice.type != "reject" else None,
        digest=digest,
    )


def _retyped(edited: dict[str, Any], original: dict[str, Any]) -> dict[str, Any]:
    """Forms return every field as text. Lists, objects and nulls are read back; validation handles the rest."""
    args = dict(edited)
    for name, value in edited.items():
        was = original.get(name, "")
        if isinstance(value, str) and (isinstance(was, list | dict) or (was is None and value == "null")):
            with suppress(ValueError):
                args[name] = loads_unrounded(value)
    return args
