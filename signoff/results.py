"""The plain types that describe a run: its status, its usage and its result."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, computed_field, field_serializer

from signoff.approvals import Approval
from signoff.encoding import as_json
from signoff.receipts import Receipt
from signoff.secrets import USUAL

ErrorText = Annotated[str, AfterValidator(lambda text: USUAL.hide_text(text))]
"""The text of an exception, which loses any secret that it quotes."""


class RunStatus(StrEnum):
    """Where a run stands. Each member equals its string."""

    QUEUED = "queued"
    RUNNING = "running"
    AWAITING_APPROVAL = "awaiting_approval"
    COMPLETED = "completed"
    CONTEXT_LIMITED = "context_limited"
    TOOL_ROUNDS_LIMITED = "tool_rounds_limited"
    OUTPUT_LIMITED = "output_limited"
    COST_LIMITED = "cost_limited"
    CANCELLED = "cancelled"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)


class Usage(BaseModel, defer_build=True):
    """Tokens as the provider reported them."""

    input_tokens: int = 0
    """Cached ones included."""
    output_tokens: int = 0
    """Reasoning included."""
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Cost(BaseModel, defer_build=True):
    """An amount in one currency. With `None` for both, it stands for the calls whose cost is unknown."""

    cost: Decimal | None
    currency: str | None


class Spending(BaseModel, defer_build=True):
    """What a group of model calls used: a thread's, a preset's or a day's, in one currency."""

    key: str
    steps: int
    usage: Usage
    cost: Decimal | None
    """`None` in the row for the calls whose cost is unknown. They are in no other row."""
    currency: str | None


class ToolCall(BaseModel, defer_build=True):
    """A call as the model asked for it."""

    name: str
    tool_input: dict[str, Any]
    call_id: str


class ToolResult(BaseModel, defer_build=True):
    """What came of a call."""

    name: str
    ok: bool
    content: Any = None
    """The tool's value."""
    artifact: Any = None
    """What a LangChain tool gave for the caller alone, in its JSON form."""
    error: str | None = None
    error_type: str | None = None
    """Such as `invalid_arguments`, `tool_error`, `timeout`, `rejected` or `not_run`."""

    @field_serializer("content", "artifact", when_used="json")
    def _as_the_model_saw_it(self, content: Any) -> Any:
        return USUAL.hide_value(as_json(content))


CallStatus = Literal["awaiting_approval", "done", "failed", "rejected", "denied"]


class CallResult(BaseModel, defer_build=True):
    """Where a call of a gate stands."""

    key: str
    status: CallStatus
    """`rejected` also stands for expired and cancelled."""
    approval: Approval | None = None
    """The open one. A call that only waits for another of its round has none."""
    result: Any = None
    """The tool's own value where it has just run, and otherwise its JSON form."""
    artifact: Any = None
    """What a LangChain tool gave for the caller alone, in its JSON form."""
    error: str | None = None
    error_type: str | None = None
    receipt: Receipt | None = None
    """What a database call committed."""
    follow_ups: "list[CallResult]" = []
    """The calls that it queued with `ctx.after_commit`."""
    hook_errors: list[str] = []
    """What the app's own commit hooks raised, after the call had committed."""

    @field_serializer("result", "artifact", when_used="json")
    def _as_stored(self, result: Any) -> Any:
        return USUAL.hide_value(as_json(result))


class AgentPipelineResult(BaseModel, defer_build=True):
    """A run as it stands. Counts cover the whole run, across pauses."""

    status: RunStatus
    thread_id: str
    run_id: str
    parent_run_id: str | None = None
    """The run that called this one as a tool."""
    apid: str
    user: str | None = None
    """With `tenant`, who the run acts for."""
    tenant: str | None = None
    user_input: str
    output_text: str = ""
    """The answer, normalized. Empty unless the run completed."""
    output: Any = None
    """The structured answer of a preset with an `output_schema`."""
    iterations: int = 0
    """Model calls."""
    tool_call: ToolCall | None = None
    """The last call."""
    tool_result: ToolResult | None = None
    """The last result."""
    raw_responses: list[dict[str, Any]] = []
    """Each model reply as the journal holds it."""
    approvals: list[Approval] = []
    """The open ones."""
    ready: bool = False
    """Paused with every question closed, so that `resume` will go on."""
    submitted: bool = False
    """Whether it was given to the workers, who resume it by themselves."""
    usage: Usage | None = None
    """`None` if the provider reported none."""
    total_tokens: int | None = None
    cost: Decimal | None = None
    """`None` if any part is unknown, or if it is in several currencies. `costs` then has what is known."""
    currency: str | None = None
    costs: list[Cost] = []
    error: ErrorText | None = None
    """Why the run failed or stopped at a limit."""
    started_at: datetime
    ended_at: datetime | None = None

    def _repr_html_(self) -> str:
        from signoff.display.notebook import result_html

        return result_html(self)
