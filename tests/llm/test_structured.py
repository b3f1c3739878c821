import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from signoff.errors import AgentPresetResolutionError
from signoff.llm.structured import OutputSchema
from signoff.testing import Endpoint
from tests.llm.support import PAY, ask, model_of


class Refund(BaseModel):
    order: int
    amount: Decimal


SCHEMA = {
    "type": "object",
    "properties": {"order": {"$ref": "#/$defs/id"}},
    "required": ["order"],
    "$defs": {"id": {"type": "integer"}},
}
ANSWER = '{"order": 7, "amount": "1.10"}'


@pytest.mark.parametrize(
    "text", [ANSWER, f"```json\n{ANSWER}\n```", f"Here it is: {ANSWER}. Bye!", f"<think>{{no}}</think>\n{ANSWER}"]
)
def test_json_is_found_where_models_put_it(text):
    assert OutputSchema.of(Refund).parse(text) == Refund(order=7, amount=Decimal("1.10"))
    assert OutputSchema.of(SCHEMA).parse(text) == json.loads(ANSWER)


@pytest.mark.parametrize("spec", [Refund, SCHEMA])
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("  ", "not valid JSON"),
        ('{"order": 7', "not valid JSON"),
        ('{"order": NaN}', "not valid JSON"),
        (ANSWER + ANSWER, "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"order": "seven", "amount": 1}', "- order: "),
    ],
    ids=["blank", "cut", "NaN", "two", "deep", "type"],
)
def test_a_bad_answer_says_what_to_repair(spec, text, problem):
    with pytest.raises(ValueError, match=problem):
        OutputSchema.of(spec).parse(text)


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ({"type": "number", "multipleOf": 0.01}, 19.99, 19.999),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "龙井", "42"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "array", "items": [{"type": "string"}]}, ["a"], [1]),
        ({"type": "string", "format": "date"}, "2026-01-31", "2026-02-31"),
    ],
)
def test_an_answer_is_checked_as_a_tools_arguments_are(rule, good, bad):
    schema = OutputSchema.of({"type": "object", "properties": {"it": rule}})
    assert schema.parse(json.dumps({"it": good})) == {"it": good}
    with pytest.raises(ValueError, match="does not match"):
        schema.parse(json.dumps({"it": bad}))


def test_a_stored_schema_still_yields_instances():
    stored = json.loads(json.dumps(OutputSchema.of(Refund).json_schema))
    assert isinstance(OutputSchema.of(stored).parse(ANSWER), Refund)


@pytest.mark.parametrize(
    "spec",
    [{"type": "text"}, {"$ref": "#/$defs/missing"}, {"type": "string", "pattern": "("}, int, "object"],
)
def test_a_bad_schema_is_refused(spec):
    with pytest.raises(AgentPresetResolutionError, match="output_schema"):
        OutputSchema.of(spec)


def test_a_remote_reference_is_refused_and_never_fetched():
    with Endpoint([]) as server, pytest.raises(AgentPresetResolutionError, match="reference"):
        OutputSchema.of({"properties": {"a": {"$ref": server.url}}})
    assert server.connections == 0


@pytest.mark.parametrize(
    ("provider", "alone", "with_tools"),
    [
        ("openai", "json_schema", "json_schema"),
        ("deepseek", "json_object", "json_object"),
        ("moonshot", "json_object", None),
        ("ollama", "json_schema", None),
        ("compatible", None, None),
    ],
)
def test_native_support_is_used_where_it_leaves_tools_working(provider, alone, with_tools):
    with Endpoint([ANSWER] * 2, provider) as endpoint:
        for tools in ([], [PAY]):
            ask(model_of(endpoint.config(), tools=tools, output=OutputSchema.of(Refund)))
    assert [each.get("response_format", {}).get("type") for each in endpoint.requests] == [alone, with_tools]
    assert '"required":["order","amount"]' in endpoint.requests[1]["messages"][0]["content"]
