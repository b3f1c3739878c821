"""What a file of cases holds. docs/reference/eval-files.md describes it for people who write one."""

from collections import Counter
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, StrictInt, field_validator, model_validator

from signoff.approvals import Tier
from signoff.presets import AgentPreset
from signoff.results import RunStatus

T = TypeVar("T")
Many = Annotated[list[T], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
"""A list. A single item is read as a list of one."""
Text = Annotated[str, Field(pattern=r"\S")]
Start = Literal["copy", "empty", "sample-shop"]


class _Part(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _check_spelling(cls, given: Any) -> Any:
        # Refuse unknown keys, or a misspelt check would be ignored and the case would always pass.
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(str(key), cls.model_fields, n=1)
                advice = f"Did you mean {close[0]!r}?" if close else f"The keys here are {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}. {advice}")
        return given


class ExpectedCall(_Part):
    """A call of a tool with at least these arguments. The tool's name alone is short for it."""

    tool: Text
    args: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"tool": given} if isinstance(given, str) else given


class ExpectedApproval(ExpectedCall):
    tier: Tier | None = None


class ExpectedRows(_Part):
    """The rows of a table or view that match `where`."""

    table: Text
    where: dict[str, Any] = {}
    has: dict[str, Any] = {}
    """Values that each of them has."""
    count: Annotated[StrictInt, Field(ge=0)] | None = None
    """How many there are. By default, at least one."""


class Expectation(_Part):
    """What must be true afterwards. Calls and approvals cover every turn, and the rest is about the last."""

    status: RunStatus = RunStatus.COMPLETED
    calls: Many[ExpectedCall] = []
    """Made in this order, with any others between them."""
    never_calls: Many[ExpectedCall] = []
    """Calls that the model must not ask for, whether or not they would run."""
    approvals: Many[ExpectedApproval] | None = None
    """Every approval that was requested, in any order."""
    rows: Many[ExpectedRows] = []
    answer_has: Many[Annotated[Many[Text | Decimal], Field(min_length=1)]] = []
    """Each is a text, a number, or a list of which any one will do."""
    answer_lacks: Many[Text | Decimal] = []
    output: Any = None
    """What the structured answer holds at least."""


class ApproverRule(_Part):
    """How the scripted approver answers. Whatever no rule matches is approved."""

    verdict: Literal["approve", "reject", "edit"]
    tool: Text | None = None
    when: dict[str, Any] = {}
    """Arguments that the call must have."""
    reason: str | None = None
    args: dict[str, Any] = {}
    """The arguments that an edit replaces."""

    @model_validator(mode="after")
    def _only_edits_have_args(self) -> Self:
        if bool(self.args) != (self.verdict == "edit"):
            raise ValueError("`args` go with the verdict 'edit', which needs them. To pick out a call, use `when`.")
        return self


class Case(_Part):
    """One conversation."""

    name: Text
    input: Annotated[Many[Text], Field(min_length=1)]
    """The user's message, or several for one thread."""
    tags: Many[Text] = []
    setup: str = ""
    """SQL to run on the scratch database first."""
    stubs: dict[str, Any] = {}
    """What tools return, in place of running."""
    approver: Many[ApproverRule] = []
    expect: Expectation


class Suite(_Part):
    """Cases for one preset."""

    preset: Text | AgentPreset
    """A stored preset's apid, or a whole preset."""
    name: str = ""
    labels: str = ""
    """Who decided what is right. Reports repeat it."""
    start: Start = "copy"
    """What the scratch database holds. It has the stored presets and levels in any case."""
    setup: str = ""
    stubs: dict[str, Any] = {}
    cases: Annotated[list[Case], Field(min_length=1)]

    @field_validator("preset", mode="plain")
    @classmethod
    def _read_preset(cls, given: Any) -> str | AgentPreset:
        if not isinstance(given, str | dict | AgentPreset):
            raise ValueError("give a stored preset's apid, or a table with its apid, prompt, llm_level and tools.")
        return AgentPreset(**given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        for name, count in Counter(case.name for case in self.cases).items():
            if count > 1:
                raise ValueError(f"{count} cases are named {name!r}, and reports are compared by name.")
        return self
