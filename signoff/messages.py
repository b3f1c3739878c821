"""Facts about LangChain messages that every layer needs."""

import weakref
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from signoff.errors import InvalidInputError

_memos: dict[int, tuple[dict[str, Any], dict[str, Any], object]] = {}


def memo(message: BaseMessage) -> dict[str, Any]:
    """A scratch dict for what was worked out from a message: its token count, wire form and stored bytes.

    It lives as long as the message, and is emptied if anyone has changed the message in place.
    """
    key = id(message)
    known = _memos.get(key)
    if known is None or known[0] != message.__dict__:
        known = _memos[key] = (_copy(message.__dict__), {}, weakref.ref(message, lambda _: _memos.pop(key, None)))
    return known[1]


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    if type(value) is list:
        return [_copy(item) for item in value]
    return value


def check_paired(messages: Iterable[BaseMessage]) -> None:
    """Raise unless every tool call is followed by exactly one result, as strict providers demand."""
    hint = "Give each tool call and its ToolMessage together, the call first."
    waiting: list[str | None] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            if message.tool_call_id not in waiting:
                raise InvalidInputError(f"The tool result {message.tool_call_id!r} answers no call.", hint=hint)
            waiting.remove(message.tool_call_id)
        elif waiting:
            break
        elif isinstance(message, AIMessage):
            waiting = [call["id"] for call in message.tool_calls]
    if waiting:
        raise InvalidInputError(f"The tool call {waiting[0]!r} has no result.", hint=hint)
