import asyncio

import pytest
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.tracers.context import collect_runs
from langgraph.config import get_stream_writer
from langgraph.func import task
from langgraph.types import Command

from signoff.testing import call

REPLIES = call("look_up", order_id=1), call("refund", order_id=1), "Done."
APPROVE = Command(resume={"decisions": [{"type": "approve"}]})


def outline(values):
    return [message.content for message in values.get("messages", ())], values.get("status"), sorted(values)


@pytest.mark.parametrize("durability", [None, "sync"])
def test_invoke_gives_the_outputs_and_history_of_langgraphs_own_stream(desk, durability):
    def take(thread, invoke):
        graph, config = desk.agent(*REPLIES).graph, {"configurable": {"thread_id": thread}}
        outputs = [outline(invoke(graph, input, config)) for input in ({"messages": "Hi"}, APPROVE)]
        return outputs, [
            (outline(each.values), each.next, each.metadata, [sorted(step.result or ()) for step in each.tasks])
            for each in graph.get_state_history(config)
        ]

    def stream(graph, *given):
        return [*graph.stream(*given, stream_mode="values", output_keys=graph.output_channels, durability=durability)][
            -1
        ]

    streamed = take("a", stream)
    assert len(streamed[1]) > 12
    assert take("b", lambda graph, *given: graph.invoke(*given, durability=durability)) == streamed
    assert take("c", lambda graph, *given: asyncio.run(graph.ainvoke(*given, durability=durability))) == streamed


def test_the_state_is_saved_before_a_tool_runs(desk):
    def peek() -> str:
        return str(graph.get_state(config).next)

    desk.define(peek, effect="read")
    graph, config = desk.agent(call("peek"), "Done.").graph, {"configurable": {"thread_id": "t"}}
    assert graph.invoke({"messages": "Hi"}, config)["messages"][2].content == "('tools',)"


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tracer_of_the_environment_sees_a_run(desk, asynchronous):
    agent = desk.agent(REPLIES[0], "Done.")
    with collect_runs() as tracer:
        result = asyncio.run(agent.arun("Hi")) if asynchronous else agent.run("Hi")
    [trace] = tracer.traced_runs
    assert trace.outputs["messages"][-1].content == result.output_text == "Done."


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_tool_may_use_the_graphs_helpers_though_nobody_listens(desk, asynchronous):
    @task
    def double(number):
        return 2 * number

    def twice(number: int) -> int:
        dispatch_custom_event("progress", number)
        get_stream_writer()(number)
        return double(number).result()

    desk.define(twice, effect="read")
    agent = desk.agent(call("twice", number=1), call("twice", number=2), "Done.")
    asyncio.run(agent.arun("Hi")) if asynchronous else agent.run("Hi")
    assert desk.told == ["2", "4"]
