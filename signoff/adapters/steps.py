"""One step of a LangGraph graph at the gate, for both the middleware and the node.

A step takes a reply's round as far as it can go. If an approval is open it pauses the graph, and LangGraph runs the
whole step again on a resume. That run finds the round by its key, records the answer if there is one, and goes on. So
the step keeps nothing in the graph's state, and a second question is only another pause of the same step.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import cast

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config
from langgraph.types import interrupt

from signoff.adapters import lookup, reading
from signoff.adapters.rounds import ModelCall, NewRound, Rounds, digest_of
from signoff.errors import InvalidInputError
from signoff.gate.approvals.answers import ANSWER_SCHEMA, interrupt_payload
from signoff.gate.gate import Gate
from signoff.gate.records import Result
from signoff.gate.rounds import Round
from signoff.gate.store import Origin
from signoff.gate.telling import tool_message
from signoff.graphs.task import SAVE_SECONDS, Task
from signoff.identifiers import fingerprint
from signoff.runs.requester import Requester
from signoff.runs.window import to_message

_NO_RESULT = Result.failure("", "no_result", "The conversation went on before this call had a result.")


class Step:
    """One run of a node that calls the gate's tools or the model. Its methods block, as those of `Rounds` do."""

    def __init__(
        self,
        gate: Gate,
        tools: Collection[str],
        config: RunnableConfig,
        loop: asyncio.AbstractEventLoop | None = None,
        cancelled: Callable[[], bool] = bool,
    ) -> None:
        self._database, self._tools, self._config = gate.database, tools, config
        self._rounds, self._task = Rounds(gate, loop, cancelled), Task(config, loop)
        self._conversation = fingerprint(self._task.thread_id)

    def results(self, messages: Sequence[BaseMessage], index: int, calls: Sequence[ModelCall]) -> list[ToolMessage]:
        """The results of these calls of the reply at `index`. While an approval is open, it pauses the graph."""
        key, note = reading.key_of(self._task.thread_id, messages, index), None
        if stored := self._rounds.find(key):
            if stored.digest != digest_of(calls):
                raise InvalidInputError(
                    "The reply's calls were changed after the gate had taken them. Nothing was changed.",
                    hint='Answer with the decision "edit", or put a reply with a new id in its place.',
                )
            note = self._take_answer(stored)
            round = self._rounds.go_on(stored)
        else:
            round = self._begin(key, messages, index, calls)
        if round.unanswered:
            shown = interrupt_payload([each.approval for each in round.open_approvals], note)
            while True:  # it returns only an answer that was given to some earlier pause
                interrupt(shown, response_schema=ANSWER_SCHEMA)
        ended = zip(calls, round.calls.values(), strict=True)
        return [self._report(call, _message(call, done.result)) for call, done in ended]

    def close_abandoned(self, messages: Sequence[BaseMessage]) -> None:
        """Cancel the rounds that the thread has moved on from, as it does when a new message comes during a pause."""
        task = self._task
        if not task.has_checkpointer:
            return
        with self._database.read() as sql:
            left = lookup.unfinished(sql, self._conversation, task.checkpoint)
        if not left:
            return
        # An agent with another checkpointer may use the same thread id, so each round must prove to be this thread's.
        seen = set(reading.keys_of(task.thread_id, messages))
        for stored in left:
            never_saved = task.saves_on_exit and stored.requester.tenant == self._given_requester().tenant
            if stored.key in seen or never_saved or task.has_checkpoint(stored.checkpoint):
                self._rounds.cancel(stored)

    def for_model(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """Close what was abandoned, and return the messages with a result for each call that this left without one."""
        self.close_abandoned(messages)
        whole = list(messages)
        for index in reversed(range(len(messages))):
            reply = messages[index]
            if isinstance(reply, AIMessage) and reply.id and any(c["name"] in self._tools for c in reply.tool_calls):
                end = reading.end_of_results(messages, index)
                if end - index - 1 < len(reply.tool_calls):
                    stored = self._rounds.find(reading.key_of(self._task.thread_id, messages, index))
                    known = {c.id: c.result for c in self._rounds.load(stored).calls.values()} if stored else {}
                    whole[end:end] = [_message(c, known.get(c.id)) for c in reading.unanswered(messages, index)]
        return whole

    def _begin(self, key: str, messages: Sequence[BaseMessage], index: int, calls: Sequence[ModelCall]) -> Round:
        task, start = self._task, reading.turn_start(messages)
        with self._database.read() as sql:
            latest = lookup.latest(sql, self._conversation)
        # A run goes on acting for whoever began it, whatever config it is resumed with.
        same_run = latest and latest.key in reading.keys_of(task.thread_id, messages, start)
        requester = latest.requester if latest and same_run else self._given_requester()
        new = NewRound(self._rounds.gate, key, calls, requester, reading.request_text(messages))
        if latest:
            self.close_abandoned(messages[:index])
        if new.only_reads:
            return new.read(self._rounds.loop)
        self._require_saved(new)
        must_name = task.follows_an_answer or (latest is not None and self._run_has_asked(messages, start))
        return self._rounds.request(new, Origin(self._conversation, task.checkpoint, must_name))

    def _require_saved(self, new: NewRound) -> None:
        names = ", ".join(dict.fromkeys(call.tool for call in new.round.calls.values()))
        if not self._task.has_checkpointer:
            raise InvalidInputError(
                f"The graph has no checkpointer, so it could neither pause for {names} nor keep it to once.",
                hint="Give it one, such as checkpointer=InMemorySaver() for a first try, and a thread_id.",
            )
        if self._task.is_saved:
            return
        if not self._task.saves_on_exit:
            raise InvalidInputError(
                f"The model's reply was not saved within {SAVE_SECONDS:g} seconds, so {names} was not requested.",
                hint="Check the checkpointer, and that no graph around this one has checkpointer=False.",
            )
        if new.writes_unasked:
            raise InvalidInputError(
                f'With durability="exit" the model\'s reply is not saved before its calls run ({names}), so after a '
                "crash a call that needs no approval could happen twice. Nothing was run.",
                hint='Use durability="async" or "sync".',
            )

    def _run_has_asked(self, messages: Sequence[BaseMessage], start: int) -> bool:
        """Whether the thread has had an approval since its last input. If that cannot be told, it is taken to have."""
        with self._database.read() as sql:
            asked = lookup.last_asked(sql, self._conversation)
        if asked is None:
            return False
        if not self._task.saves_on_exit and (last_input := self._task.last_input()):
            return last_input <= asked.checkpoint
        return asked.key not in reading.keys_of(self._task.thread_id, messages[:start])

    def _take_answer(self, stored: lookup.RoundRow) -> str | None:
        """Record the answer that resumed the graph, and return why it decides nothing if it does not."""
        given = self._task.resume()
        if given is None or not (asked := self._rounds.asked(stored)):
            return None
        if all(approval.state != "open" for approval in asked):
            # One of the graph's own tools may have paused this step since, and then the answer is for that tool.
            pause = self._task.last_pause()
            if pause is None or (isinstance(pause, dict) and asked[-1].id in str(pause.get("action_requests"))):
                self._task.resume(take=True)
            return None
        self._task.resume(take=True)
        return self._rounds.answer(given.value, asked, must_name=stored.must_name and not given.by_interrupt_id)

    def _given_requester(self) -> Requester:
        return self._rounds.requester(self._task.context, self._task.settings)

    def _report(self, call: ModelCall, message: ToolMessage) -> ToolMessage:
        """Tell LangChain's callbacks of a call once it has its result, so that traces and event streams show it."""
        if getattr(self._config.get("callbacks"), "handlers", None):
            manager = get_callback_manager_for_config(self._config)
            run = manager.on_tool_start({"name": call.tool}, call.arguments, name=call.tool, tool_call_id=call.id)
            run.on_tool_end(message)
        return message


def _message(call: ModelCall, result: Result | None) -> ToolMessage:
    return cast(ToolMessage, to_message(tool_message(result or _NO_RESULT, call.id, call.tool)))
