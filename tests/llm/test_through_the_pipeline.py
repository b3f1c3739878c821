"""The faults that models and providers cause, each seen from a whole run."""

import asyncio
import json
import math
from itertools import pairwise

import pytest
from pydantic import BaseModel

from signoff import AgentPipeline, AgentPreset, LLMConfig, LLMInvocationError, register_llm, tool, tool_registry
from signoff.llm.providers import PROVIDERS
from signoff.testing import Call, Endpoint, Hang, HttpError, Raw, Say, call
from tests.llm.support import DONE, chunk, fragment


@pytest.fixture(autouse=True)
def paid():
    amounts, before = [], tool_registry.list()

    @tool(approval="auto")
    def pay(amount: int) -> str:
        """Pay an amount."""
        if amount < 0:
            raise ValueError("No negative amounts")
        amounts.append(amount)
        return "paid"

    yield amounts
    tool_registry.clear()
    for name, kept in before.items():
        tool_registry.register(name, kept)


@pytest.fixture
def agent_on(database):
    def make(endpoint, preset=None, **level):
        register_llm(1, endpoint.config(**level))
        settings = {"apid": "till", "prompt": "You pay.", "llm_level": 1, "tools": ["pay"], **(preset or {})}
        return AgentPipeline(database).agent(AgentPreset(**settings))

    return make


@pytest.fixture(params=["run", "stream", "astream"])
def turn(request):
    """Runs a turn on the thread `t` in one of three ways, and gives its result."""

    async def astream(agent, text):
        return [event async for event in agent.astream(text, thread_id="t")][-1].result

    return {
        "run": lambda agent, text: agent.run(text, thread_id="t"),
        "stream": lambda agent, text: list(agent.stream(text, thread_id="t"))[-1].result,
        "astream": lambda agent, text: asyncio.run(astream(agent, text)),
    }[request.param]


def paying(amount, call_id):
    return Call("pay", json.dumps({"amount": amount}), call_id)


@pytest.mark.parametrize("provider", ["compatible", "ollama"])
def test_every_call_runs_once_whatever_its_id_and_index(agent_on, turn, paid, provider):
    rounds = [[paying(1, ""), paying(2, "")], [paying(3, "a"), paying(4, "a")], paying(5, "a"), "Done."]
    with Endpoint([*rounds, paying(6, "a"), "Done."], provider) as endpoint:
        agent = agent_on(endpoint)
        assert turn(agent, "Pay").status == turn(agent, "More").status == "completed"
    assert paid == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("arguments", ['{"amount": 12', ""])
def test_a_stream_that_ends_inside_the_arguments_pays_nothing(agent_on, paid, arguments):
    with Endpoint([Raw([fragment(arguments, "pay", "a")]), "Hello."]) as endpoint:
        agent = agent_on(endpoint, max_retries=0)
        with pytest.raises(LLMInvocationError):
            list(agent.stream("Pay 1234", thread_id="t"))
        assert agent.run("Hi", thread_id="t").output_text == "Hello."
    assert paid == []


def test_a_reply_cut_at_the_output_limit_pays_nothing(agent_on, turn, paid):
    with Endpoint([Say(calls=[Call("pay", '{"amount": 12')], finish="length"), "Hello."]) as endpoint:
        agent = agent_on(endpoint)
        assert [turn(agent, text).status for text in ("Pay", "Hi")] == ["output_limited", "completed"]
    assert paid == []


def test_a_broken_stream_doubles_no_text(agent_on):
    seen = []
    with Endpoint([Raw([chunk(content="One two")]), "One two three"]) as endpoint, pytest.raises(LLMInvocationError):
        seen.extend(agent_on(endpoint).stream("Count"))
    assert "".join(event.text for event in seen if event.type == "text") == "One two"
    assert seen[-1].type == "run_error"


@pytest.mark.parametrize(
    "bad",
    [Call("pay", "{amount: 1"), Call("pay", "[1]"), call("functions.pay now"), Call(""), call("pay", amount=-1)],
    ids=["not JSON", "not an object", "unknown tool", "no name", "raises"],
)
def test_a_bad_call_gets_an_error_and_the_model_tries_again(agent_on, turn, paid, bad):
    with Endpoint([bad, call("pay", amount=1), "Done."], "openai") as endpoint:
        assert turn(agent_on(endpoint), "Pay").status == "completed"
    assert "error" in endpoint.requests[1]["messages"][-1]["content"]
    assert paid == [1]


def test_reasoning_and_extra_fields_go_back_after_a_pause_and_in_later_turns(agent_on, turn, database):
    signed = Call("pay", '{"amount": 1}', extra={"extra_content": {"signature": "abc"}})
    with Endpoint([Say(calls=[signed], reasoning="先付款"), "Done.", "Hello."], "deepseek") as endpoint:
        [approval] = turn(agent_on(endpoint, {"approvals": {"pay": "single"}}), "Pay").approvals
        later = AgentPipeline(database)
        later.approvals.approve(approval.id, by="mei")
        assert later.resume("t").status == "completed"
        assert turn(agent_on(endpoint), "Hi").status == "completed"
    for request in endpoint.requests[1:]:
        sent_back = request["messages"][2]
        assert sent_back["reasoning_content"] == "先付款"
        assert sent_back["tool_calls"][0]["extra_content"] == {"signature": "abc"}


