"""Nodes and edges. They are the same for every preset, so the graph is built once."""

from functools import cache
from typing import Any

from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from signoff.graphs.node import WORK, Node
from signoff.graphs.state import AgentInput, AgentOutput, AgentState
from signoff.graphs.step import LeanStep
from signoff.runs.routing import EDGES

__all__ = ["EDGES", "wired"]


@cache
def wired() -> CompiledStateGraph[Any, Any, Any, Any]:
    builder = StateGraph(AgentState, input_schema=AgentInput, output_schema=AgentOutput)
    for name in WORK:
        builder.add_node(name, Node(name), destinations=EDGES[name])  # type: ignore[type-var]
    builder.add_edge(START, "budget")
    graph = builder.compile()
    for name in EDGES:
        graph.nodes[name].node = LeanStep(graph.nodes[name])
    return graph
