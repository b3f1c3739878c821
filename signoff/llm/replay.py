"""Decides which of a reply's reasoning and signatures go back to the model in later requests.

Providers need their own reasoning back unchanged, and refuse that of others. So a reply that has any is stamped with
its `origin`, a digest of the server and the model, and any other model gets only its text and calls. A message without
a stamp, such as one that the user wrote, counts as the model's own.

Claude also signs each thinking block together with everything before it: the tools, the system prompt and all earlier
messages. Say that turn 3 was answered with turns 1 and 2 in the window. Once turn 1 leaves, the thinking of turn 3 no
longer matches, and sending it would fail every later request. So for such a model the stamp also has `prefix`, a digest
of the request, and thinking goes back only while the messages before it still have that digest.
"""

import hashlib
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage, BaseMessage

from signoff.encoding import dumps
from signoff.llm.providers import BINDS_THINKING
from signoff.llm.reply import Reply
from signoff.messages import memoized

Block = dict[str, Any]
Stamp = dict[str, str]

THOUGHTS = ("reasoning", "thinking", "redacted_thinking", "reasoning_content")
"""The types of content block that hold reasoning."""
CALL_IDS = {"tool_use": "id", "tool_call": "id", "function_call": "call_id"}
"""The types of content block that hold a tool call, and the field with its id."""


class Replay:
    """Prepares conversations for one model at one server, with one set of tools."""

    def __init__(self, provider: str, url: str, model_name: str, tools: Any) -> None:
        server = urlsplit(url)  # without its port, which a local server may change at each start
        self.origin = _digest(f"{provider} {server.hostname} {server.path.rstrip('/')} {model_name}".encode())
        self._tools = dumps(tools).encode() if BINDS_THINKING.search(model_name) else None

    def without_foreign(self, message: BaseMessage) -> BaseMessage:
        """The message, less what another model left in it."""
        return message if message.additional_kwargs.get("origin", self.origin) == self.origin else _plain(message)

    def without_stale(self, messages: Sequence[BaseMessage]) -> tuple[Sequence[BaseMessage], Stamp]:
        """The messages, less the thinking whose prefix has changed, and the stamp for the reply to them."""
        if self._tools is None:
            return messages, {"origin": self.origin}
        prefix, kept = _digest(self._tools), []
        for message, digest in zip(messages, memoized(messages, "digest", _message_digest), strict=True):
            stale = message.type == "ai" and message.additional_kwargs.get("prefix") != prefix
            kept.append(memoized([message], "plain", _plain)[0] if stale else message)
            prefix = _digest((prefix + digest).encode())
        return kept, {"origin": self.origin, "prefix": prefix}


def stamped(reply: Reply, stamp: Stamp) -> Reply:
    """The reply, with the stamp if it has anything to send back."""
    if reply.extra or any(call.extra for call in reply.calls):
        reply.extra |= stamp
    return reply


def in_order(message: AIMessage, stored: Sequence[Block]) -> list[Block]:
    """A reply's blocks in the order in which they came, made to agree with the message as it is now.

    The message wins a conflict: its text may have been edited, its calls given new ids, or the calls of a cut-off
    reply dropped. Calls that have no block are left for the caller to add at the end.
    """
    text, ids = str(message.text), [call["id"] for call in message.tool_calls]
    blocks = list(stored)
    if "".join(block["text"] for block in blocks if block["type"] == "text") != text:
        blocks = [block for block in blocks if block["type"] != "text"]
        first_call = next((i for i, block in enumerate(blocks) if block["type"] in CALL_IDS), len(blocks))
        blocks[first_call:first_call] = [{"type": "text", "text": text}] if text else []
    places = [i for i, block in enumerate(blocks) if block["type"] in CALL_IDS]
    if len(places) == len(ids):
        for place, call_id in zip(places, ids, strict=True):
            blocks[place] = blocks[place] | {CALL_IDS[blocks[place]["type"]]: call_id}
    else:
        blocks = [block for block in blocks if block["type"] not in CALL_IDS]
    while not (ids or message.invalid_tool_calls) and blocks and blocks[-1]["type"] in THOUGHTS:
        blocks.pop()  # reasoning that nothing follows is refused
    return blocks


def _plain(message: BaseMessage) -> BaseMessage:
    content = message.content
    if isinstance(content, list):
        content = [block for block in content if isinstance(block, str) or block.get("type") not in THOUGHTS] or ""
    return message.model_copy(update={"content": content, "additional_kwargs": {}})


def _message_digest(message: BaseMessage) -> str:
    calls = [getattr(message, name, None) for name in ("tool_calls", "invalid_tool_calls", "tool_call_id", "status")]
    return _digest(dumps([message.type, message.name, message.content, *calls]).encode())


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
