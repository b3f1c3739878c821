"""`GatedToolNode`: the gate in a LangGraph graph of your own."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import patch_config
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from signoff.adapters import reading
from signoff.adapters.rounds import offered_tools
from signoff.adapters.steps import Step
from signoff.errors import InvalidInputError
from signoff.gate.gate import Gate
from signoff.threads import off_loop, watch_task

_RESULTS = "__signoff_results"


class GatedToolNode(ToolNode):
    """A `ToolNode` that has the gate's tools as well as `tools`, and pauses the graph while a call waits for approval.

    Go on with `Command(resume={"decisions": [...]})`, or with `None` after a decision in the inbox. The calls of
    `tools` run once the gate's have their results. `options` are those of `ToolNode`, and hold for `tools` alone.
    """

    def __init__(self, gate: Gate, tools: Sequence[BaseTool | Callable[..., Any]] = (), **options: Any) -> None:
        self.gate, self._gated = gate, offered_tools(gate)
        self._key: str = options.get("messages_key", "messages")
        wrap, awrap = options.pop("wrap_tool_call", None), options.pop("awrap_tool_call", None)

        def call(request: ToolCallRequest, run: Callable[..., Any]) -> Any:
            if request.tool_call["name"] in self._gated:
                return _result(request)
            return wrap(request, run) if wrap else run(request)

        async def acall(request: ToolCallRequest, run: Callable[..., Awaitable[Any]]) -> Any:
            if request.tool_call["name"] in self._gated:
                return _result(request)
            return await (awrap(request, run) if awrap else run(request))

        # Given only a sync wrapper, ToolNode uses that one in an async graph too.
        super().__init__(tools, wrap_tool_call=call, awrap_tool_call=None if wrap and not awrap else acall, **options)

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """Every tool of the node, for `model.bind_tools`."""
        own = [convert_to_openai_tool(tool) for name, tool in self.tools_by_name.items() if name not in self._gated]
        return [*(copy.deepcopy(tool.schema) for tool in self._gated.values()), *own]

    def for_model(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        """For your model's node: the messages to send, with a result for each call that a new message left behind.

        It closes the approvals of those calls too. Without it they are closed when this node next runs.
        """
        return Step(self.gate, self._gated, ensure_config()).for_model(messages)

    async def afor_model(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        return await off_loop(Step(self.gate, self._gated, ensure_config(), *watch_task()).for_model, messages)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        config = ensure_config(config)
        return super().invoke(*self._through_gate(Step(self.gate, self._gated, config), input, config), **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        config = ensure_config(config)
        step = Step(self.gate, self._gated, config, *watch_task())
        return await super().ainvoke(*await off_loop(self._through_gate, step, input, config), **kwargs)

    def _through_gate(self, step: Step, input: Any, config: RunnableConfig) -> tuple[Any, RunnableConfig]:
        """Get the results of the gate's calls. They travel in the config, and `ToolNode` puts each in its place."""
        messages = self._messages(input)
        index = reading.last_reply(messages)
        if index is None:
            self._refuse_single_calls(input)
            return input, config
        reply = messages[index]
        assert isinstance(reply, AIMessage)
        fixed = reading.with_distinct_call_ids(reply)
        messages = [*messages[:index], fixed]
        calls = [call for call in reading.unanswered(messages, index) if call.tool in self._gated]
        if not any(call["name"] in self._gated for call in reply.tool_calls):
            step.close_abandoned(messages[:index])
            return input, config
        results = step.results(messages, index, calls)
        by_id: dict[str | None, list[BaseMessage]] = {result.tool_call_id: [result] for result in results}
        # ToolNode passes over calls with malformed JSON, so their results go with the first, as does a repaired reply.
        valid = {call["id"] for call in fixed.tool_calls}
        by_id[calls[0].id] += [result for result in results if result.tool_call_id not in valid]
        if fixed is not reply:
            by_id[calls[0].id].insert(0, fixed)
            input = self._with_messages(input, messages)
        return input, patch_config(config, configurable={_RESULTS: by_id})

    def _messages(self, input: Any) -> list[Any]:
        if isinstance(input, list):
            return input
        return list((input.get(self._key) if isinstance(input, dict) else getattr(input, self._key, None)) or ())

    def _with_messages(self, input: Any, messages: list[Any]) -> Any:
        if isinstance(input, list | dict):
            return messages if isinstance(input, list) else {**input, self._key: messages}
        changed = copy.copy(input)
        object.__setattr__(changed, self._key, messages)
        return changed

    def _refuse_single_calls(self, input: Any) -> None:
        calls = input if isinstance(input, list) else [input.get("tool_call")] if isinstance(input, dict) else []
        if any(isinstance(call, dict) and call.get("name") in self._gated for call in calls):
            raise InvalidInputError(
                "GatedToolNode was sent calls without their reply, so it cannot take them as one round.",
                hint="Lead an edge to it, as `tools_condition` does, in place of one Send for each call.",
            )


def _result(request: ToolCallRequest) -> Any:
    return request.runtime.config["configurable"][_RESULTS][request.tool_call["id"]]
