"""Any other LangChain chat model as a source of replies. Its timeouts and retries are its own."""

import asyncio
import contextlib
import queue
from collections.abc import Iterator, Sequence
from contextvars import Context, copy_context
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel, BaseLLM, GenericFakeChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import _configure_hooks
from pydantic import SecretStr

from signoff.errors import AgentPresetResolutionError, LLMInvocationError
from signoff.llm.failures import Failure, read_error
from signoff.llm.langchain_clients import describe, prepared, unwrapped
from signoff.llm.langchain_replies import Reading
from signoff.llm.reply import IDLE, IDLE_SECONDS, AsyncPieces, Delta, Pieces
from signoff.threads import spawn


class LangChainModel:
    """Asks a chat model that the user brought."""

    def __init__(self, client: BaseChatModel, tools: list[dict[str, Any]]) -> None:
        if not isinstance(client, Runnable) or isinstance(client, BaseLLM):
            raise AgentPresetResolutionError(
                f"llm_client must be a LangChain chat model, not a {type(client).__name__}.",
                hint="For tests there is signoff.testing.ScriptedModel.",
            )
        self._models = unwrapped(client)
        self.inner = self._models[0]
        self.name, self.provider, self.url = describe(self.inner)
        self._client = prepared(client, tools)
        # A whole stream of langchain-openai ends with a finish reason. At a custom URL it lets a broken one pass.
        self._says_finish = all(hasattr(model, "root_client") for model in self._models)

    def _streams(self, wanted: bool) -> bool:
        if getattr(type(self.inner), "_stream", None) is GenericFakeChatModel._stream:
            return False  # its stream leaves out the tool calls
        # With `streaming` set, `invoke` would join the chunks itself and complete cut arguments by guessing.
        return wanted or getattr(self.inner, "streaming", False) is True

    def ask(self, messages: Sequence[BaseMessage], stream: bool) -> Pieces:
        """Blocking code cannot be interrupted, so the client runs on another thread, which a reader can leave behind.

        That thread then closes a stream at its next chunk, or waits out a whole reply and drops it.
        """
        reading, prompt, has_left = Reading(), list(messages), False
        inbox: queue.SimpleQueue[BaseMessage | None] = queue.SimpleQueue()

        def fetch() -> None:
            for chunk in self._client.stream(prompt) if self._streams(stream) else [self._client.invoke(prompt)]:
                if has_left:
                    return
                inbox.put(chunk)

        # A chunk with no text to pass on, such as a piece of a tool call, is a chance to leave too.
        idle = [IDLE] if self._streams(stream) else []
        fetching = _unobserved().run(spawn, fetch)
        fetching.add_done_callback(lambda _: inbox.put(None))
        try:
            with self._guard():
                while (chunk := _next_or_idle(inbox)) is not None:
                    if isinstance(chunk, Delta):
                        yield chunk
                    else:
                        reading.take(chunk)
                        yield from (list(reading.draft.deltas()) if stream else []) or idle
                fetching.result()
                reply = reading.reply(self._says_finish)
        finally:
            has_left = True
        yield reply

    async def aask(self, messages: Sequence[BaseMessage], stream: bool) -> AsyncPieces:
        reading, prompt, context = Reading(), list(messages), _unobserved()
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
                reply = reading.reply(self._says_finish)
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
            keys = [v.get_secret_value() for m in self._models for v in vars(m).values() if isinstance(v, SecretStr)]
            final = _failure(error).final(self.name, keys)
            try:
                raise final from None
            finally:
                final.__context__ = None  # the client's own error may hold the key


def _next_or_idle(inbox: "queue.SimpleQueue[BaseMessage | None]") -> BaseMessage | Delta | None:
    try:
        return inbox.get(timeout=IDLE_SECONDS)
    except queue.Empty:
        return IDLE


def _unobserved() -> Context:
    """The caller's context without its callbacks. `Model` reports the call to them, so they would count it twice."""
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
    said = body if body and isinstance(body, dict | str) else f"{type(error).__name__}: {error}"
    return read_error(status if isinstance(status, int) else None, said)
