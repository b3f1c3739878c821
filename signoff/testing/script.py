"""What a scripted model says, and the faults that an endpoint can play."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Call:
    """A tool call exactly as it is sent, for ids and arguments that `call` would not make."""

    name: str
    arguments: str = "{}"
    id: str | None = None
    """`None` gets a fresh one."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """A provider's own fields, such as a signature."""


def call(name: str, /, **args: Any) -> Call:
    """A reply that calls a tool. A list of them is one round."""
    return Call(name, json.dumps(args, ensure_ascii=False, default=str))


@dataclass(frozen=True)
class Say:
    """A reply in full. Plain text, calls and `AIMessage`s are short for it."""

    text: str = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    reasoning: str = ""
    refusal: str = ""
    """The words with which the model declines."""
    finish: str | None = None
    """Such as `length` or `content_filter`. By default `stop` or `tool_calls`."""
    input_tokens: int | None = None
    """By default a token for every four bytes. 0 reports no usage at all."""
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True)
class HttpError:
    """An error status. `error` is its message, or the whole error object."""

    status: int
    error: str | Mapping[str, Any] = "Scripted error"
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Broken:
    """A reply whose connection drops after so many chunks (counted from the end if negative), or mid-body."""

    reply: Any
    after: int = -1


@dataclass(frozen=True)
class Hang:
    """No answer until the endpoint closes. With `keep_alive`, blank lines meanwhile."""

    keep_alive: bool = False


@dataclass(frozen=True)
class Raw:
    """A body given part by part: a dict is sent as an event, bytes as they are, and a function is called there."""

    parts: Iterable[Mapping[str, Any] | bytes | Callable[[], object]]
    content_type: str = "text/event-stream"


class Script:
    """Plays a list of replies in order, or asks a function of the messages."""

    def __init__(self, replies: Any) -> None:
        self._function = replies if callable(replies) else None
        single = isinstance(replies, str | Call | Say) or hasattr(replies, "content")
        self._replies = iter(() if self._function else [replies] if single else replies)
        self._lock = threading.Lock()

    def next(self, messages: Callable[[], Sequence[Any]]) -> Any:
        """The next reply as a `Say`, or a fault. An exception in the script is raised."""
        if self._function:
            reply = self._function(messages())
        else:
            with self._lock:
                reply = next(self._replies, AssertionError("The script has no reply left for this request."))
            if callable(reply):
                reply = reply(messages())
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, Broken):
            return replace(reply, reply=_as_say(reply.reply))
        return reply if isinstance(reply, HttpError | Hang | Raw) else _as_say(reply)


def _as_say(reply: Any) -> Say:
    if isinstance(reply, str):
        return Say(reply)
    if isinstance(reply, Call):
        return Say(calls=[reply])
    if isinstance(reply, list | tuple) and all(isinstance(each, Call) for each in reply):
        return Say(calls=reply)
    if isinstance(reply, Say):
        return reply
    if not hasattr(reply, "tool_calls"):
        raise TypeError(f"A scripted reply is text, call(...), a list of calls, a Say or an AIMessage, not {reply!r}.")
    calls = [replace(call(each["name"], **each["args"]), id=each["id"]) for each in reply.tool_calls]
    calls += [Call(each["name"] or "", each["args"] or "", each["id"]) for each in reply.invalid_tool_calls]
    usage = reply.usage_metadata or {}
    return Say(
        str(reply.text),
        calls,
        reasoning=reply.additional_kwargs.get("reasoning_content", ""),
        finish=reply.response_metadata.get("finish_reason"),
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        cached_tokens=usage.get("input_token_details", {}).get("cache_read", 0),
        cache_write_tokens=usage.get("input_token_details", {}).get("cache_creation", 0),
        reasoning_tokens=usage.get("output_token_details", {}).get("reasoning", 0),
    )


def filled(say: Say, input_tokens: int, call_id: str = "call_{unique}") -> Say:
    """The reply with the ids, finish reason and usage that its script left open."""
    calls = [
        replace(each, id=call_id.format(unique=uuid.uuid4().hex[:12], name=each.name, index=index))
        if each.id is None
        else each
        for index, each in enumerate(say.calls)
    ]
    written = count_tokens(say.text + say.reasoning + "".join(each.name + each.arguments for each in calls))
    return replace(
        say,
        calls=calls,
        finish=say.finish or ("tool_calls" if calls else "stop"),
        input_tokens=input_tokens if say.input_tokens is None else say.input_tokens,
        output_tokens=written if say.output_tokens is None else say.output_tokens,
    )


def count_tokens(text: str) -> int:
    """The tokens that a scripted model charges for a text."""
    return len(text.encode(errors="replace")) // 4 + 1


def words(text: str) -> list[str]:
    """The chunks in which a text is streamed: a word each, or a Chinese character."""
    return re.findall(r"\s*(?:[\u2e80-\u9fff]|[^\s\u2e80-\u9fff]+)|\s+", text)
