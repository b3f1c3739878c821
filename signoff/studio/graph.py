"""The one graph that is served under every apid."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from signoff.crm.managers.settings import AgentPresetManager
from signoff.errors import AgentPipelineError
from signoff.graphs.building import build_graph
from signoff.graphs.graph import AgentGraph
from signoff.runs.invocation import Invocation
from signoff.runs.journal import runs
from signoff.runs.preset import ResolvedPreset
from signoff.runs.resolution import Resolver
from signoff.studio.ids import Aliases
from signoff.studio.saver import on_thread

_UNNAMED = "LangGraph"
"""For each request the server copies a graph of this name, and names the copy after the graph's id."""


class StudioGraph(AgentGraph):
    """An agent graph that resolves its preset each time a run starts, off the server's event loop.

    So an edit of the preset applies at once, and a preset that cannot be resolved fails only its own runs.
    """

    def __init__(self, *, aliases: Aliases, **graph: Any) -> None:
        super().__init__(**graph)
        self.aliases = aliases

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncGenerator[Any]:
        try:
            async with aclosing(super().astream(input, config, **options)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except AgentPipelineError as error:
            # The server shows the text of built-in errors only, and calls any other "an internal error".
            raise RuntimeError(f"{type(error).__name__}: {error}") from None

    def _open(self, invocation: Invocation, input: Any, config: RunnableConfig | None) -> Any:
        assert config is not None
        thread_id = self.aliases.ours(config["configurable"]["thread_id"])
        self.resolved = self._resolve(invocation, thread_id, resuming=input is None or isinstance(input, Command))
        return super()._open(invocation, input, on_thread(config, thread_id))

    def _thread_of(self, config: RunnableConfig) -> str:
        return self.aliases.ours(super()._thread_of(config))

    def _resolve(self, invocation: Invocation, thread_id: str, *, resuming: bool) -> ResolvedPreset:
        with invocation.database.read() as sql:
            run = runs.latest(sql, thread_id)
            log = run and runs.load(sql, run.id)
        if log and resuming and log.run.status in runs.UNFINISHED:
            return self.resolver.restore(log)
        apid = str(self.name)
        if log and log.run.apid == apid and not AgentPresetManager(invocation.database).get_agent_preset(apid):
            # The preset was defined in code and never stored, so use the snapshot from the thread's last run.
            return self.resolver.resolve(self.resolver.snapshot(log).preset)
        return self.resolver.resolve(apid)


def studio_graph(resolver: Resolver, aliases: Aliases) -> StudioGraph:
    # Studio draws a thread from its checkpoints, so earlier runs' are kept. The server brings the saver.
    parts = vars(build_graph(resolver, None, keep_checkpoints=True))
    return StudioGraph(aliases=aliases, **parts | {"name": _UNNAMED, "checkpointer": None})
