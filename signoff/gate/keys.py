"""A direct request's input and output: checking what is requested under a key, and reporting where it stands."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from signoff import limits
from signoff.encoding import dumps
from signoff.errors import InvalidInputError, LimitExceededError
from signoff.gate.config import GateConfig
from signoff.gate.receipts.ledger import Ledger
from signoff.gate.rounds import Call, Round
from signoff.identifiers import fingerprint, new_id
from signoff.limits import check_context, check_id, check_message
from signoff.results import CallResult, CallStatus

_STATUSES: dict[str | None, CallStatus] = {"rejected": "rejected", "not_run": "rejected", "denied": "denied"}


def check_key(key: str, tenant: str | None) -> tuple[str, str | None]:
    return check_id("key", key), None if tenant is None else check_id("tenant", tenant)


def new_round(
    calls: Iterable[tuple[str, Mapping[str, Any]]],
    key: str,
    user: str | None,
    tenant: str | None,
    context: Mapping[str, Any] | None,
    reason: str | None,
) -> Round:
    """The round that a request stands for, or `InvalidInputError`."""
    key, tenant = check_key(key, tenant)
    listed = list(islice(calls, limits.MAX_CALLS + 1)) if isinstance(calls, Iterable) else []
    if not listed:
        raise InvalidInputError("A round needs at least one call.", hint="Give a list of (tool, args) pairs.")
    if len(listed) > limits.MAX_CALLS:
        raise LimitExceededError(f"A round may have {limits.MAX_CALLS:,} calls.", hint="Use several keys.")
    return Round(
        id=new_id(),
        key=key,
        tenant=tenant,
        user=None if user is None else check_id("user", user),
        context=check_context(context),
        request="" if reason is None else check_message(reason),
        calls={str(index): _call(str(index), pair) for index, pair in enumerate(listed)},
    )


def _call(key: str, pair: Any) -> Call:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise InvalidInputError(f"A call is a (tool, args) pair, not {pair!r:.80}.")
    if callable(pair[0]):
        raise InvalidInputError("A call names its tool, and does not take the function.", hint="Give its name as text.")
    tool, args = check_id("tool", pair[0]), pair[1]
    if not isinstance(args, Mapping):
        raise InvalidInputError(f"The arguments of {tool} must be a dict, not a {type(args).__name__}.")
    arguments = dumps(args)
    if len(arguments) > limits.MAX_ARGUMENT_CHARS:
        size = f"{len(arguments):,} characters, and the limit is {limits.MAX_ARGUMENT_CHARS:,}"
        raise LimitExceededError(f"The arguments of {tool} have {size}.")
    return Call(key, key, tool, arguments)


def request_digest(round: Round) -> str:
    """What a repeat of the request must match."""
    return fingerprint([round.user, [(call.tool, _sorted(call.arguments)) for call in round.calls.values()]])


def reused_key(new: Round, stored: Round) -> InvalidInputError:
    """The error for a request that differs from the one stored under its key. It repeats none of that one's values."""
    if new.user != stored.user:
        other = "another user"
    elif [call.tool for call in new.calls.values()] != [call.tool for call in stored.calls.values()]:
        other = "another tool" if len(new.calls) == len(stored.calls) == 1 else "other tools"
    else:
        other = "other arguments"
    return InvalidInputError(
        f"The key {new.key!r} was already used with {other}. Nothing was changed.",
        hint="Repeat a call exactly as it was first requested, and give a new call a new key.",
    )


def _sorted(arguments: str) -> str:
    """JSON with each object's keys in order and every digit as it was, so that a dict's order does not matter."""
    return json.dumps(json.loads(arguments, parse_int=_number, parse_float=_number), sort_keys=True)


def _number(digits: str) -> dict[str, str]:
    return {"\0number": digits}


def results_of(
    config: GateConfig,
    round: Round,
    values: Mapping[str, Any] | None = None,
    followed: Mapping[str, CallResult] | None = None,
) -> list[CallResult]:
    """Where each call stands. `values` are what the tools returned, for those that ran in this process."""
    assert round.key is not None
    reports = []
    for call in round.calls.values():
        result, stored = call.result or round.rejection(call), round.approvals.get(call.key)
        if result is None:
            approval = stored.approval if stored and stored.approval.state == "open" else None
            reports.append(CallResult(key=round.key, status="awaiting_approval", approval=approval))
        elif result.error is None:
            value = values[call.key] if values and call.key in values else result.value
            receipt = Ledger(config).get(result.receipt) if result.receipt else None
            then = [followed[key] for key in result.follow_ups] if followed else []
            reports.append(
                CallResult(
                    key=round.key,
                    status="done",
                    result=value,
                    artifact=result.artifact,
                    receipt=receipt,
                    follow_ups=then,
                    hook_errors=list(result.hook_errors),
                )
            )
        else:
            status: CallStatus = _STATUSES.get(result.error_type, "failed")
            reports.append(CallResult(key=round.key, status=status, error=result.error, error_type=result.error_type))
    return reports
