"""Making a preset's graph from the wiring that all presets share."""

from typing import TYPE_CHECKING, Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver

from signoff.gate.gate import Gate
from signoff.graphs.graph import AgentGraph
from signoff.graphs.loop import NO_STEP_LIMIT
from signoff.graphs.wiring import wired
from signoff.persistence.database import Location, open_database
from signoff.presets import AgentPreset
from signoff.runs.preset import ResolvedPreset
from signoff.runs.resolution import Resolver

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


def build_graph(
    resolver: Resolver,
    resolved: ResolvedPreset | None,
    *,
    checkpointer: BaseCheckpointSaver[Any] | Literal[False] | None = None,
    keep_checkpoints: bool = False,
) -> AgentGraph:
    assert resolver.database is not None
    resolver.database.install("runs")
    parts = {name: value for name, value in vars(wired()).items() if name != "__orig_class__"}
    parts |= {
        "checkpointer": resolver.database.checkpointer if checkpointer is None else checkpointer,
        "name": resolved.preset.apid if resolved else "signoff",
        "config": {"recursion_limit": NO_STEP_LIMIT},
    }
    return AgentGraph(resolver=resolver, resolved=resolved, keep_checkpoints=keep_checkpoints, **parts)


def compile_preset(
    preset: AgentPreset | str,
    database: "Location | Gate" = None,
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    *,
    llm_client: "BaseChatModel | None" = None,
    max_tool_rounds: int | None = None,
    keep_checkpoints: bool = False,
) -> AgentGraph:
    """A preset, or a stored preset's apid, as a LangGraph graph.

    The journal is always in `database`, and so are the checkpoints unless another `checkpointer` is given.
    """
    opened = database.database if isinstance(database, Gate) else open_database(database)
    opened.install("runs")
    gate = database if isinstance(database, Gate) else Gate(opened)
    resolver = Resolver(gate.config, llm_client, max_tool_rounds)
    return build_graph(resolver, resolver.resolve(preset), checkpointer=checkpointer, keep_checkpoints=keep_checkpoints)
