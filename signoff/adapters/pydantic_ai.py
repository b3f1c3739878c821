"""`SignoffToolset`: the gate in a Pydantic AI agent.

Pydantic AI validates all the calls of a reply and then runs them side by side. The toolset notes each call as it is
validated, and the first to run takes the whole round to the gate. On a resume, a call that the app denied is never
validated or run, so the toolset knows a denial by that call's absence. If every call was denied, it finds them in the
messages before the model's next request.
"""

import asyncio
import base64
import copy
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, Self

from signoff.errors import install_hint

if find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError(f"SignoffToolset needs an extra. {install_hint('pydantic-ai')}", name="pydantic_ai")

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDefinition, ToolDenied
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_ai.messages import BinaryContent, ImageUrl, ToolReturn
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from signoff.adapters.pydantic_rounds import INBOX, Arrival, Paused, close_answered, last_reply, settle
from signoff.adapters.rounds import Rounds, offered_tools
from signoff.encoding import loads
from signoff.gate.gate import Gate
from signoff.gate.records import Result
from signoff.threads import off_loop, watch_task


class SignoffToolset(AbstractToolset[Any]):
    """Offers the gate's tools to the agent's model, and ends the run with `DeferredToolRequests` while a call waits.

    Args:
        gate: The gate.
        pause_before_auto: Whether the run also ends before a write or an external call that needs no approval, so that
            the app can save the messages first. Without that, running again after a crash may repeat the call.
        id: The toolset's id in Pydantic AI.
    """

    def __init__(self, gate: Gate, *, pause_before_auto: bool = True, id: str | None = None) -> None:
        self.gate, self._gated = gate, offered_tools(gate)
        self._pause_before_auto, self._id = pause_before_auto, id
        self._begin_run()

    def _begin_run(self) -> None:
        self._lock = asyncio.Lock()
        self._arrivals: dict[str, Arrival] = {}
        self._outcomes: dict[str, Result | Paused] = {}

    @property
    def id(self) -> str | None:
        return self._id

    def results(self, requests: DeferredToolRequests) -> DeferredToolResults:
        """What to go on with after decisions in the inbox. It decides nothing, so an open call pauses again."""
        ours = [
            call.tool_call_id
            for call in requests.approvals
            if "signoff" in requests.metadata.get(call.tool_call_id, {})
        ]
        return DeferredToolResults(approvals=dict.fromkeys(ours, True), metadata={id: dict(INBOX) for id in ours})

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy.copy(self)
        own._begin_run()
        return own

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        reply, results = last_reply(ctx.messages)
        if reply and results:
            await off_loop(close_answered, Rounds(self.gate), reply, results)
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name,
                    description=tool.description,
                    parameters_json_schema=copy.deepcopy(tool.parameters.schema),
                ),
                max_retries=0,
                args_validator=_AnyArguments(),
                args_validator_func=partial(self._arrive, name),
            )
            for name, tool in self._gated.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call_id = ctx.tool_call_id or ""
        if (arrival := self._arrivals.get(call_id)) and (by := getattr(ctx, "_answered_by", None)):
            self._arrivals[call_id] = arrival._replace(metadata={"by": by, **arrival.metadata})
        async with self._lock:
            if self._arrivals:
                arrivals, self._arrivals, self._outcomes = self._arrivals, {}, {}
                rounds = Rounds(self.gate, *watch_task())
                self._outcomes = await off_loop(settle, rounds, ctx, arrivals, self._pause_before_auto)
        outcome = self._outcomes.get(call_id)
        if outcome is None:
            raise ToolFailed(f"{name} was not run, because the gate did not get it as a call of the model's reply.")
        if isinstance(outcome, Paused):
            raise ApprovalRequired(outcome.metadata)
        return _returned(outcome)

    def _arrive(self, name: str, ctx: RunContext[Any], /, **args: Any) -> None:
        metadata = ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, dict) else {}
        self._arrivals[ctx.tool_call_id or ""] = Arrival(name, args, ctx.tool_call_approved, metadata)


class _AnyArguments:
    """Lets every call through. The gate validates it, so that a write with bad arguments holds back its round."""

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> Any:
        with suppress(ValueError, RecursionError):
            return self.validate_python(loads(input if isinstance(input, str) else bytes(input)))
        return {}

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input if isinstance(input, dict) else {}


def _returned(result: Result) -> Any:
    if result.error_type == "rejected":
        return ToolDenied(result.told)
    if result.error is not None:
        raise ToolFailed(result.told)
    images = [
        ImageUrl(image["url"])
        if "url" in image
        else BinaryContent(base64.b64decode(image["base64"] + "=="), media_type=image["mime_type"])
        for image in result.images or ()
    ]
    return ToolReturn([result.told, *images] if images else result.told, metadata=result.artifact)
