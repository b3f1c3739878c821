"""What a chat call returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from signoff.events import Event, StepEnd, ToolEnd, ToolStart
from signoff.results import AgentPipelineResult, RunStatus

_COUNTS = {"input_tokens", "output_tokens", "total_tokens"}


@dataclass(frozen=True)
class Response:
    """An answer, or a piece of one. A stream's last response has no text, and is the only one with the other fields."""

    content: str = ""
    stop_usage: dict[str, int] | None = None
    """`input_tokens`, `output_tokens` and `total_tokens` of the last model call, if the provider reported them."""
    tool_calls_info: list[dict[str, Any]] = field(default_factory=list)
    """Each call's `name`, `args`, `ok`, `response` (the value or the error) and its reply's `usage`."""
    total_tokens: int | None = None
    """Of every model call in the turn."""
    cost: Decimal | None = None
    status: RunStatus | None = None
    """`completed`, or `output_limited` if the answer was cut off at the model's output limit."""


def last_response(content: str, result: AgentPipelineResult, events: Sequence[Event]) -> Response:
    usage = None
    calls: dict[str, dict[str, Any]] = {}
    for event in events:
        if isinstance(event, StepEnd):
            usage = event.usage.model_dump(include=_COUNTS) if event.usage else None
            calls |= {
                call.call_id: {"name": call.name, "args": call.tool_input, "usage": usage} for call in event.tool_calls
            }
        elif isinstance(event, ToolStart):
            calls[event.call_id]["args"] = event.args
        elif isinstance(event, ToolEnd):
            ended = event.result
            calls[event.call_id] |= {"ok": ended.ok, "response": ended.content if ended.ok else ended.error}
    return Response(content, usage, list(calls.values()), result.total_tokens, result.cost, result.status)
