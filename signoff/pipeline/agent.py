"""A resolved preset, ready to talk."""

import copy
import re
from collections.abc import AsyncGenerator, Generator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from signoff.events import Event
from signoff.pipeline.turn_input import Content
from signoff.results import AgentPipelineResult
from signoff.runs.requester import Requester

if TYPE_CHECKING:
    from signoff.graphs.graph import AgentGraph
    from signoff.pipeline.runner import Runner
    from signoff.presets import AgentPreset
    from signoff.runs.preset import ResolvedPreset
    from signoff.tools.tool import Tool


class Agent:
    """Runs turns of one preset. It holds no conversation, so any number of threads and tasks can share it."""

    def __init__(self, runner: "Runner", resolved: "ResolvedPreset") -> None:
        self._runner = runner
        self.resolved = resolved

    def __repr__(self) -> str:
        return f"Agent({self.preset.apid!r}, tools={self.resolved.tool_names})"

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return self.graph._repr_mimebundle_() | {"text/plain": repr(self)}

    @cached_property
    def preset(self) -> "AgentPreset":
        """A copy, since agents of one stored preset share what was resolved."""
        return copy.deepcopy(self.resolved.preset)

    @cached_property
    def graph(self) -> "AgentGraph":
        """The compiled LangGraph graph, with its checkpointer."""
        return self._runner.graph_of(self.resolved)

    def as_tool(self, name: str | None = None, description: str | None = None) -> "Tool":
        """This agent as a tool for another on the same database, with the one parameter `text`.

        Calling it needs no approval. Its own calls do, and the caller's run pauses while they wait. The name and the
        description default to the preset's `apid` and `description`.
        """
        from signoff.runs.delegation import InnerAgent
        from signoff.tools.definition import define_tool

        preset = self.resolved.preset
        return define_tool(
            InnerAgent(self._runner.resolver, self.resolved, self._runner.walk_inner),
            name=name or re.sub(r"[^A-Za-z0-9_-]", "_", preset.apid)[:64],
            description=description or preset.description or f"Hand a task to the agent {preset.name or preset.apid}.",
            approval="auto",
        )

    def run(
        self,
        text: Content,
        thread_id: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> AgentPipelineResult:
        """One turn, to a pause or an end. Without a `thread_id` it starts a new thread.

        `text` may be a list of LangChain's content blocks, with images and files among them.
        `user`, `tenant` and `context` (JSON) are stored with the run, and its tools get them in every process.
        """
        requester = Requester.checked(user, tenant, context)
        return self._runner.new(self.resolved, text, thread_id, requester).run()

    async def arun(
        self,
        text: Content,
        thread_id: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> AgentPipelineResult:
        """`run` for async callers. Cancelling the task cancels the run."""
        requester = Requester.checked(user, tenant, context)
        return await self._runner.new(self.resolved, text, thread_id, requester).arun()

    def stream(
        self,
        text: Content,
        thread_id: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> Generator[Event]:
        """The same turn as events. Closing the iterator cancels the run, unless a question is open by then."""
        requester = Requester.checked(user, tenant, context)
        return self._runner.new(self.resolved, text, thread_id, requester).stream()

    def astream(
        self,
        text: Content,
        thread_id: str | None = None,
        *,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        cancel_on_close: bool = True,
    ) -> AsyncGenerator[Event]:
        """`stream` for async callers. Without `cancel_on_close`, closing leaves the run to be resumed."""
        requester = Requester.checked(user, tenant, context)
        return self._runner.new(self.resolved, text, thread_id, requester).astream(cancel_on_close=cancel_on_close)
