"""What every adapter does with a model's reply: its calls of the gate's tools go to the gate as one round.

The round's key follows from the reply, so an agent that runs the same step again joins the same round. That holds only
once the agent has saved the reply. Say a model asks for a tip that needs no approval, the tip commits, and the process
dies before the reply is saved. The next process asks the model again, gets a new reply with a new key, and tips twice.
So an adapter checks `NewRound.writes_unasked`, and holds such a round back until its reply is safe.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from signoff import limits
from signoff.adapters import lookup
from signoff.adapters.lookup import RoundRow
from signoff.approvals import Approval
from signoff.encoding import clean, loads
from signoff.errors import AgentPipelineError, InvalidInputError, LimitExceededError
from signoff.gate import store
from signoff.gate.approvals import store as approvals
from signoff.gate.approvals.answers import choices_of, decided_nothing, is_first_question, record_answer
from signoff.gate.configurable import fields_of
from signoff.gate.gate import Gate
from signoff.gate.planning import NeedsApproval, PlannedCall, Planner, ReadyCall, RefusedCall
from signoff.gate.reads import run_reads
from signoff.gate.records import Result
from signoff.gate.requests import DirectCaller
from signoff.gate.rounds import Call, Round
from signoff.graphs.configurable import requester_of
from signoff.identifiers import fingerprint, new_id
from signoff.persistence.tool_session import refuse_second_transaction
from signoff.runs.requester import Requester
from signoff.tools.tool import Tool


class ModelCall(NamedTuple):
    """A call as the model wrote it."""

    id: str
    tool: str
    arguments: str
    """JSON, which may be invalid."""


class NewRound:
    """A reply's calls before anything is stored."""

    def __init__(self, gate: Gate, key: str, calls: Sequence[ModelCall], requester: Requester, reason: str) -> None:
        if len(calls) > limits.MAX_CALLS:
            raise LimitExceededError(f"The model made {len(calls):,} calls, and the limit is {limits.MAX_CALLS:,}.")
        self.digest = digest_of(calls)
        self.round = Round(
            id=new_id(),
            key=key,
            user=requester.user,
            tenant=requester.tenant,
            context=requester.context,
            request=clean(reason[: limits.MAX_MESSAGE_CHARS]),
            calls={str(n): Call(str(n), clean(c.id), c.tool, clean(c.arguments)) for n, c in enumerate(calls)},
        )
        self._planner = Planner(gate.config, self.round, gate.config.tools.find)

    @property
    def only_reads(self) -> bool:
        """Whether it neither writes nor asks. Such a round can run any number of times, so it is never stored."""
        if any(self._planner.find_tool(call.tool).effect != "read" for call in self.round.calls.values()):
            return False
        return all(isinstance(planned, ReadyCall | RefusedCall) for planned in self._plan)

    @property
    def writes_unasked(self) -> bool:
        """Whether a write or an external call might happen with no person asked first.

        A round waits for all its approvals. But a write that fails its trial opens none, and that stops only the
        other writes and the external calls after it.
        """
        unasked = set()
        for planned in self._plan:
            if isinstance(planned, NeedsApproval) and planned.policy.tier != "auto":
                return "external" in unasked
            if isinstance(planned, ReadyCall | NeedsApproval):  # a rule may yet let the second kind pass
                unasked.add(planned.bound.tool.effect)
        return bool(unasked - {"read"})

    def read(self, loop: asyncio.AbstractEventLoop | None) -> Round:
        """Run a round that `only_reads`."""
        ready = [planned for planned in self._plan if isinstance(planned, ReadyCall)]
        results = [planned.result for planned in self._plan if isinstance(planned, RefusedCall)]
        began = time.monotonic()
        for ended in run_reads([planned.bound for planned in ready], loop=loop):
            results += (Result.of(ready[n].call.key, each, time.monotonic() - began) for n, each in ended.items())
        for result in results:
            self.round.calls[result.call] = self.round.calls[result.call].after(result)
        return self.round

    @cached_property
    def _plan(self) -> list[PlannedCall]:
        return self._planner.plan()


