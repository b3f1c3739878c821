"""Reading LangChain's messages for the gate: a reply's key and calls, and what the user asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from signoff.adapters.rounds import ModelCall
from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.identifiers import fingerprint, new_id


def last_reply(messages: Sequence[BaseMessage]) -> int | None:
    return next((n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage)), None)


def turn_start(messages: Sequence[BaseMessage]) -> int:
    """The index of the user's last message, or 0."""
    return next((n for n in reversed(range(len(messages))) if isinstance(messages[n], HumanMessage)), 0)


def request_text(messages: Sequence[BaseMessage]) -> str:
    message = messages[turn_start(messages)]
    return str(message.text) if isinstance(message, HumanMessage) else ""


def key_of(thread_id: str, messages: Sequence[BaseMessage], index: int) -> str:
    """The key of a reply's round."""
    name = messages[index].id
    if not name:
        hint = "Give the AIMessage an id, or keep the messages in a channel with the reducer add_messages."
        raise InvalidInputError("A reply with no id cannot be told from a repeat of itself.", hint=hint)
    return _key(thread_id, name, sum(message.id == name for message in messages[:index]))


def keys_of(thread_id: str, messages: Sequence[BaseMessage], start: int = 0) -> Iterator[str]:
    """`key_of` for each reply with calls, from `start` on."""
    seen: Counter[str | None] = Counter()
    for index, message in enumerate(messages):
        if index >= start and isinstance(message, AIMessage) and message.id and message.tool_calls:
            yield _key(thread_id, message.id, seen[message.id])
        seen[message.id] += 1


def _key(thread_id: str, reply_id: str, repeats: int) -> str:
    """`repeats` counts the earlier messages with this id, since some servers reuse ids.

    Approvers see the key, so it starts with the thread.
    """
    label = "".join(filter(str.isprintable, thread_id[:100]))
    return f"{label}:{fingerprint([thread_id, reply_id, repeats])[:24]}"


def end_of_results(messages: Sequence[BaseMessage], index: int) -> int:
    """The index after the last result that follows a reply."""
    later = range(index + 1, len(messages))
    return next((n for n in later if not isinstance(messages[n], ToolMessage)), len(messages))


def unanswered(messages: Sequence[Any], index: int) -> list[ModelCall]:
    """A reply's calls that have no result. Those whose JSON LangChain could not parse come last."""
    reply = messages[index]
    answered = {message.tool_call_id for message in messages[index + 1 : end_of_results(messages, index)]}
    valid = [ModelCall(c["id"], c["name"], dumps(c["args"])) for c in reply.tool_calls if c["id"] not in answered]
    invalid = (c for c in reply.invalid_tool_calls if c["id"] and c["id"] not in answered)
    return [*valid, *(ModelCall(c["id"], c["name"] or "", c["args"] or "") for c in invalid)]


def with_distinct_call_ids(reply: AIMessage, earlier: Sequence[BaseMessage] = ()) -> AIMessage:
    """The reply itself, or a copy with a new id for each call whose id is empty or has been used."""
    used = {message.tool_call_id for message in earlier if isinstance(message, ToolMessage)}
    calls = []
    for call in reply.tool_calls:
        calls.append(call if call["id"] and call["id"] not in used else {**call, "id": f"call_{new_id()}"})
        used.add(call["id"] or "")
    return reply if calls == reply.tool_calls else reply.model_copy(update={"tool_calls": calls})
