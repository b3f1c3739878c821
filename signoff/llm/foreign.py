"""Any other LangChain chat model as a source of replies. Its timeouts and retries are its own."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from contextvars import Context, copy_context
from typing import Any

import orjson
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, BaseMessageChunk
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks
from pydantic import SecretStr

from signoff.errors import AgentPresetResolutionError, LLMInvocationError
from signoff.llm.draft import Draft, usage_of
from signoff.llm.failures import Failure, refusal
from signoff.llm.reply import AsyncPieces, Pieces, Reply

_THOUGHTS = ("reasoning", "thinking", "redacted_thinking", "reasoning_content")
_NOT_SENT_BACK = ("tool_calls", "function_call", "parsed", "refusal", "reasoning_content")
_FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")


class Foreign:
    """Asks a chat model that the user brought."""

    def __init__(self, client: BaseChatModel, tools: list[dict[str, Any]]) -> None:
        if not hasattr(client, "invoke"):
            raise AgentPresetResolutionError(
                f"llm_client must be a LangChain chat model, not a {type(client).__name__}.",
                hint="For tests there is signoff.testing.ScriptedModel.",
            )
        self.inner: Any = getattr(client, "bound", client)
        self.name = str(
            getattr(self.inner, "model_name", None) or getattr(self.inner, "model", None) or type(self.inner).__name__
        )
        self._client: Any = client
        if tools and hasattr(client, "bind_tools"):
            with contextlib.suppress(NotImplementedError):  # LangChain's fakes play calls without being told of tools
                self._client = client.bind_tools(tools)

    def _streams(self, wanted: bool) -> bool:
        if getattr(type(self.inner), "_stream", None) is GenericFakeChatModel._stream:
            return False  # its stream leaves out the tool calls
        # With `streaming` set, `invoke` would join the chunks itself and complete cut arguments by guessing.
        return wanted or getattr(self.inner, "streaming", False) is True

    def ask(self, messages: Sequence[BaseMessage], stream: bool) -> Pieces:
        reading, prompt, context = _Reading(), _prompt(messages), _unobserved()
        with self._guard():
            if self._streams(stream):
                chunks = self._client.stream(prompt)
            else:
                chunks = iter([context.run(self._client.invoke, prompt)])
            while (chunk := context.run(next, chunks, None)) is not None:
                reading.take(chunk)
                yield from reading.draft.deltas() if stream else ()
            reply = reading.reply()
        yield reply

    async def aask(self, messages: Sequence[BaseMessage], stream: bool) -> AsyncPieces:
        reading, prompt, context = _Reading(), _prompt(messages), _unobserved()
        inbox: asyncio.Queue[BaseMessage | None] = asyncio.Queue()

        async def fetch() -> None:
            if self._streams(stream):
                async for chunk in self._client.astream(prompt):
                    inbox.put_nowait(chunk)
            else:
                inbox.put_nowait(await self._client.ainvoke(prompt))

        task = asyncio.create_task(fetch(), context=context)
        task.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            with self._guard():
                while (chunk := await inbox.get()) is not None:
                    reading.take(chunk)
                    for delta in reading.draft.deltas() if stream else ():
                        yield delta
                await task
                reply = reading.reply()
        finally:
            task.cancel()
        yield reply

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except LLMInvocationError:
            raise
        except Exception as error:
            keys = [v.get_secret_value() for v in vars(self.inner).values() if isinstance(v, SecretStr)]
            final = _failure(error).final(self.name, keys)
            try:
                raise final from None
            finally:
                final.__context__ = None  # the client's own error may hold the key


def _unobserved() -> Context:
    """The caller's context without its callbacks, which hear of this call once: from `Model`, with our message id."""
    context = copy_context()
    context.run(var_child_runnable_config.set, None)
    for variable, *_ in _configure_hooks:
        context.run(variable.set, None)
    return context


def _failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, ContextOverflowError):
        return Failure(f"refused the prompt as too long: {error}", overflow=True)
    status, body = getattr(error, "status_code", None), getattr(error, "body", None)
    said = body if isinstance(body, dict) else f"{type(error).__name__}: {error}"
    return refusal(status if isinstance(status, int) else None, said)


def _prompt(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    prompt = []
    for message in messages:
        if isinstance(message, AIMessage):
            if not (message.tool_calls or message.invalid_tool_calls or message.text.strip()):
                continue
            if thoughts := message.additional_kwargs.get("reasoning_blocks"):
                text = [{"type": "text", "text": str(message.text)}] if message.text else []
                message = message.model_copy(update={"content": [*thoughts, *text]})
        prompt.append(message)
    return prompt


class _Reading:
    def __init__(self) -> None:
        self.draft = Draft()
        self._parts: list[BaseMessage] = []

    def take(self, message: BaseMessage) -> None:
        draft = self.draft
        self._parts.append(message)
        if message.text:
            draft.text.append(str(message.text))
        thought = message.additional_kwargs.get("reasoning_content")
        if thought and isinstance(thought, str):
            draft.reasoning.append(thought)
        elif isinstance(message.content, list):
            draft.reasoning += filter(None, map(_thought, message.content))
        if isinstance(message, AIMessageChunk):
            # Its `tool_calls` are guessed from partial JSON: `{"amount": 12` would pass for 12.
            for part in message.tool_call_chunks:
                index = object() if part["index"] is None and part["name"] else part["index"]
                draft.add_fragment(index, part["id"], part["name"], part["args"])
        elif isinstance(message, AIMessage):
            for call in message.tool_calls:
                draft.add_call(call["id"], call["name"], call["args"])
            for bad in message.invalid_tool_calls:
                draft.add_call(bad["id"], bad["name"], bad["args"])
        facts = message.response_metadata
        finish = next(filter(None, map(facts.get, _FINISH_FIELDS)), None)
        draft.finish = (facts.get("incomplete_details") or {}).get("reason") or finish or draft.finish
        draft.model = str(facts.get("model_name") or draft.model)

    def reply(self) -> Reply:
        draft = self.draft
        whole, *rest = self._parts or [AIMessage("")]
        if isinstance(whole, BaseMessageChunk):
            if not draft.finish and draft.has_unfinished_call():
                raise Failure("broke off its stream inside a tool call", "Try again.")
            whole = whole + rest if rest else whole
        if usage := getattr(whole, "usage_metadata", None):
            cached = sum(v or 0 for k, v in usage.get("input_token_details", {}).items() if k.endswith("cache_read"))
            thought = usage.get("output_token_details", {}).get("reasoning")
            draft.usage = usage_of(usage["input_tokens"], usage["output_tokens"], cached, thought)
        extra = {name: value for name, value in whole.additional_kwargs.items() if name not in _NOT_SENT_BACK}
        if blocks := [b for b in whole.content if isinstance(b, dict) and b.get("type") in _THOUGHTS]:
            extra["reasoning_blocks"] = blocks
        for name, value in extra.items():
            with contextlib.suppress(TypeError):  # what is not JSON cannot be stored
                draft.extra[name] = orjson.loads(orjson.dumps(value))
        extras = draft.extra.pop("call_extras", ())
        reply = draft.reply()
        for call, own in zip(reply.calls, extras, strict=False):
            call.extra = own
        return reply


def _thought(block: str | dict[str, Any]) -> str | None:
    if isinstance(block, dict) and block.get("type") in _THOUGHTS:
        text = block.get(block["type"])
        return text if isinstance(text, str) else "".join(part.get("text", "") for part in block.get("summary") or ())
    return None
