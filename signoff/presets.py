"""`AgentPreset`, and the kinds of value that it holds.

It is a plain Pydantic model, so that running an agent does not load SQLAlchemy. The CRM's table is a subclass.
"""

import dataclasses
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, StringConstraints

from signoff.approvals import ApprovalPolicy


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not True or False")
    return value


def _check_level(level: int) -> int:
    if not 0 <= level <= 4:
        raise ValueError(f"there is no level {level}; use one from 0 to 4")
    return level


def _check_schema(schema: object) -> object:
    if not (isinstance(schema, dict) or (isinstance(schema, type) and issubclass(schema, BaseModel))):
        raise ValueError("give a JSON Schema as a dict, or a Pydantic class")
    return schema


def as_policy(approval: object) -> ApprovalPolicy:
    """The policy that a tier's name, a policy or its dict form stands for."""
    if isinstance(approval, ApprovalPolicy):
        return approval
    fields: dict[str, Any] = approval if isinstance(approval, dict) else {"tier": approval}
    known = [field.name for field in dataclasses.fields(ApprovalPolicy)]
    if "tier" not in fields or fields.keys() - known:
        raise ValueError(f"a policy needs a tier and may hold {', '.join(known[1:])}; this one holds {list(fields)}")
    return ApprovalPolicy(**fields)


def _check_approval(approval: object) -> object:
    policy = as_policy(approval)
    # JSON has no timedelta.
    return {**approval, "expires_in": policy.lifetime} if isinstance(approval, dict) and policy.expires_in else approval


def plain(value: Any) -> Any:
    """A setting as its column stores it: a Pydantic class as its schema, a policy as a dict."""
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    if isinstance(value, ApprovalPolicy):
        return {**dataclasses.asdict(value), "expires_in": value.lifetime}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return value


# A length constraint makes Pydantic refuse lone surrogates, which no database can store.
Text = Annotated[str, StringConstraints(min_length=0)]
Name = Annotated[str, StringConstraints(min_length=1)]
Count = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_bool)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_not_bool)]
Level = Annotated[int, BeforeValidator(_not_bool), AfterValidator(_check_level)]
OutputSchema = Annotated[Any, AfterValidator(_check_schema), PlainSerializer(plain, when_used="json")]
ApprovalSetting = Annotated[Any, AfterValidator(_check_approval), PlainSerializer(plain, when_used="json")]
Cost = Annotated[float, Field(ge=0)]


class AgentPreset(BaseModel):
    """An agent: its prompt, its model's level and its tools."""

    model_config = ConfigDict(validate_assignment=True, extra="forbid", allow_inf_nan=False, from_attributes=True)

    apid: Name
    name: Text = ""
    description: Text = ""
    prompt: Text
    llm_level: Level
    tools: list[Name] = Field(default_factory=list)
    max_tool_rounds: Count | None = None
    max_turns: PositiveCount | None = None
    """How many turns the model sees."""
    max_cost: Cost | None = None
    """What one run may cost, in the currency of the level's prices."""
    max_result_tokens: PositiveCount | None = None
    """Longer tool results are cut, and marked as cut."""
    output_schema: OutputSchema | None = None
    """A JSON Schema, or a Pydantic class, whose schema is what gets stored."""
    approvals: dict[Name, ApprovalSetting] | None = None
    """Tool name to a stricter tier, an `ApprovalPolicy` or its dict form."""
    summarize: bool | None = None
    """Whether turns that leave the window are kept as a summary."""

    def approval_policies(self) -> dict[str, ApprovalPolicy]:
        """`approvals`, with every form of it as a policy."""
        return {tool: as_policy(approval) for tool, approval in (self.approvals or {}).items()}

    def __eq__(self, other: object) -> bool:
        """A preset equals the row that was stored from it."""
        if not isinstance(other, AgentPreset):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in AgentPreset.model_fields)
