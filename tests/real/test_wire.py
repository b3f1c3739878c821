"""The wire against llama.cpp. The model is tiny, so these assert on structure and never on wording."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel

from signoff.llm.reply import ContextOverflow
from signoff.llm.structured import OutputSchema
from signoff.tools.definition import find_tool
from tests.llm.support import ask, model_of, said

pytestmark = pytest.mark.real


def calculator(config):
    return model_of(config, prompt="You are a helpful assistant.", tools=[find_tool("calculate").schema])


@pytest.mark.parametrize("way", ["call", "astream"])
def test_a_tool_call_and_its_answer(level, way):
    model, question, seen = calculator(level()), HumanMessage("What is 17 plus 25?"), []
    reply = ask(model, [question], way)
    [call] = reply.calls
    args = json.loads(call.arguments)
    assert (call.name, args) == ("calculate", {"operation": "add", "a": 17, "b": 25})
    called = AIMessage(reply.text, tool_calls=[{"id": call.id, "name": call.name, "args": args}])
    answer = ask(model, [question, called, ToolMessage("42", tool_call_id=call.id)], way, seen)
    assert answer.text and not answer.calls
    assert 0 < answer.usage.cached_tokens < answer.usage.input_tokens
    assert said(seen) == (answer.text if "stream" in way else "")


def test_text_arrives_in_pieces(level):
    seen = []
    reply = ask(model_of(level(max_output_tokens=24), tools=()), "Describe green tea.", "stream", seen)
    assert len(seen) > 1 and said(seen) == reply.text
    assert reply.usage.output_tokens > 1


@pytest.mark.parametrize("way", ["call", "stream"])
def test_a_call_cut_at_the_output_limit_is_dropped(level, way):
    reply = ask(calculator(level(max_output_tokens=34)), "Calculate 123 * 456.", way)
    assert (reply.finish, reply.calls) == ("length", [])


@pytest.mark.parametrize("way", ["call", "stream"])
def test_an_overflow_is_recognised(level, way):
    with pytest.raises(ContextOverflow, match="2048"):
        ask(model_of(level(), tools=()), "word " * 5_000, way)


def test_native_structured_output(level):
    class City(BaseModel):
        name: str

    output = OutputSchema.of(City)
    reply = ask(model_of(level(provider="llamacpp"), tools=(), output=output), "Name the capital of France.")
    assert isinstance(output.parse(reply.text), City)
