"""The rules that the strictest providers hold a conversation to."""

import json
from collections.abc import Iterable
from typing import Any

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def check_transcript(messages: Iterable[Any]) -> None:
    """Raise `AssertionError` unless a strict provider would take these wire or LangChain messages.

    Every call has a distinct id, a name, JSON arguments and exactly one result, and no assistant message is empty.
    """
    seen: set[str] = set()
    waiting: list[str] = []
    for index, given in enumerate(messages):
        message = given if isinstance(given, dict) else _wire(given)
        if problem := _problem(message, seen, waiting):
            raise AssertionError(f"messages[{index}]: {problem}")
    if waiting:
        raise AssertionError(f"The tool call {waiting[0]!r} has no result.")


def _problem(message: dict[str, Any], seen: set[str], waiting: list[str]) -> str | None:
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
    if role not in ("system", "developer", "user", "assistant", "tool"):
        return f"unknown role {role!r}"
    if role != "assistant" and not isinstance(content, str | list):
        return "content must be text or a list of parts"
    if role == "tool":
        if message.get("tool_call_id") not in waiting:
            return f"the result {message.get('tool_call_id')!r} answers no open call"
        waiting.remove(message["tool_call_id"])
    elif waiting:
        return f"the tool call {waiting[0]!r} has no result"
    if role == "assistant" and not calls and not (content.strip() if isinstance(content, str) else content):
        return "an assistant message must not be empty"
    if calls == []:
        return "tool_calls must not be an empty list"
    for call in calls or ():
        if not call.get("id") or call["id"] in seen:
            return f"the call id {call.get('id')!r} is empty or was used before"
        seen.add(call["id"])
        waiting.append(call["id"])
        if not call["function"].get("name"):
            return f"the call {call['id']!r} has no name"
        if not _is_object(call["function"].get("arguments")):
            return f"the arguments of {call['id']!r} are not a JSON object"
    return None


def _is_object(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False


def _wire(message: Any) -> dict[str, Any]:
    calls = [(each, json.dumps(each["args"], default=str)) for each in getattr(message, "tool_calls", ())]
    calls += [(each, each["args"]) for each in getattr(message, "invalid_tool_calls", ())]
    return {
        "role": getattr(message, "role", None) or _ROLES.get(message.type, message.type),
        "content": message.content,
        "tool_call_id": getattr(message, "tool_call_id", None),
        "tool_calls": [{"id": c["id"], "function": {"name": c["name"], "arguments": a}} for c, a in calls] or None,
    }
