import asyncio
import threading
from contextlib import suppress

import orjson
import pytest
from langchain_core.messages import HumanMessage

from signoff.errors import LLMInvocationError
from signoff.testing import Broken, Call, Endpoint, Raw, Say, call
from tests.llm.support import DONE, WAYS, ask, chunk, fragment, model_of, said

STREAMS = ["stream", "astream"]


def streamed(*parts, way="stream", seen=None):
    with Endpoint([Raw(parts)]) as endpoint:
        return ask(model_of(endpoint.config(max_retries=0)), way=way, seen=seen)


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        pytest.param(
            [fragment('{"n":', "pay", "a"), fragment("1}"), fragment("", "pay", "b"), fragment('{"n":2}')],
            [("a", "pay", '{"n":1}'), ("b", "pay", '{"n":2}')],
            id="index 0, new id",
        ),
        pytest.param(
            [fragment('{"n":1}', "pay", ""), fragment("", "pay", ""), fragment('{"n"'), fragment(":2}")],
            [("", "pay", '{"n":1}'), ("", "pay", '{"n":2}')],
            id="index 0, empty ids",
        ),
        pytest.param(
            [fragment('{"n":', "pay", "a"), fragment("{", "pay", "a", 1), fragment("1}"), fragment("}", index=1)],
            [("a", "pay", '{"n":1}'), ("a", "pay", "{}")],
            id="interleaved, one id",
        ),
        pytest.param(
            [fragment('{"n":', "pay", "a"), fragment("1}", "pay", "a"), fragment("", "pay", "a")],
            [("a", "pay", '{"n":1}')],
            id="id and name on every piece",
        ),
        pytest.param(
            [fragment('{"n":', "pay", "a"), fragment("1}"), fragment('{"n":1}', "pay", "a")],
            [("a", "pay", '{"n":1}')],
            id="the whole call repeated at the end",
        ),
        pytest.param(
            [fragment('{"n":', "pay", "a"), fragment("1}", id="b")],
            [("a", "pay", '{"n":1}')],
            id="a new id on each piece",
        ),
        pytest.param(
            [fragment(None, "pay", "a", None), fragment({"n": 2}, "pay", "b", None)],
            [("a", "pay", "{}"), ("b", "pay", '{"n":2}')],
            id="no index, no arguments, an object",
        ),
    ],
)
def test_pieces_become_the_calls_that_were_meant(fragments, calls):
    reply = streamed(*fragments, chunk("tool_calls"), DONE)
    assert [(each.id, each.name, each.arguments) for each in reply.calls] == calls


@pytest.mark.parametrize("ending", [[], [DONE]])
@pytest.mark.parametrize("arguments", ['{"amount": 12', "", '{"amount": 12}'])
def test_a_stream_without_a_finish_gives_no_call(arguments, ending):
    with pytest.raises(LLMInvocationError, match="broke off"):
        streamed(fragment(arguments, "pay", "a"), *ending)


@pytest.mark.parametrize("way", WAYS)
def test_a_reply_cut_at_the_output_limit_gives_no_call(way):
    with Endpoint([Say("Paying", [call("pay", amount=1), Call("pay", '{"amount": 12')], finish="length")]) as endpoint:
        reply = ask(model_of(endpoint.config()), way=way)
    assert (reply.finish, reply.calls, reply.text) == ("length", [], "Paying")


@pytest.mark.parametrize("way", WAYS)
def test_a_break_before_anything_was_shown_is_retried(way):
    with Endpoint([Broken(call("pay", amount=12)), call("pay", amount=1234)]) as endpoint:
        [made] = ask(model_of(endpoint.config()), way=way).calls
    assert made.arguments == '{"amount": 1234}'


@pytest.mark.parametrize("way", STREAMS)
def test_a_break_after_text_doubles_nothing(way):
    seen = []
    with Endpoint([Broken("One two three"), "One two three"]) as endpoint, suppress(LLMInvocationError):
        ask(model_of(endpoint.config()), way=way, seen=seen)
    # If the connection drops before its text was read, nothing was shown and the second try is the answer.
    assert (said(seen), len(endpoint.requests)) in [("One", 1), ("One two", 1), ("One two three", 2)]


