"""One chat call, from the user's text to the answer, with any approvals in between. Its methods block."""

import inspect
import threading
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any

from signoff.approvals import Approval
from signoff.chat.prompt import ask_person
from signoff.chat.response import Response, last_response
from signoff.chat.scratch import scratch
from signoff.errors import AgentPipelineError, ApprovalClosedError, InvalidInputError, NotFoundError, ThreadBusyError
from signoff.llm.levels import LLMConfig
from signoff.persistence.database import Database, Location, open_database
from signoff.pipeline.graph_call import GraphCall
from signoff.pipeline.memory import Memory
from signoff.pipeline.pipeline import AgentPipeline
from signoff.presets import AgentPreset
from signoff.results import AgentPipelineResult
from signoff.tools.definition import define_tool, find_tool
from signoff.tools.tool import Tool

Approve = Callable[[Approval], bool | Awaitable[bool | None] | None]

APID = "signoff.chat"
MAX_QUESTIONS = 3
"""How often one call may be approved. Otherwise, if `approve` always says yes, a call that times out never ends."""
_CLOSING_SECONDS = 10.0
_under_way: dict[str, "Exchange"] = {}


class Exchange:
    """Run the graph call that `begin` returns, then that of `resume` after each pause. Always call `close`."""

    def __init__(
        self,
        config: LLMConfig,
        location: Location,
        text: str,
        memory: Memory | None,
        tools: Iterable[Any],
        approve: Approve | None,
    ) -> None:
        if not isinstance(memory, Memory | None):
            raise InvalidInputError(f"memory must be a Memory, not {type(memory).__name__}.")
        if approve is not None and not callable(approve):
            hint = "To allow every call, pass approve=lambda approval: True."
            raise InvalidInputError(f"approve must be a function of an Approval, not {approve!r:.40}.", hint=hint)
        self.approve: Approve = approve or ask_person
        self.reader: weakref.ref[Any] | None = None
        """The async generator that reads this exchange. If it is dropped, its event loop soon closes the exchange."""
        self._config, self._location, self._text, self._tools = config, location, text, _define(tools)
        self._memory, self._remembered = memory or Memory(None), memory is not None
        self._asked: Counter[str] = Counter()
        self._undo, self._closed = ExitStack(), threading.Event()

    def begin(self) -> GraphCall:
        memory = self._memory
        self._take_memory()
        self._pipeline = AgentPipeline(self._database(), llm_client=self._config, tools=self._tools)
        memory.move_to(self._pipeline.database)
        names = [tool.name for tool in self._tools]
        agent = self._pipeline.agent(
            AgentPreset(apid=APID, prompt="", llm_level=0, tools=names, max_turns=memory.max_turns)
        )
        turn = self._pipeline.runner.new(agent.resolved, self._text, memory.thread_id)
        self._undo.push(self._cancel)
        return turn

    def questions(self, result: AgentPipelineResult) -> list[Approval]:
        """The approvals to put to `approve`."""
        for approval in result.approvals:
            if approval.role or approval.quorum > 1:
                raise AgentPipelineError(
                    f"The tool {approval.tool!r} needs a role or several approvers, and a quick chat has neither.",
                    hint="Run it with an AgentPipeline.",
                    thread_id=approval.thread_id,
                )
        return result.approvals

    def decide(self, approval: Approval, answer: object) -> None:
        if inspect.iscoroutine(answer):
            answer.close()
            raise InvalidInputError("approve is an async function.", hint="Use it with ainvoke or astream.")
        if answer not in (True, False, None):  # the string "no" would count as true
            raise InvalidInputError(f"approve must return True or False, not {answer!r:.40}.")
        self._asked[approval.call_id] += 1
        with suppress(ApprovalClosedError):  # it expired meanwhile, and the model is told so
            if not answer:
                self._pipeline.approvals.reject(approval.id, by=APID)
            elif self._asked[approval.call_id] > MAX_QUESTIONS:
                self._pipeline.approvals.reject(approval.id, by=APID, reason=f"It was tried {MAX_QUESTIONS} times.")
            else:
                self._pipeline.approvals.approve(approval.id, by=APID)

    def resume(self) -> GraphCall:
        return self._pipeline.runner.resume(self._memory.thread_id)

    def response(self, result: AgentPipelineResult, *, streamed: bool) -> Response:
        """The last response. A run that ended with no answer raises, since a script would print nothing."""
        if result.status not in ("completed", "output_limited"):
            raise AgentPipelineError(
                f"The turn ended as {result.status}.",
                hint=result.error,
                thread_id=result.thread_id,
                run_id=result.run_id,
            )
        content = "" if streamed else result.raw_responses[-1]["text"]
        return last_response(content, result, self._pipeline.run_events(result.run_id))

    def close(self, error: BaseException | None) -> None:
        """Leave the memory ready for its next turn."""
        self._undo.__exit__(type(error) if error else None, error, None)

    def _take_memory(self) -> None:
        thread_id = self._memory.thread_id
        other = _under_way.get(thread_id)
        if other and other.reader and other.reader() is None:
            other._closed.wait(_CLOSING_SECONDS)  # its reader left the `async for`, so it is about to close
        if _under_way.setdefault(thread_id, self) is not self:
            hint = "Finish or close that call first, or give each conversation a Memory of its own."
            raise ThreadBusyError("Another call is using this memory.", hint=hint, thread_id=thread_id)
        self._undo.callback(self._closed.set)
        self._undo.callback(_under_way.pop, thread_id)

    def _database(self) -> Database:
        memory = self._memory
        given = None if self._location is None else open_database(self._location)
        if memory.is_view and memory.database:
            if given and given.location != memory.database.location:
                hint = "Leave database= out, or name the pipeline's."
                raise InvalidInputError("This memory is a thread of another database.", hint=hint)
            return memory.database
        if given:
            return given
        scratch().sweep()
        if self._remembered:
            scratch().keep(memory)
        else:
            self._undo.callback(scratch().erase, memory.thread_id)
        return scratch().database

    def _cancel(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and not isinstance(error, ThreadBusyError):  # the run that made the thread busy is not ours
            with suppress(NotFoundError):
                if self._pipeline.status(self._memory.thread_id).apid == APID:
                    self._pipeline.cancel(self._memory.thread_id)


def _define(sources: Iterable[Any]) -> list[Tool]:
    if callable(sources) or isinstance(sources, str):
        raise InvalidInputError("tools takes a list.", hint="Write tools=[my_tool].")
    tools = [find_tool(source) if isinstance(source, str) else define_tool(source) for source in sources or ()]
    for name, count in Counter(tool.name for tool in tools).items():
        if count > 1:
            raise InvalidInputError(f"{count} of the tools are named {name!r}.", hint="Give each a name of its own.")
    return tools
