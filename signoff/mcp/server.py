"""A preset's tools for any MCP client, under the same approvals as an agent's calls."""

import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, redirect_stdout
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TextIO, cast

import fastmcp.tools
from fastmcp import FastMCP
from fastmcp.tools import ToolResult
from mcp.types import ToolAnnotations
from pydantic import PrivateAttr
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from signoff import results
from signoff.encoding import as_json, dumps
from signoff.errors import AgentPipelineError, InvalidInputError
from signoff.mcp.calls import Calls
from signoff.runs.requester import Requester
from signoff.threads import off_loop
from signoff.tools.definition import Tool, define_tool
from signoff.tools.outcome import Outcome

if TYPE_CHECKING:
    from signoff.pipeline.pipeline import AgentPipeline
    from signoff.presets import AgentPreset

OUTCOME_TOOL = "get_approval_outcome"

_INSTRUCTIONS = (
    "A call that needs a person's approval returns the status awaiting_approval and an approval_id. It runs by itself "
    f"once approved, so do not make it again. {OUTCOME_TOOL} tells what came of it. You cannot approve."
)
_WAITING = {
    "call": "Nothing has been done yet: a person must approve this call.",
    "changed": "Nothing has been done yet: the data changed, so a person must approve this call again.",
    "outcome_unknown": "It is not known whether this call took effect. A person will decide whether to repeat it.",
}
_Answer = Callable[[dict[str, Any]], Awaitable[ToolResult]]


class _Served(fastmcp.tools.Tool):
    """A tool that passes its arguments on unchecked, since the pipeline checks them as it does a model's."""

    _answer: _Answer = PrivateAttr()

    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        try:
            return await self._answer(arguments)
        except AgentPipelineError as error:
            return ToolResult(Outcome.raised(error).text, is_error=True)


def create_server(
    pipeline: "AgentPipeline",
    preset: "AgentPreset | str",
    *,
    user: str | None = None,
    tenant: str | None = None,
    context: Mapping[str, Any] | None = None,
) -> FastMCP:
    """A FastMCP server with the preset's tools. It needs no model, and runs approved calls for as long as it is up.

    Every call is made for `user` and `tenant`, with `context`. A client cannot change them.
    """
    resolved = pipeline.runner.resolver.resolve(preset, with_model=False)
    if OUTCOME_TOOL in resolved.tool_names:
        raise InvalidInputError(f"The MCP server has a tool {OUTCOME_TOOL!r} of its own.", hint="Rename the preset's.")
    calls = Calls(pipeline, resolved.preset, Requester.checked(user, tenant, context))

    @asynccontextmanager
    async def lifespan(_: FastMCP) -> AsyncIterator[None]:
        async with calls.watching():
            yield

    def get_approval_outcome(approval_id: str) -> ToolResult:
        """Tell what came of a call that needed approval: still waiting, its result, or why it did not run."""
        result = calls.look_up(approval_id)
        [latest] = pipeline.approvals.history(result.thread_id, limit=1)  # an approver may have edited the arguments
        return _reply({"approval_id": latest.id, "args": latest.args} | _report(result))

    async def make(name: str, arguments: dict[str, Any]) -> ToolResult:
        ended = await calls.reads.make(name, arguments) if calls.reads.may_share(resolved, name) else None
        report = _ending(ended) if ended else _report(await off_loop(calls.make, name, arguments))
        return _reply(report["result"]) if "result" in report else _reply(report, is_error="error" in report)

    outcome = define_tool(get_approval_outcome, effect="read")
    tools = [_serve(tool, partial(make, tool.name)) for tool in resolved.tools]
    tools.append(_serve(outcome, lambda arguments: off_loop(lambda: outcome(**outcome.validate(arguments).values))))
    return FastMCP(
        resolved.preset.apid,
        _INSTRUCTIONS,
        version=version("signoff"),
        tools=tools,
        lifespan=lifespan,
        mask_error_details=True,
        dereference_schemas=False,
    )


def serve(server: FastMCP, *, port: int | None = None) -> None:
    """Serve on standard input and output, or with `port` at `http://127.0.0.1:PORT/mcp`, until stopped."""
    if port is None:
        with redirect_stdout(cast(TextIO, _ProtocolOnly())):
            server.run("stdio", show_banner=False, log_level="WARNING")
        return
    guards: dict[str, Any] = {"host_origin_protection": True, "middleware": [Middleware(_SameOrigin)]}
    with socket.create_server(("127.0.0.1", port)) as listener:  # bound here, so that a port in use is a plain error
        server.run("http", show_banner=False, log_level="WARNING", path="/mcp", sockets=[listener], **guards)


class _ProtocolOnly:
    """Standard output, whose bytes carry the protocol while printed text goes to standard error.

    The transport diverts the descriptor only during the session, which misses text that waits in a buffer, and approved
    calls that run as the server starts or stops.
    """

    def __init__(self) -> None:
        self.buffer = sys.stdout.buffer

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


class _SameOrigin:
    """FastMCP's guard stops DNS rebinding, but trusts a page from any other port of this machine."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope) if scope["type"] == "http" else Headers()
        allowed = headers.get("origin") in (None, f"http://{headers.get('host')}")
        await (self._app if allowed else PlainTextResponse("Forbidden Origin", 403))(scope, receive, send)


def _serve(tool: Tool, answer: _Answer) -> _Served:
    reads = tool.effect == "read"
    hints = ToolAnnotations(
        read_only_hint=reads,
        destructive_hint=not reads,
        # Each call has a new idempotency key, so to a tool that may rely on one, a client's repeat is a second effect.
        idempotent_hint=reads or (tool.idempotent and not tool.parameters.contexts),
        open_world_hint=tool.effect != "database",
    )
    served = _Served(name=tool.name, description=tool.description, parameters=tool.parameters.schema, annotations=hints)
    served._answer = answer
    return served


def _report(result: results.AgentPipelineResult) -> dict[str, Any]:
    """Where a call stands. The previewed rows are left out: they are for the approver."""
    if result.approvals:
        approval = result.approvals[0]
        message = f"{_WAITING[approval.kind]} Do not call again; ask {OUTCOME_TOOL}."
        return {"status": "awaiting_approval", "approval_id": approval.id, "args": approval.args, "message": message}
    ended = result.tool_result
    if ended is None:
        return {"status": "running"} if result.ended_at is None else {"status": result.status, "error": result.error}
    cancelled = result.status == "cancelled" and ended.error_type == "not_run"
    return {"status": "cancelled", "error": ended.error} if cancelled else _ending(ended)


def _ending(ended: results.ToolResult) -> dict[str, Any]:
    if ended.ok:
        return {"status": "completed", "result": ended.content}
    return {"status": ended.error_type, "error": ended.error}


def _reply(value: Any, *, is_error: bool = False) -> ToolResult:
    text = dumps(value)
    plain = as_json(value)
    structured = plain if isinstance(plain, dict) else {"result": plain}
    return ToolResult(plain if isinstance(value, str) else text, structured, is_error=is_error)