@pytest.mark.parametrize("empty", ["", " \n", Say(reasoning="Hmm.")])
def test_an_empty_reply_is_never_sent_back(agent_on, turn, empty):
    with Endpoint([empty, "Hello."]) as endpoint:
        agent = agent_on(endpoint)
        turn(agent, "Hi")
        assert turn(agent, "Hi again").output_text == "Hello."
    assert [message["role"] for message in endpoint.requests[1]["messages"]] == ["system", "user", "user"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_refused_or_cut_prompt_is_context_limited_and_the_thread_goes_on(agent_on, provider):
    with Endpoint(lambda _: "Fine.", provider, context=1_000) as endpoint:
        agent = agent_on(endpoint, context=100_000)
        statuses = [agent.run(text, thread_id="t").status for text in ("Hi", "many words " * 4_000, "Hi again")]
    assert statuses == ["completed", "context_limited", "completed"]


def test_a_server_with_a_smaller_window_than_the_level_says_does_not_wedge_the_thread(agent_on):
    with Endpoint(lambda _: "Fine.", "llamacpp", context=1_000) as endpoint:
        agent = agent_on(endpoint)
        statuses = [agent.run("many words " * 60, thread_id="t").status for _ in range(12)]
    assert "context_limited" in statuses
    assert ("context_limited", "context_limited") not in set(pairwise(statuses))


def test_6000_chinese_characters_are_not_sent_against_3000_tokens(agent_on, turn):
    with Endpoint(["Hello."]) as endpoint:
        agent = agent_on(endpoint, context=3_000)
        assert turn(agent, "请问龙井有货" * 1_000).status == "context_limited"
        assert endpoint.requests == []
        assert turn(agent, "Hi").status == "completed"


def test_a_long_chinese_conversation_stays_inside_the_servers_window(agent_on):
    def script(messages):
        return "好的，已经付款。" if messages[-1].type == "tool" else call("pay", amount=1)

    with Endpoint(script, "moonshot", context=2_000) as endpoint:
        agent = agent_on(endpoint, context=2_000)
        assert {agent.run("请帮我付款" * 20, thread_id="t").status for _ in range(40)} == {"completed"}
    assert 12 < len(endpoint.requests[-1]["messages"]) < 100


def test_spent_credit_is_one_request_and_an_error_that_says_so(agent_on, turn):
    endpoint = Endpoint(lambda _: endpoint.spent_credit, "openai")
    with endpoint, pytest.raises(LLMInvocationError, match="out of credit"):
        turn(agent_on(endpoint), "Hi")
    assert len(endpoint.requests) == 1


def test_a_rate_limit_is_ridden_out(agent_on, turn):
    with Endpoint([HttpError(429), Raw([chunk("stop", content="Hello."), DONE])]) as endpoint:
        result = turn(agent_on(endpoint), "Hi")
    assert (result.output_text, result.iterations) == ("Hello.", 1)


def test_a_server_that_never_answers_times_out(agent_on, turn):
    assert math.isfinite(LLMConfig("http://127.0.0.1/v1", "key", "m").timeout)
    with Endpoint([Hang()]) as endpoint, pytest.raises(LLMInvocationError, match="timed out"):
        turn(agent_on(endpoint, timeout=0.1), "Hi")


@pytest.mark.parametrize("provider", ["openai", "deepseek", "ollama"])
def test_structured_output_with_tools_and_a_repair(agent_on, turn, paid, provider):
    class Receipt(BaseModel):
        total: int

    with Endpoint([call("pay", amount=3), '{"total": "three"}', '{"total": 3}'], provider) as endpoint:
        assert turn(agent_on(endpoint, {"output_schema": Receipt}), "Pay").output == Receipt(total=3)
    assert "total" in endpoint.requests[2]["messages"][-1]["content"]
    assert paid == [3]


def test_max_cost_holds_on_a_server_that_reports_no_usage(agent_on):
    with Endpoint(lambda _: Say(calls=[call("pay", amount=1)], input_tokens=0)) as endpoint:
        agent = agent_on(endpoint, {"max_cost": 0.25}, prices={"input": 1_000, "output": 1_000})
        result = agent.run("Pay")
    assert (result.status, result.cost) == ("cost_limited", None)


@pytest.mark.filterwarnings("ignore:.*v3")
@pytest.mark.parametrize("sync", [True, False])
def test_langgraphs_event_protocol_gets_each_message_once(agent_on, sync):
    async def texts(graph):
        run = await graph.astream_events(*given, version="v3")
        return ["".join([piece async for piece in message.text]) async for message in run.messages]

    given = {"messages": [("user", "Pay")]}, {"configurable": {"thread_id": "t"}}
    with Endpoint([call("pay", amount=1), "It is paid."]) as endpoint:
        graph = agent_on(endpoint).graph
        if sync:
            seen = ["".join(message.text) for message in graph.stream_events(*given, version="v3").messages]
        else:
            seen = asyncio.run(texts(graph))
    assert seen == ["", "It is paid."]
