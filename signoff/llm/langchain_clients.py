"""Prepares a user's LangChain chat model for our calls, inside whatever wrappers it came in."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable

from signoff.encoding import dumps
from signoff.llm.langchain_pools import for_this_loop
from signoff.llm.providers import find_provider
from signoff.llm.replay import Replay, Stamp, in_order
from signoff.llm.schemas import adapt_tools

STAMP = "signoff_stamp"
"""The key of `response_metadata` under which the model that answered, of several fallbacks, gives its stamp."""

Prompt = Sequence[BaseMessage]


def unwrapped(client: Any) -> list[Any]:
    """The models inside `bind`, `with_retry`, `with_fallbacks` and the like, the usual one first."""
    if isinstance(client, RunnableBindingBase):
        return unwrapped(client.bound)
    if isinstance(client, RunnableWithFallbacks):
        return [model for each in client.runnables for model in unwrapped(each)]
    return unwrapped(client.default) if isinstance(client, DynamicRunnable) else [client]


def describe(model: Any) -> tuple[str, str, str | None]:
    """A model's name (else that of its class), LangChain's name for its provider, and its URL."""
    name = getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__
    provider = model._get_ls_params().get("ls_provider", "") if isinstance(model, BaseChatModel) else ""
    url = getattr(getattr(model, "root_client", None), "base_url", None) or getattr(model, "anthropic_api_url", None)
    url = url or getattr(model, "openai_api_base", None) or getattr(model, "base_url", None)
    return str(name), provider, str(url) if url else None


def prepared(client: Any, tools: list[dict[str, Any]]) -> Any:
    """The client with each model in it prepared. A wrapper's own `bind_tools` is missing, or drops the wrapper."""
    if isinstance(client, RunnableBindingBase):
        kwargs = {name: value for name, value in client.kwargs.items() if name != "tools" or not tools}
        return client.model_copy(update={"bound": prepared(client.bound, tools), "kwargs": kwargs})
    if isinstance(client, RunnableWithFallbacks):
        first, *others = (prepared(each, tools) for each in client.runnables)
        return client.model_copy(update={"runnable": first, "fallbacks": others})
    return _Prepared(client, tools)


class _Prepared(Runnable[Prompt, BaseMessage]):
    """One model with the tools bound. It is sent only its own reasoning, and can be used from any event loop."""

    def __init__(self, model: Any, tools: list[dict[str, Any]]) -> None:
        inner = unwrapped(model)[0]
        name, provider, url = describe(inner)
        self._model = self._bound = model
        self._replay = None
        self._takes_fractions = '"number"' in dumps(tools)
        if not hasattr(inner, "llm_config"):  # our own client does this for itself
            tools = adapt_tools(tools, find_provider(None, url or "", name))
            self._replay = Replay(provider, url or "", name, tools)
        if tools and hasattr(model, "bind_tools"):
            with contextlib.suppress(NotImplementedError):  # LangChain's fakes play calls without being told of tools
                self._bound = model.bind_tools(tools)

    def invoke(self, input: Prompt, config: RunnableConfig | None = None, **kwargs: Any) -> BaseMessage:
        prompt, stamp = self._prompt(input)
        return _with_stamp(self._unrounded(self._bound).invoke(prompt, config, **kwargs), stamp)

    async def ainvoke(self, input: Prompt, config: RunnableConfig | None = None, **kwargs: Any) -> BaseMessage:
        prompt, stamp = self._prompt(input)
        bound = self._unrounded(await for_this_loop(self._model, self._bound))
        return _with_stamp(await bound.ainvoke(prompt, config, **kwargs), stamp)

    def stream(self, input: Prompt, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[BaseMessage]:
        prompt, stamp = self._prompt(input)
        for chunk in self._bound.stream(prompt, config, **kwargs):
            yield _with_stamp(chunk, stamp)
            stamp = {}

    async def astream(
        self, input: Prompt, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[BaseMessage]:
        prompt, stamp = self._prompt(input)
        async for chunk in (await for_this_loop(self._model, self._bound)).astream(prompt, config, **kwargs):
            yield _with_stamp(chunk, stamp)
            stamp = {}

    def _prompt(self, messages: Prompt) -> tuple[Prompt, Stamp]:
        if self._replay is None:
            return messages, {}
        messages, stamp = self._replay.without_stale(messages)
        own = [_as_received(self._replay.without_foreign(message)) for message in messages]
        return [message for message in own if not _is_empty_reply(message)], stamp

    def _unrounded(self, bound: Any) -> Any:
        model = getattr(bound, "bound", None)
        is_openai = hasattr(type(model), "_create_chat_result") and hasattr(model, "root_client")
        if not (self._takes_fractions and is_openai):
            return bound
        return bound.model_copy(update={"bound": _keeping_raw_calls(model)})


def _keeping_raw_calls(model: Any) -> Any:
    """A copy of a model of langchain-openai whose replies also hold their calls as the server wrote them.

    Unless it streams, that library rounds each number to a float and drops the text. It has no public hook before that.
    """

    def create(response: Any, *args: Any, **kwargs: Any) -> Any:
        result = model._create_chat_result(response, *args, **kwargs)
        body = response if isinstance(response, dict) else response.model_dump(warnings=False)
        for generation, choice in zip(result.generations, body["choices"], strict=False):
            generation.message.additional_kwargs["tool_calls"] = choice["message"].get("tool_calls")
        return result

    own = model.model_copy()
    vars(own)["_create_chat_result"] = create
    return own


def _is_empty_reply(message: BaseMessage) -> bool:
    if not isinstance(message, AIMessage):
        return False
    return not (message.tool_calls or message.invalid_tool_calls or message.text.strip())


def _as_received(message: BaseMessage) -> BaseMessage:
    """A reply with the content blocks that it came with. The journal keeps them beside its text."""
    extra = message.additional_kwargs
    if not (isinstance(message, AIMessage) and extra.get("reasoning_blocks")):
        return message
    content, form = in_order(message, extra["reasoning_blocks"]), extra.get("block_format", {})
    return message.model_copy(update={"content": content, "response_metadata": message.response_metadata | form})


def _with_stamp(message: BaseMessage, stamp: Stamp) -> BaseMessage:
    if not stamp:
        return message
    return message.model_copy(update={"response_metadata": message.response_metadata | {STAMP: stamp}})
