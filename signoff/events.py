"""The events of a run. One stream serves Python, the command line, SSE and traces."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from signoff.approvals import Approval, Decision
from signoff.results import AgentPipelineResult, ErrorText, ToolCall, ToolResult, Usage


class BaseEvent(BaseModel, defer_build=True):
    """What every event has."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    thread_id: str
    run_id: str
    at: datetime
    seq: int | None = None
    """The journal entry of this event, which grows within a thread. `None` on events that lead up to one."""


class RunStart(BaseEvent):
    """A turn begins, or a paused or broken run goes on."""

    type: Literal["run_start"] = "run_start"
    apid: str
    user_input: str
    resumed: bool = False


class StepStart(BaseEvent):
    """A model call begins."""

    type: Literal["step_start"] = "step_start"
    step: int
    model: str
    provider: str


class Text(BaseEvent):
    """A piece of the answer."""

    type: Literal["text"] = "text"
    text: str


class Reasoning(BaseEvent):
    """A piece of the model's reasoning."""

    type: Literal["reasoning"] = "reasoning"
    text: str


class StepEnd(BaseEvent):
    """A model call ended."""

    type: Literal["step_end"] = "step_end"
    step: int
    model: str
    provider: str
    finish_reason: str
    tool_calls: list[ToolCall]
    usage: Usage | None
    cost: Decimal | None
    currency: str | None
    seconds: float


class ToolStart(BaseEvent):
    """A call begins. One that never runs, such as a rejected one, has this event too."""

    type: Literal["tool_start"] = "tool_start"
    call_id: str
    name: str
    args: dict[str, Any]


class ToolEnd(BaseEvent):
    """A call has its result."""

    type: Literal["tool_end"] = "tool_end"
    call_id: str
    name: str
    result: ToolResult
    seconds: float


class ApprovalRequested(BaseEvent):
    """A question was opened."""

    type: Literal["approval_requested"] = "approval_requested"
    approval: Approval


class ApprovalDecided(BaseEvent):
    """A question got a vote or was closed."""

    type: Literal["approval_decided"] = "approval_decided"
    approval: Approval
    decision: Decision | None
    """`None` when nobody decided: it expired, was cancelled, or a late result answered it."""


class Compaction(BaseEvent):
    """Earlier turns left the model's window. They stay in the journal."""

    type: Literal["compaction"] = "compaction"
    turns: int
    summary: str | None
    usage: Usage | None = None
    """With `cost` and `currency`, what the call for the summary used."""
    cost: Decimal | None = None
    currency: str | None = None


class RunEnd(BaseEvent):
    """The run paused or ended."""

    type: Literal["run_end"] = "run_end"
    result: AgentPipelineResult


class RunError(BaseEvent):
    """The run failed, or could not start."""

    type: Literal["run_error"] = "run_error"
    error: ErrorText
    error_type: str


Event = Annotated[
    RunStart
    | StepStart
    | Text
    | Reasoning
    | StepEnd
    | ToolStart
    | ToolEnd
    | ApprovalRequested
    | ApprovalDecided
    | Compaction
    | RunEnd
    | RunError,
    Field(discriminator="type"),
]

observers: list[Callable[[Event], None]] = []
"""Functions that get every event of every run in this process, on the thread that made it."""
