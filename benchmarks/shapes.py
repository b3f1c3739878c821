"""Workloads that nothing was tuned to. As an `--app`, it registers their tools and the level at `$BENCHMARK_URL`."""

import os
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from benchmarks.endpoint import expected
from benchmarks.peers import KEY, MODEL, PROMPT, look_up
from signoff import AgentPreset, LLMConfig, register_llm, register_tool

PAST_TURNS = 1_000


def export(order_id: int) -> str:
    """Export everything about an order."""
    return f"Order {order_id}: " + "two tins of Longjing tea, paid. " * 31_250


def _spare(number: int):
    def spare(customer: str, since: str, limit: int = 20) -> str:
        return "unused"

    spare.__name__, spare.__doc__ = f"report_{number}", f"Make report number {number} for a customer, from a date on."
    return spare


class Shape(NamedTuple):
    tools: list
    text: str
    answer: str
    """For the first turn of a thread."""
    long: bool = False
    """Whether its thread has `PAST_TURNS` earlier turns."""


SHAPES = {
    "3 rounds": Shape([look_up], "rounds=3", expected(results=3)),
    "100 tools": Shape([look_up, *map(_spare, range(99))], "rounds=3", expected(results=3)),
    "50 parallel calls": Shape([look_up], "rounds=1 calls=50", expected(results=50)),
    "1 MB result": Shape([export], "rounds=1 tool=export", expected(results=1)),
    "1,000 turns before": Shape([look_up], "rounds=1", "", long=True),
}


def preset(title: str) -> AgentPreset:
    apid = f"shape{list(SHAPES).index(title)}"
    return AgentPreset(apid=apid, prompt=PROMPT, llm_level=1, tools=[tool.__name__ for tool in SHAPES[title].tools])


def past() -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    for turn in range(PAST_TURNS):
        call = {"name": "look_up", "args": {"order_id": 7}, "id": f"call_{turn}"}
        messages += [HumanMessage(f"What about order {turn}?"), AIMessage("", tool_calls=[call])]
        messages += [ToolMessage(look_up(7), tool_call_id=call["id"]), AIMessage("It is paid.")]
    return messages


def register(url: str) -> None:
    register_llm(1, LLMConfig(url, KEY, MODEL))
    for tool in {tool for shape in SHAPES.values() for tool in shape.tools}:
        register_tool(tool.__name__, tool, effect="read")


if url := os.environ.get("BENCHMARK_URL"):
    register(url)
