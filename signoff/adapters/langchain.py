"""`SignoffMiddleware`: the gate in LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NoReturn

from signoff.errors import InvalidInputError, install_hint

if find_spec("langchain") is None:
    raise ModuleNotFoundError(f"SignoffMiddleware needs an extra. {install_hint('langchain')}", name="langchain")

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from signoff.adapters import reading
from signoff.adapters.rounds import ModelCall, offered_tools
from signoff.adapters.steps import Step
from signoff.encoding import dumps
from signoff.gate.gate import Gate
from signoff.identifiers import new_id
from signoff.threads import off_loop, watch_task
from signoff.tools.tool import Tool

ToolOutput = ToolMessage | Command[Any]


class SignoffMiddleware(AgentMiddleware[Any, Any]):
    """Offers the gate's tools to the agent's model, and pauses the agent while a call waits for approval.

    Go on with `Command(resume={"decisions": [...]})`, or with `None` after a decision in the inbox.
    """

    def __init__(self, gate: Gate) -> None:
        super().__init__()
        self.gate, self._gated = gate, offered_tools(gate)
        self.tools = [_stand_in(tool) for tool in self._gated.values()]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        messages = Step(self.gate, self._gated, get_config()).for_model(request.messages)
        request = _with_messages(request, messages)
        return _with_distinct_ids(handler(request), request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        step = Step(self.gate, self._gated, get_config(), *watch_task())
        messages = await off_loop(step.for_model, request.messages)
        request = _with_messages(request, messages)
        return _with_distinct_ids(await handler(request), request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]) -> ToolOutput:
        if request.tool_call["name"] not in self._gated:
            return handler(request)
        return self._gated_call(Step(self.gate, self._gated, get_config()), request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        if request.tool_call["name"] not in self._gated:
            return await handler(request)
        return await off_loop(self._gated_call, Step(self.gate, self._gated, get_config(), *watch_task()), request)

    def _gated_call(self, step: Step, request: ToolCallRequest) -> ToolOutput:
        """The agent gives each call a task of its own. The first does the whole round, so that it pauses only once."""
        messages, own = request.state["messages"], request.tool_call
        index = reading.last_reply(messages)
        calls = [] if index is None else [c for c in reading.unanswered(messages, index) if c.tool in self._gated]
        if index is None or own["id"] not in [call.id for call in calls]:
            raise InvalidInputError(
                f"This call of {own['name']} is not one of the model's last reply, so it cannot run."
            )
        if own["id"] != calls[0].id:
            return Command(update={"messages": []})
        calls[0] = ModelCall(calls[0].id, own["name"], dumps(own["args"]))  # another middleware may have changed it
        results = step.results(messages, index, calls)
        return results[0] if len(results) == 1 else Command(update={"messages": results})


def _stand_in(tool: Tool) -> BaseTool:
    """What the agent lists and shows to its model. The middleware takes every call before it gets this far."""

    def refuse(**_: Any) -> NoReturn:
        raise InvalidInputError(f"{tool.name} runs only through SignoffMiddleware.")

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters.schema,
        func=refuse,
        return_direct=tool.return_direct,
    )


def _with_messages(request: ModelRequest[Any], messages: list[Any]) -> ModelRequest[Any]:
    return request if len(messages) == len(request.messages) else request.override(messages=messages)


def _with_distinct_ids(response: ModelResponse[Any], request: ModelRequest[Any]) -> ModelResponse[Any]:
    """Some servers repeat the ids of calls or of replies, and a reply's key must be its own."""
    reply = response.result[0] if response.result else None
    if not isinstance(reply, AIMessage) or not reply.tool_calls:
        return response
    fixed = reading.with_distinct_call_ids(reply, request.messages)
    if not reply.id or any(message.id == reply.id for message in request.state["messages"]):
        fixed = fixed.model_copy(update={"id": new_id()})
    if fixed is reply:
        return response
    # The agent has already answered the calls that give its structured output.
    renamed = {old["id"]: new["id"] for old, new in zip(reply.tool_calls, fixed.tool_calls, strict=True)}
    answers = [
        each.model_copy(update={"tool_call_id": renamed.get(each.tool_call_id, each.tool_call_id)})
        if isinstance(each, ToolMessage)
        else each
        for each in response.result[1:]
    ]
    return replace(response, result=[fixed, *answers])
