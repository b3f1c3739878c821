from __future__ import annotations

import asyncio
import functools
import subprocess
import sys
from collections.abc import Iterable
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from signoff.approvals import ApprovalPolicy
from signoff.errors import InvalidInputError, NotFoundError
from signoff.tools.arguments import InvalidArguments
from signoff.tools.context import ToolContext
from signoff.tools.definition import Argument, define_tool, find_tool, register_tool, tool, tool_registry
from signoff.tools.ready_made import READY_MADE


@pytest.fixture(autouse=True)
def _empty_registry():
    yield
    tool_registry.clear()


def call(defined, **raw):
    return defined.apply(defined.validate(raw), "the context")


def properties(defined):
    return defined.schema["function"]["parameters"]["properties"]


def test_schema_comes_from_annotations_and_docstring_and_hides_the_context():
    class Line(BaseModel):
        title: str

    @tool
    def order(lines: list[Line], ctx: ToolContext, note: Annotated[str, "For the packer"] = "") -> Unknown:  # noqa: F821
        """Place an order.

        Args:
            lines: What to buy.
        """

    line = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    assert find_tool("order").schema["function"] == {
        "name": "order",
        "description": "Place an order.",
        "parameters": {
            "type": "object",
            "properties": {
                "lines": {"type": "array", "items": line, "description": "What to buy."},
                "note": {"type": "string", "default": "", "description": "For the packer"},
            },
            "required": ["lines"],
        },
    }


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        ("Pay.\n\nArgs:\n    cents: How much.\n\nNever pay twice.", "Pay.\n\nNever pay twice."),
        ("Pay.\n\n:param cents: How much.\n:returns: A receipt.", "Pay.\n\nA receipt."),
        ("Pay.\n\nParameters\n----------\ncents : int\n    How much.", "Pay."),
    ],
)
def test_a_docstring_loses_only_what_moves_into_the_schema(docstring, description):
    def pay(cents: int): ...

    pay.__doc__ = docstring
    defined = define_tool(pay)
    assert (defined.description, properties(defined)["cents"]["description"]) == (description, "How much.")


def test_an_enum_on_a_list_limits_its_items():
    def label(tags: list[str] = Argument("Tags", enum=["new", "vip"])):  # noqa: B008
        return tags

    assert call(define_tool(label), tags=["vip"]) == ["vip"]
    with pytest.raises(InvalidArguments, match=r"tags\.0"):
        call(define_tool(label), tags=["old"])


def test_a_model_that_contains_itself_keeps_its_reference():
    class Part(BaseModel):
        parts: list[Part] = []

    def build(part: Part):
        return len(part.parts)

    defined = define_tool(build)
    assert "Part" in defined.schema["function"]["parameters"]["$defs"]
    assert call(defined, part={"parts": [{}, {}]}) == 2


def test_argument_defaults_describe_the_parameter_and_work_in_a_direct_call():
    @tool(effect="read")
    def weather(
        city: str = Argument("The city"),
        unit: str = Argument("The unit", default="C", enum=["C", "F"]),
        day: int = Argument("The day", required=False),
    ):
        return city, unit, day

    defined = find_tool("weather")
    assert properties(defined)["unit"] == {
        "type": "string",
        "enum": ["C", "F"],
        "default": "C",
        "description": "The unit",
    }
    assert defined.schema["function"]["parameters"]["required"] == ["city"]
    assert weather("Oslo") == call(defined, city="Oslo") == ("Oslo", "C", None)
    with pytest.raises(InvalidArguments, match="'C' or 'F'"):
        call(defined, city="Oslo", unit="K")
    with pytest.raises(TypeError, match="city"):
        weather()


def test_every_kind_of_callable_is_a_tool():
    class Till:
        """Count the till."""

        def count(self, coins: int):
            return coins

        def __call__(self, coins: int):
            return coins

    def keyed(coins: int, key: str):
        return coins if key == "bound" else None

    def odd_names(coins, /, json=0, _id=0, model_config=0, client=object(), *rest):  # noqa: B008
        return coins

    for source in (Till().count, Till(), functools.partial(keyed, key="bound"), lambda coins, ctx: coins, odd_names):
        defined = define_tool(source, name="count")
        assert call(defined, coins=3) == 3
        assert not {"key", "ctx", "client", "self"} & properties(defined).keys()
    assert define_tool(Till(), name="count").description == "Count the till."


def test_the_model_cannot_supply_the_context_through_other_keywords():
    defined = define_tool(lambda ctx, **rest: (ctx, rest), name="loose")
    assert call(defined, a=1) == ("the context", {"a": 1})
    with pytest.raises(InvalidArguments, match="ctx"):
        call(defined, ctx="mine")


def test_defaults_are_external_and_gated_and_only_reads_run_unasked():
    tool_registry.register("plain", lambda a: a + 1)
    plain = tool_registry.require("plain")
    assert (plain.effect, plain.approval, plain(1)) == ("external", "single", 2)
    read = register_tool("read", lambda: 1, effect="read")
    assert read.approval == "auto"
    assert define_tool(read, effect="database").approval == "single"


def test_a_decorated_function_keeps_its_options_under_another_name_but_its_wrapper_does_not():
    @tool(effect="read")
    def look():
        return "inner"

    wrapper = functools.wraps(look)(lambda: "outer")
    assert register_tool("alias", look).effect == "read"
    assert (define_tool(wrapper).effect, define_tool(wrapper)()) == ("external", "outer")


