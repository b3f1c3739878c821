"""A source of replies as a LangChain chat model, so that callbacks, tracers and token streams see it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from langchain_core.language_models import BaseChatModel, LangSmithParams
from langchain_core.language_models._compat_bridge import achunks_to_events, chunks_to_events
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from signoff.encoding import loads_unrounded
from signoff.llm.reply import IDLE, Delta, RawCall, Reply, Source


class Bridge(BaseChatModel):
    """Gives `invoke` and `stream`, sync and async, to a subclass that supplies a `Source`."""

    def _source(self, stop: list[str] | None, options: dict[str, Any]) -> tuple[Source, str | None]:
        """The source for one call, and the id of its message."""
        raise NotImplementedError

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> ChatResult:
        source, message_id = self._source(stop, kw)
        return _result([*source.ask(messages, False)][-1], message_id)

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> ChatResult:
        source, message_id = self._source(stop, kw)
        return _result([piece async for piece in source.aask(messages, False)][-1], message_id)

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> Iterator[ChatGenerationChunk]:
        source, message_id = self._source(stop, kw)
        with closing(source.ask(messages, True)) as pieces:
            yield from (as_chunk(piece, message_id) for piece in pieces if piece != IDLE)

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        source, message_id = self._source(stop, kw)
        async with aclosing(source.aask(messages, True)) as pieces:
            async for piece in pieces:
                yield as_chunk(piece, message_id)


class Observed(Bridge):
    """One call of a `Model`, made in front of LangChain's callbacks."""

    source: Any
    message_id: str
    model_name: str
    provider: str

    @property
    def _llm_type(self) -> str:
        return "signoff"

    def _source(self, stop: list[str] | None, options: dict[str, Any]) -> tuple[Source, str | None]:
        return self.source, self.message_id

    # For `stream_events(version="v3")`. Under LangChain's own id, the graph would send the message a second time.
    def _stream_chat_model_events(self, messages: list[BaseMessage], **kwargs: Any) -> Iterator[Any]:
        return chunks_to_events(self._stream(messages), message_id=self.message_id)

    def _astream_chat_model_events(self, messages: list[BaseMessage], **kwargs: Any) -> AsyncIterator[Any]:
        return achunks_to_events(self._astream(messages), message_id=self.message_id)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return LangSmithParams(ls_provider=self.provider, ls_model_name=self.model_name, ls_model_type="chat")


def as_chunk(piece: Delta | Reply, message_id: str | None) -> ChatGenerationChunk:
    """A delta as a chunk, or a reply as the last one. Calls come only there, so none is ever seen half-written."""
    if isinstance(piece, Reply):
        facts = _facts(piece)
        facts["additional_kwargs"].pop("reasoning_content", None)
        # LangChain would complete `{"amount": 12` by guessing. The prefix makes it an invalid call instead.
        calls = [
            tool_call_chunk(
                index=index,
                id=call.id,
                name=call.name,
                args=call.arguments if _parsed(call) is not None else f"not JSON: {call.arguments}",
            )
            for index, call in enumerate(piece.calls)
        ]
        message = AIMessageChunk(content="", id=message_id, tool_call_chunks=calls, chunk_position="last", **facts)
    elif piece.kind == "text":
        message = AIMessageChunk(content=piece.text, id=message_id)
    else:
        message = AIMessageChunk(content="", id=message_id, additional_kwargs={"reasoning_content": piece.text})
    return ChatGenerationChunk(message=message)


def as_message(reply: Reply, message_id: str | None) -> AIMessage:
    """A whole reply as a message."""
    message = AIMessage(reply.text, id=message_id, **_facts(reply))
    for call in reply.calls:
        if (args := _parsed(call)) is not None:
            message.tool_calls.append(tool_call(id=call.id, name=call.name, args=args))
        else:
            message.invalid_tool_calls.append(invalid_tool_call(id=call.id, name=call.name, args=call.arguments))
    return message


def _result(reply: Delta | Reply, message_id: str | None) -> ChatResult:
    assert isinstance(reply, Reply)
    return ChatResult(generations=[ChatGeneration(message=as_message(reply, message_id))])


def _parsed(call: RawCall) -> dict[str, Any] | None:
    try:
        args = loads_unrounded(call.arguments)
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None


def _facts(reply: Reply) -> dict[str, Any]:
    extra = dict(reply.extra)
    if any(call.extra for call in reply.calls):
        extra["call_extras"] = [call.extra for call in reply.calls]
    finish = "tool_calls" if reply.calls else reply.finish
    facts = {"additional_kwargs": extra, "response_metadata": {"finish_reason": finish, "model_name": reply.model}}
    if usage := reply.usage:
        facts["usage_metadata"] = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "input_token_details": {"cache_read": usage.cached_tokens, "cache_creation": reply.cache_writes.tokens},
            "output_token_details": {"reasoning": usage.reasoning_tokens},
        }
    return facts
