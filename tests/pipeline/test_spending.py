"""Known costs add up, by currency, and stay."""

from decimal import Decimal

import pytest

from signoff import AgentPreset
from signoff.display.terminal import spent
from signoff.testing import Endpoint, Say, call

PAID = {"input_tokens": 1_000, "output_tokens": 0}
REFUND = Say(calls=[call("refund", order_id=1)], **PAID)


@pytest.fixture
def play(desk):
    """Give the desk a model that charges 1 for each reply with `PAID`."""
    replies = []
    with Endpoint(lambda _: reply() if callable(reply := replies.pop(0)) else reply) as endpoint:

        def play(*more, currency="USD", **settings):
            replies.extend(more)
            desk.model = endpoint.config(prices={"input": 1_000, "output": 0}, currency=currency)
            return desk.pipeline.agent(desk.preset(**settings))

        yield play


def amounts(rows):
    return [(row.cost, row.currency) for row in rows]


def test_a_reply_without_usage_hides_no_known_cost(desk, play):
    result = play(Say(calls=[call("look_up", order_id=1)], **PAID), Say("Done.", input_tokens=0)).run("Hi")
    assert result.cost is None and spent(result).endswith("1 USD + cost unknown")
    assert amounts(result.costs) == amounts(desk.pipeline.usage("day")) == [(1, "USD"), (None, None)]


def test_two_currencies_are_never_one_sum(desk, play):
    [approval] = play(REFUND, max_cost=1.5).run("Hi", "t").approvals
    desk.approvals.approve(approval.id, by="mei")
    play(Say(calls=[call("look_up", order_id=1)], **PAID), Say("Done.", **PAID), currency="CNY")
    result = desk.pipeline.resume("t")
    assert (result.status, result.cost, result.currency) == ("completed", None, None)
    assert amounts(result.costs) == amounts(reversed(desk.pipeline.usage("thread"))) == [(1, "USD"), (2, "CNY")]


def test_spending_outlives_its_thread(desk, play):
    agent = play(*[Say("Hello.", **PAID)] * 3)
    for thread in "ttu":
        agent.run("Hi", thread, tenant="acme")

    def sums():
        by_group = [desk.pipeline.usage(by, tenant="acme") for by in ("day", "preset", "thread")]
        return *by_group, desk.pipeline.usage(thread_id="t"), desk.pipeline.usage(tenant="globex")

    before = sums()
    for _ in range(2):
        desk.pipeline.delete_thread("t")
    assert sums() == before and amounts(before[0]) == [(3, "USD")]


def test_a_runs_events_add_up_to_its_cost_with_a_summary(desk, play):
    agent = play(*[Say("Hello.", **PAID)] * 3, max_turns=1, summarize=True)
    agent.run("One", "t")
    live = list(agent.stream("Two", "t"))
    for events in (live, desk.pipeline.run_events(live[0].run_id)):
        assert sum(getattr(event, "cost", 0) for event in events) == events[-1].result.cost == Decimal(2)


def test_a_reply_that_comes_just_after_a_cancel_is_counted(desk, play, monkeypatch):
    monkeypatch.setattr("signoff.runs.stops.Watch.stop", lambda _: None)  # as if it came between two looks
    result = play(lambda: desk.pipeline.cancel("t") and Say("Late.", **PAID)).run("Hi", "t")
    assert (result.status, amounts(desk.pipeline.usage())) == ("cancelled", [(1, "USD")])


def ask(apid):
    return Say(calls=[call(apid, text="See to it")], **PAID)


def endings(desk):
    return {run.apid: (run.status, run.cost) for run in desk.pipeline.runs()}


def add_agent(desk, apid, **settings):
    """Make an agent with the desk's model and tools so far, as a tool of the next."""
    preset = AgentPreset(apid=apid, prompt="Do it.", llm_level=1, tools=list(desk.tools), **settings)
    desk.define(desk.pipeline.agent(preset).as_tool())


def test_a_callers_max_cost_stops_the_agents_below_it_across_a_pause(desk, play):
    play(ask("manager"), ask("billing"), REFUND, *[Say(calls=[call("look_up", order_id=1)], **PAID)] * 9)
    add_agent(desk, "billing", max_cost=100)
    add_agent(desk, "manager")
    [approval] = play(max_cost=5).run("Hi", "t").approvals
    desk.approvals.approve(approval.id, by="mei")
    result = desk.pipeline.resume("t")
    assert endings(desk) == {
        "desk": ("cost_limited", 1),
        "manager": ("cost_limited", 1),
        "billing": ("cost_limited", 3),
    }
    assert "has cost 5" in result.error and "its caller 'desk'" in result.tool_result.error
    assert desk.refunded == [50, 0, 0]


@pytest.mark.parametrize(("max_cost", "ending"), [(4, ("cost_limited", 2)), (4.5, ("completed", 3))])
def test_finished_inner_runs_count_towards_their_own_callers_max_cost(desk, play, max_cost, ending):
    done = Say("Done.", **PAID)
    play(ask("billing"), done, done, *[ask("billing"), done] * 2, done)
    add_agent(desk, "billing", max_cost=1)
    agent = play(max_cost=max_cost)
    assert agent.run("An earlier turn", "t").status == "completed"
    result = agent.run("Hi", "t")
    assert (result.status, result.cost) == ending


def test_an_agent_with_no_price_does_not_run_under_a_max_cost(desk, play):
    desk.script(["Done."])
    unpriced = desk.model
    add_agent(desk, "billing")
    result = play(ask("billing"), Say("Sorry.", **PAID), max_cost=5).run("Hi")
    assert "no price is known" in result.tool_result.error and unpriced.requests == []