@pytest.mark.parametrize("way", STREAMS)
def test_a_chunk_is_not_held_back(way):
    shown, seen, waited = threading.Event(), [], []
    together = b"".join(b"data: %b\n\n" % orjson.dumps(chunk(content=word)) for word in "abc")
    parts = [together, lambda: waited.append(shown.wait(20)), chunk("stop", content="d"), DONE]
    with Endpoint([Raw(parts)]) as endpoint:
        ask(model_of(endpoint.config()), way=way, on_delta=lambda _, text: (seen.append(text), shown.set()))
    assert (seen, waited) == (["a", "b", "c", "d"], [True])


def test_events_may_be_split_anywhere_and_framed_loosely():
    event = orjson.dumps(chunk("stop", content="龙井\u2028茶"))
    data = b": keep-alive\r\n\r\nevent: message\r\ndata:" + event + b"\r\n\r\ndata:\r\n\r\ndata: [DONE]"
    with Endpoint([Raw([bytes([byte]) for byte in data])], chunk_delay=0.0005) as endpoint:
        assert ask(model_of(endpoint.config()), way="stream").text == "龙井\u2028茶"


def test_running_totals_are_not_added_up():
    parts = [chunk(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n in (1, 2, 3)]
    assert streamed(*parts, chunk("stop"), DONE).usage.total_tokens == 12


def test_a_server_that_ignores_stream_still_answers():
    seen, body = [], {"choices": [{"message": {"content": "Whole."}}]}
    with Endpoint([Raw([orjson.dumps(body)], "application/json")]) as endpoint:
        assert ask(model_of(endpoint.config()), way="stream", seen=seen).usage is None
    assert seen == [("text", "Whole.")]


def test_a_server_that_stays_open_after_the_end_is_not_waited_for():
    returned, waited = threading.Event(), []
    reply = streamed(chunk("stop", content="Bye."), DONE, lambda: waited.append(returned.wait(20)))
    assert (reply.text, waited) == ("Bye.", [])
    returned.set()


def endless():
    return Raw(iter(lambda: chunk(content="more "), None))


@pytest.mark.parametrize("way", STREAMS)
def test_a_reader_that_raises_hangs_up(way):
    error = KeyError("mine")

    def leave(*_):
        raise error

    with Endpoint([endless()], chunk_delay=0.005) as endpoint:
        with pytest.raises(KeyError) as caught:
            ask(model_of(endpoint.config()), way=way, on_delta=leave)
        assert caught.value is error
        assert endpoint.hung_up.wait(20)
    assert len(endpoint.requests) == 1


def test_a_cancelled_call_hangs_up():
    async def cancel(model):
        task = asyncio.create_task(model.acall([HumanMessage("Hi")], message_id="m", on_delta=lambda *_: task.cancel()))
        await asyncio.wait([task])
        return task.cancelled()

    with Endpoint([endless()], chunk_delay=0.005) as endpoint:
        assert asyncio.run(cancel(model_of(endpoint.config())))
        assert endpoint.hung_up.wait(20)


@pytest.mark.parametrize("way", ["stream", "astream"])
@pytest.mark.parametrize("count", [3, 16, 17, 200])
def test_chunks_that_come_together_are_joined_only_after_the_first_few(count, way):
    words, seen = [f"{n} " for n in range(count)], []
    events = [*(chunk(content=word) for word in words), chunk("stop")]
    with Endpoint([Raw([b"".join(b"data: %s\n\n" % orjson.dumps(each) for each in events)])]) as endpoint:
        ask(model_of(endpoint.config()), way=way, seen=seen)
    texts = [text for kind, text in seen if kind == "text"]
    assert ("".join(texts), texts[:16]) == ("".join(words), words[:16])
    assert len(texts) < 50
