"""Reads that arrive together share one run, as a model's parallel calls share a round.

A run costs several times as much as one more read in its round. Say that a client sends 50 look-ups at once. The first
starts a run straight away. The others find that under way, so they gather for a moment and then go in a second run.
Each is answered as soon as its own result is recorded, so a slow or failing one does not hold up the rest.

A round waits as a whole for an approval, so only calls that nobody can be asked about are shared.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from signoff.encoding import dumps
from signoff.events import Event, ToolEnd
from signoff.gate.approvals.rules import Rule
from signoff.identifiers import new_id
from signoff.presets import AgentPreset
from signoff.results import ToolResult
from signoff.runs import entry
from signoff.runs.invocation import Invocation
from signoff.runs.journal.records import RequestedCall, Start
from signoff.runs.preset import ResolvedPreset
from signoff.runs.requester import Requester
from signoff.threads import spawn

if TYPE_CHECKING:
    from signoff.pipeline.pipeline import AgentPipeline

_GATHER_SECONDS = 0.02


class _Read(NamedTuple):
    call: RequestedCall
    answer: Future[ToolResult | None]


class SharedReads:
    """Makes one preset's reads. Its methods are for the server's event loop."""

    def __init__(
        self, pipeline: "AgentPipeline", preset: AgentPreset, requester: Requester, new_thread: Callable[[], str]
    ) -> None:
        self._pipeline, self._preset, self._requester, self._new_thread = pipeline, preset, requester, new_thread
        self._gathered: list[_Read] = []
        self._unanswered = 0

    def may_share(self, resolved: ResolvedPreset, name: str) -> bool:
        """Whether the tool is a read that no policy or rule can hold for approval, whatever its arguments."""
        tool, demanded = resolved.find_tool(name), resolved.policies.get(name)
        if tool.effect != "read" or not tool.policy.is_auto or (demanded and demanded.tier != "auto"):
            return False
        rules = self._pipeline.gate.config.rules
        return all(type(rule) is Rule and (rule.needs_rows or rule.tool not in (None, name)) for rule in rules)

    async def make(self, tool: str, arguments: dict[str, Any]) -> ToolResult | None:
        """The call's result, or `None` if its policy has changed, so that it needs a run of its own."""
        read = _Read(RequestedCall(id=f"call_{new_id()}", name=tool, arguments=dumps(arguments)), Future())
        read.answer.set_running_or_notify_cancel()  # a client that leaves cannot cancel it under the run
        if not self._gathered:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS if self._unanswered else 0, self._start)
        self._gathered.append(read)
        self._unanswered += 1
        try:
            return await asyncio.wrap_future(read.answer)
        finally:
            self._unanswered -= 1

    def _start(self) -> None:
        reads, self._gathered = self._gathered, []
        spawn(self._run, reads)

    def _run(self, reads: list[_Read]) -> None:
        failure = None
        try:
            resolved = self._pipeline.runner.resolver.resolve(self._preset, with_model=False)
            if shared := [read for read in reads if self.may_share(resolved, read.call["name"])]:
                self._run_round(resolved, shared)
        except BaseException as error:
            failure = error
        for answer in (read.answer for read in reads if not read.answer.done()):
            answer.set_exception(failure) if failure else answer.set_result(None)

    def _run_round(self, resolved: ResolvedPreset, reads: list[_Read]) -> None:
        first, *others = calls = [read.call for read in reads]
        text = f"Call {', '.join(dict.fromkeys(call['name'] for call in calls))}."
        run = entry.new_run(resolved, self._new_thread(), text, self._requester)

        def enter(invocation: Invocation) -> None:
            invocation.listener = _Answering(invocation, reads)
            entry.begin(invocation, resolved, run, Start(call=first, other_calls=others or None))

        self._pipeline.runner.walk_inner(enter)
        if not all(read.answer.done() for read in reads):  # a rule was added just now, and the round waits
            self._pipeline.cancel(run.thread_id)


class _Answering:
    """A run's listener, which hands each result to whoever asked."""

    left = False

    def __init__(self, invocation: Invocation, reads: list[_Read]) -> None:
        self._values = invocation.values
        self._reads = {read.call["id"]: (f"0.{index}", read.answer) for index, read in enumerate(reads)}

    def put(self, event: Event) -> None:
        if isinstance(event, ToolEnd):
            key, answer = self._reads[event.call_id]
            result = event.result
            if result.ok and key in self._values:  # the tool's own value, as `pipeline.call` gives it
                result = result.model_copy(update={"content": self._values[key]})
            answer.set_result(result)

    def wait(self) -> None:
        """The run never waits for a client."""