class Rounds:
    """Finds, requests, answers and cancels the rounds of an agent's replies.

    Its methods block. An async agent calls them on another thread, and passes the two values from `watch_task`.
    """

    def __init__(
        self, gate: Gate, loop: asyncio.AbstractEventLoop | None = None, cancelled: Callable[[], bool] = bool
    ) -> None:
        self.gate, self.loop, self._cancelled = gate, loop, cancelled

    def find(self, key: str) -> RoundRow | None:
        with self.gate.database.read() as sql:
            return lookup.find(sql, key)

    def load(self, stored: RoundRow) -> Round:
        with self.gate.database.read() as sql:
            return store.load(sql, stored.round_id)

    def asked(self, stored: RoundRow) -> list[Approval]:
        """Every approval that the round has had, oldest first."""
        with self.gate.database.read() as sql:
            return [each.approval for each in approvals.of_round(sql, stored.round_id)]

    def requester(self, *sources: Any) -> Requester:
        """Who the fields of these dicts or objects say that a run is for. A later source wins."""
        fields = {name: value for source in sources for name, value in fields_of(source).items()}
        return requester_of(fields, self.gate.config.secrets)

    def request(self, new: NewRound, origin: store.Origin) -> Round:
        """Store the round and take it as far as it can go, or join the process that stored it first."""
        assert new.round.key is not None
        if self._caller().begin(new.round, new.digest, several=True, origin=origin):
            return new.round
        stored = self.find(new.round.key)
        assert stored
        return self.go_on(stored)

    def go_on(self, stored: RoundRow) -> Round:
        return self._caller().go_on(stored.key, stored.requester.tenant)

    def answer(self, answer: Any, asked: Sequence[Approval], *, must_name: bool) -> str | None:
        """Record an answer to a round that has had the approvals `asked`, or return why it decides nothing.

        Nothing says which pause an answer was meant for. So a bare one counts only while there has been one question,
        and must answer all of it. One that names only closed approvals is a repeat, and is checked against those.
        """
        try:
            named = {choice.id for choice in choices_of(answer)}
        except InvalidInputError as error:
            return decided_nothing(error)
        first, still_open = is_first_question(asked), {each.id for each in asked if each.state == "open"}
        if None in named:
            shown = [each for each in asked if first or each.id in still_open]
        else:
            is_repeat = bool(named) and named <= {each.id for each in asked} - still_open
            shown = [each for each in asked if each.id in named or (each.id in still_open and not is_repeat)]
        return self._record(answer, shown, must_name=must_name or not first)

    def decide(self, decisions: list[dict[str, Any]], asked: Sequence[Approval]) -> str | None:
        """`answer` for decisions that each name their approval, and may leave others open."""
        named = {decision["id"] for decision in decisions}
        return self._record({"decisions": decisions}, [each for each in asked if each.id in named], must_name=True)

    def cancel(self, stored: RoundRow) -> None:
        self.gate.cancel(stored.key, stored.requester.tenant)

    def _record(self, answer: Any, shown: Sequence[Approval], *, must_name: bool) -> str | None:
        try:
            record_answer(
                self.gate.config, answer, shown, {each.id: each.digest for each in shown}, must_name=must_name
            )
        except AgentPipelineError as error:
            return decided_nothing(error)
        return None

    def _caller(self) -> DirectCaller:
        refuse_second_transaction(self.gate.database.location, readers_may=True)
        return DirectCaller(self.gate.config, self.loop, self._cancelled)


def offered_tools(gate: Gate) -> dict[str, Tool]:
    """The gate's tools by name."""
    if not isinstance(gate, Gate):
        raise InvalidInputError(f"An adapter takes a Gate, not {gate!r:.80}.", hint="A pipeline's is `pipeline.gate`.")
    if not (tools := gate.config.tools.offered()):
        raise InvalidInputError("The gate has no tools.", hint="Give it some: Gate(database, tools=[...]).")
    return {tool.name: tool for tool in tools}


def digest_of(calls: Iterable[ModelCall]) -> str:
    """A digest of the tools and arguments, which must be the same when the reply's step runs again."""
    return fingerprint([(call.tool, _parsed(call.arguments)) for call in calls])


def _parsed(arguments: str) -> Any:
    """The arguments with their keys sorted, since a checkpointer may store them in another order."""
    with suppress(ValueError, RecursionError):
        return _ordered(loads(arguments))
    return arguments


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value
