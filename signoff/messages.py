"""Facts about LangChain messages that every layer needs."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from signoff.errors import InvalidInputError

T = TypeVar("T")

_memos: dict[int, tuple[dict[str, Any], dict[str, Any], object]] = {}


def memoized(messages: Iterable[BaseMessage], name: str, work_out: Callable[[BaseMessage], T]) -> list[T]:
    """A fact about each message, such as its token count, wire form or stored bytes, worked out once.

    It is kept under `name` while the message lives, and is worked out again if anyone changes the message in place.
    """
    found = []
    for message in messages:
        known = _memos.get(id(message))
        if known is None or known[0] != message.__dict__:
            known = _remember(message)
        try:
            found.append(known[1][name])
        except KeyError:
            found.append(known[1].setdefault(name, work_out(message)))
    return found


def _remember(message: BaseMessage) -> tuple[dict[str, Any], dict[str, Any], object]:
    key, memos = id(message), _memos
    memos[key] = (_copy(message.__dict__), {}, weakref.ref(message, lambda _: memos.pop(key, None)))
    return memos[key]


def _copy(value: Any) -> Any:
    copy = value.copy()
    for key, item in copy.items() if type(copy) is dict else enumerate(copy):
        if type(item) is dict or type(item) is list:
            copy[key] = _copy(item)
    return copy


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