def test_declaring_a_tool_again_does_not_inherit_a_looser_approval():
    @tool(effect="database", approval="auto", relative=["stock.count"])
    def take(): ...

    again = register_tool("take", take, effect="database")
    assert (again.approval, again.relative) == ("single", ())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"effect": "write"}, "effect must be"),
        ({"approval": "always"}, "Unknown approval"),
        ({"approval": False}, "Unknown approval"),
        ({"approval": lambda amont, **_: "auto"}, "amont"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
        ({"retries": -1}, "retries"),
        ({"idempotent": "no"}, "idempotent"),
        ({"effect": "database", "relative": "stock.count"}, "table.column"),
        ({"effect": "database", "generated": ["number"]}, "table.column"),
        ({"relative": ["stock.count"]}, "effect='database'"),
        ({"name": "退款"}, "name"),
        ({"parameters": {"type": "objekt"}}, "JSON Schema"),
    ],
)
def test_a_senseless_option_raises_at_decoration(options, words):
    def pay(amount: int): ...

    with pytest.raises(InvalidInputError, match=words):
        tool(**options)(pay)
    assert not tool_registry.list()


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="Did you mean 'approval'"):
        tool(aproval="auto")


def test_unusable_functions_raise_at_decoration():
    def missing(a: Nowhere): ...  # noqa: F821
    def opaque(lock: asyncio.Lock): ...
    def method(self, a): ...

    for source, words in ((missing, "Nowhere"), (opaque, "JSON"), (method, "instance.method"), ("read", "by name")):
        with pytest.raises(InvalidInputError, match=words):
            tool(source)


@pytest.mark.parametrize(
    "policy",
    [
        lambda args: "single" if args["amount"] > 100 else "auto",
        lambda amount: "single" if amount > 100 else "auto",
        lambda amount, **_: "single" if amount > 100 else "auto",
        lambda **args: ApprovalPolicy("single" if args["amount"] > 100 else "auto"),
        lambda args, limit=100: "single" if args["amount"] > limit else "auto",
    ],
)
def test_a_policy_function_gets_the_validated_arguments(policy):
    def pay(amount: int, note: str = ""): ...

    defined = define_tool(pay, approval=policy)
    assert [defined.policy.ruling(defined.validate({"amount": amount}).values).tier for amount in ("5", "500")] == [
        "auto",
        "single",
    ]


@pytest.mark.parametrize("policy", [lambda args: 1 / 0, lambda args: None, lambda args: "yes", lambda a: a["b"].pop()])
def test_a_broken_policy_asks_a_person_and_changes_no_argument(policy):
    defined = define_tool(lambda b: b, name="pay", effect="read", approval=policy)
    arguments = defined.validate({"b": [1]})
    assert defined.policy.ruling(arguments.values) == ApprovalPolicy("single")
    assert arguments.values == {"b": [1]}


def test_ready_made_tools_need_no_registration_and_never_replace_the_users():
    mine = register_tool("get_weather", lambda: "mine")
    for name in READY_MADE:
        assert find_tool(name).name == name and find_tool(name) is find_tool(name)
    assert find_tool("get_weather") is mine
    tool_registry.clear()
    assert find_tool("get_weather") is not mine
    with pytest.raises(NotFoundError, match=r"'calculate'.*@tool"):
        find_tool("calculator")


def test_defining_a_tool_imports_no_heavy_package():
    code = (
        "import sys; from signoff.tools.definition import tool; tool(name='a')(lambda a: a);"
        "print({'langchain_core', 'sqlalchemy', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_bounds_too_large_for_a_server_are_checked_but_not_sent():
    def fetch(key: Annotated[int, Field(ge=1, lt=2**63)]):
        return key

    defined = define_tool(fetch)
    assert defined.parameters.schema["properties"]["key"] == {"type": "integer", "minimum": 1}
    with pytest.raises(InvalidArguments):
        defined.validate({"key": 2**63})


def test_a_default_in_a_field_is_a_default_for_the_model_and_for_a_direct_call():
    @tool
    def page(
        size: int = Field(20, le=50),
        after: str = Field(None),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        step: Annotated[int, Field(default=1)] = 2,
    ):
        return size, after, tags, step

    defined = tool_registry.require("page")
    assert "required" not in defined.parameters.schema
    assert call(defined) == page() == (20, None, [], 2)
    with pytest.raises(InvalidArguments, match="size"):
        call(defined, size=51)


def test_an_enum_on_a_list_limits_its_items_even_if_the_list_is_optional_or_has_a_default():
    def notify(
        by: list[str] = Argument("Channels", enum=["sms", "mail"], default=["mail"]),  # noqa: B008
        never: list[str] | None = Argument("Channels", enum=["sms", "mail"], default=None),  # noqa: B008
    ):
        return by, never

    assert call(define_tool(notify), never=["sms"]) == (["mail"], ["sms"])
    with pytest.raises(InvalidArguments, match="never"):
        call(define_tool(notify), never=["fax"])


def test_an_iterable_parameter_gets_a_list():
    def total(amounts: Iterable[int]):
        return amounts

    assert call(define_tool(total), amounts=[1, "2"]) == [1, 2]
