import asyncio
import threading

import pytest

from signoff import AgentPipeline, AgentPreset, LLMInvocationError, ThreadBusyError, events, llm_registry
from signoff.testing import Endpoint, Hang, Say, call


def kinds(stream):
    found = [event.type for event in stream]
    return [kind for kind, before in zip(found, [None, *found], strict=False) if kind != before]


def test_a_pause_and_its_resume_as_events(desk):
    agent = desk.agent(Say("One moment.", [call("refund", order_id=1)], reasoning="Hm."), "All done.")
    paused = list(agent.stream("Hi", "t"))
    asking = ["run_start", "step_start", "reasoning", "text", "step_end", "approval_requested", "run_end"]
    assert kinds(paused) == asking
    assert paused[-1].result.status == "awaiting_approval"
    desk.approvals.approve(paused[-2].approval.id, by="mei")
    resumed = list(desk.pipeline.resume_stream("t"))
    finishing = ["tool_start", "tool_end", "step_start", "text", "step_end", "run_end"]
    assert kinds(resumed) == ["run_start", "approval_decided", *finishing]
    assert "".join(event.text for event in resumed if event.type == "text") == "All done."
    stored = desk.pipeline.thread_events("t")
    assert kinds(stored) == [*asking, "approval_decided", "run_start", *finishing]
    assert kinds(desk.pipeline.thread_events("t", after=paused[-1].seq))[0] == "approval_decided"
    assert next(event.result for event in stored if event.type == "run_end") == paused[-1].result
    assert (stored[-1].seq, stored[-1].result) == (resumed[-1].seq, resumed[-1].result)


def test_tool_events_come_in_completion_order_and_results_in_call_order(desk):
    quick_seen = threading.Event()
    desk.define(lambda: quick_seen.wait(30) and "slow", name="slow", effect="read")
    desk.define(lambda: "quick", name="quick", effect="read")
    ended = []
    for event in desk.agent([call("slow"), call("quick")], "ok").stream("Hi"):
        if event.type == "tool_end":
            ended.append(event.name)
            quick_seen.set()
    assert (ended, desk.told) == (["quick", "slow"], ["slow", "quick"])


@pytest.mark.parametrize("busy", [False, True])
def test_an_error_is_raised_after_its_event(desk, busy):
    agent = desk.agent(*[call("refund", order_id=1)] * busy, RuntimeError("down"))
    if busy:
        agent.run("Hi", "t")
    seen = []
    with pytest.raises(ThreadBusyError if busy else LLMInvocationError):
        seen.extend(agent.stream("Hi", "t"))
    assert [event.type for event in seen if event.type in ("run_end", "run_error")] == [seen[-1].type] == ["run_error"]


def leave_sync(agent, at):
    stream = agent.stream("Hi", "t")
    next(event for event in stream if event.type == at)
    stream.close()


def leave_async(agent, at):
    async def main():
        stream = agent.astream("Hi", "t")
        async for event in stream:
            if event.type == at:
                break
        await stream.aclose()

    asyncio.run(main())


@pytest.mark.parametrize("leave", [leave_sync, leave_async])
@pytest.mark.parametrize(("at", "sent"), [("run_start", []), ("text", []), ("step_end", []), ("tool_end", ["a"])])
def test_a_reader_that_leaves_cancels_the_run_and_history_says_what_ran(desk, leave, at, sent):
    desk.define(desk.send, approval="auto")
    agent = desk.agent(Say("Sending.", [call("send", to="a"), call("send", to="b")]))
    leave(agent, at)
    assert (desk.pipeline.status("t").status, desk.sent) == ("cancelled", sent)
    assert agent.graph.get_state({"configurable": {"thread_id": "t"}}).next == ()
    assert desk.agent("Fine.").run("Next", "t").status == "completed"
    assert desk.told.count("sent") == len(sent)
    assert all("not_run" in told for told in desk.told[len(sent) :])


@pytest.mark.parametrize("leave", [leave_sync, leave_async])
def test_a_reader_that_leaves_at_a_question_leaves_it_open(desk, leave):
    leave(desk.agent(call("refund", order_id=1), "Done."), "approval_requested")
    desk.approvals.approve(desk.pipeline.status("t").approvals[0].id, by="mei")
    assert (desk.pipeline.resume("t").status, desk.refunded) == ("completed", [50, 0, 0])


def test_ctrl_c_and_a_server_that_stops_leave_the_run_to_be_resumed(desk):
    agent = desk.agent(call("look_up", order_id=1), call("look_up", order_id=2), "Done.")
    stream = agent.stream("Hi", "t")
    next(event for event in stream if event.type == "tool_end")
    with pytest.raises(KeyboardInterrupt):
        stream.throw(KeyboardInterrupt)

    async def serve():
        stream = desk.pipeline.aresume_stream("t", cancel_on_close=False)
        while (await anext(stream)).type != "tool_end":
            pass
        await stream.aclose()

    asyncio.run(serve())
    assert [(result.status, result.iterations) for result in desk.pipeline.recover()] == [("completed", 3)]


def test_cancelling_the_task_cancels_the_run_once_the_call_under_way_has_ended(desk):
    async def main():
        inside, go_on = asyncio.Event(), asyncio.Event()

        async def slow() -> str:
            inside.set()
            await go_on.wait()
            return "happened"

        desk.define(slow, approval="auto")
        desk.define(desk.send, approval="auto")
        task = asyncio.create_task(desk.agent([call("slow"), call("send", to="a")]).arun("Hi", "t"))
        await inside.wait()
        task.cancel()
        await asyncio.sleep(0.05)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    desk.agent("ok").run("Next", "t")
    assert (desk.sent, desk.told[0], desk.pipeline.runs()[1].status) == ([], "happened", "cancelled")


@pytest.mark.parametrize("leave", [leave_sync, leave_async])
def test_leaving_does_not_wait_for_a_silent_model(desk, leave, monkeypatch):
    with Endpoint([Hang()]) as endpoint:
        monkeypatch.setitem(llm_registry._values, 1, endpoint.config())
        pipeline = AgentPipeline(desk.location)
        leave(pipeline.agent(AgentPreset(apid="a", prompt="p", llm_level=1, tools=[])), "step_start")
        assert pipeline.status("t").status == "cancelled"


def test_observers_see_plain_graph_calls(desk, monkeypatch):
    seen = []
    monkeypatch.setattr(events, "observers", [seen.append])
    desk.agent("ok").graph.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "t"}})
    assert kinds(seen) == ["run_start", "step_start", "step_end", "run_end"]


def test_streamed_text_is_what_gets_stored_even_if_a_model_sends_half_a_character(desk):
    live = list(desk.agent(Say("Half \ud83d a\0pair.", reasoning="Hm \udc00\0.")).stream("Hi", "t"))
    for stream in (live, desk.pipeline.thread_events("t")):
        assert "".join(event.text for event in stream if event.type == "text") == "Half \ufffd a\ufffdpair."
        assert "".join(event.text for event in stream if event.type == "reasoning") == "Hm \ufffd\ufffd."
        assert all(event.model_dump_json() for event in stream)
