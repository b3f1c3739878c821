"""The kills and races, with the bank's agent as the tool of another."""

import pytest

from signoff import AgentPipeline, AgentPreset, ApprovalClosedError, ThreadBusyError
from signoff.testing import ScriptedModel, call
from tests.guarantee.bank import plan
from tests.guarantee.clients import client_of
from tests.guarantee.killing import EVERY_KILL, kills
from tests.guarantee.racing import races_of


def front_of(client):
    def pass_on(messages):
        return call("bank", text=messages[-1].text) if messages[-1].type == "human" else "Done."

    bank = client.bank
    return AgentPipeline(bank.location, llm_client=ScriptedModel(pass_on), tools=[bank.agent.as_tool()])


def start(client, thread):
    agent = front_of(client).agent(AgentPreset(apid="front", prompt="", llm_level=1, tools=["bank"]))
    return agent.run(plan(thread, ["pay"], ["tip"]), thread)


def resume(client, thread):
    return front_of(client).resume(thread).status


def play(client, thread):
    """Take the thread to its end from wherever it is, by `recover` alone."""
    front = front_of(client)
    if not front.runs(thread_id=thread):
        start(client, thread)
    front.recover()
    for approval in front.approvals.pending(thread):
        front.approvals.approve(approval.id, by="mei")
    front.recover()


def statuses(bank, thread):
    return [run.status for run in bank.pipeline.runs(thread_id=thread)]


def test_a_kill_at_any_point_leaves_one_approval_and_one_payment(nursery, bank):
    client = client_of(bank, "pipeline")
    step = 1 if EVERY_KILL else 3 if bank.database.path else 7
    for kill in kills(nursery, bank, "pipeline", lambda thread, _: ("apply", play, thread), step=step):
        play(client, kill.thread)
        assert (statuses(bank, kill.thread), bank.paid(kill.thread)) == (["completed"] * 2, [50, 50]), kill
        assert len(bank.approvals.history(kill.thread)) == 1
    assert kill.number > 30


@pytest.mark.parametrize("rival", ["resume", "cancel", "decide"])
def test_a_race_ends_both_runs_together(nursery, bank, rival):
    client = client_of(bank, "pipeline")

    def prepare(thread):
        approve = ("decide", start(client, thread).approvals[0].id, "approve")
        if rival == "decide":
            return approve, ("cancel", thread)
        client.decide(*approve[1:])
        return ("apply", resume, thread), ("apply", resume, thread) if rival == "resume" else ("cancel", thread)

    for thread, *outcomes in races_of(nursery, bank, "pipeline")(prepare):
        assert all(isinstance(each, str | ThreadBusyError | ApprovalClosedError) for each in outcomes), outcomes
        inner, outer = statuses(bank, thread)
        recorded = [
            each
            for run in bank.pipeline.runs(thread_id=thread, apid="bank")
            for each in bank.pipeline.run_events(run.run_id)
        ]
        assert len(bank.paid(thread)) == sum(each.type == "tool_end" and each.result.ok for each in recorded)
        assert (inner, outer) == ("completed",) * 2 or (
            rival != "resume" and outer == "cancelled" and inner in ("completed", outer)
        )
        assert bank.paid(thread) == [50, 50] or inner == "cancelled"
        assert bank.approvals.pending(thread) == []
