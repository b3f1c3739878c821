"""Reads the message or the chunks of a LangChain chat model into a reply."""

import contextlib
from typing import Any

import orjson
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, BaseMessageChunk

from signoff.encoding import loads
from signoff.llm.draft import Draft
from signoff.llm.failures import Failure
from signoff.llm.langchain_clients import STAMP
from signoff.llm.replay import CALL_IDS, THOUGHTS, stamped
from signoff.llm.reply import Reply

_NOT_SENT_BACK = ("tool_calls", "function_call", "parsed", "refusal", "reasoning_content")
_FINISH_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")


class Reading:
    """One reply while its chunks arrive."""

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
        else:
            draft.reasoning += filter(None, map(_thought, _blocks(message)))
        if isinstance(message, AIMessageChunk):
            # Its `tool_calls` are guessed from partial JSON: `{"amount": 12` would pass for 12.
            for part in message.tool_call_chunks:
                index = object() if part["index"] is None and part["name"] else part["index"]
                draft.add_fragment(index, part["id"], part["name"], part["args"])
        elif isinstance(message, AIMessage):
            for call in message.tool_calls:
                draft.add_call(call["id"], call["name"], _as_written(message, call["args"], call["id"]))
            for bad in message.invalid_tool_calls:
                draft.add_call(bad["id"], bad["name"], bad["args"])
        facts = message.response_metadata
        finish = next(filter(None, map(facts.get, _FINISH_FIELDS)), None)
        draft.finish = (facts.get("incomplete_details") or {}).get("reason") or finish or draft.finish
        if blocked := (facts.get("prompt_feedback") or {}).get("block_reason"):  # Gemini, which then has no reply
            draft.finish = f"content_filter: {getattr(blocked, 'name', blocked)}"
        if facts.get("normalized_finish_reason") == "refusal":  # OpenAI refuses with a plain `stop`
            draft.finish = "refusal"
        draft.refusal += filter(None, [message.additional_kwargs.get("refusal"), *map(_refusal, _blocks(message))])
        draft.model = str(facts.get("model_name") or draft.model)

    def reply(self, says_finish: bool) -> Reply:
        draft = self.draft
        whole, *rest = self._parts or [AIMessage("")]
        if isinstance(whole, BaseMessageChunk):
            if not draft.finish and (says_finish or draft.has_unfinished_call()):
                raise Failure("broke off its stream before the reply was finished", "Try again.")
            whole = whole + rest if rest else whole
        if usage := getattr(whole, "usage_metadata", None):
            _read_usage(usage, draft)
        facts = whole.response_metadata
        extra = {name: value for name, value in whole.additional_kwargs.items() if name not in _NOT_SENT_BACK}
        # The journal has the text and the calls. Blocks are kept when they hold more, and then all, for their order.
        blocks = _blocks(whole)
        if any(block["type"] not in ("text", *CALL_IDS) or "signature" in block.get("extras", ()) for block in blocks):
            extra["reasoning_blocks"] = blocks
            if form := {name: facts[name] for name in ("model_provider", "output_version") if name in facts}:
                extra["block_format"] = form
        for name, value in extra.items():
            with contextlib.suppress(TypeError):  # what is not JSON cannot be stored
                draft.extra[name] = orjson.loads(orjson.dumps(value))
        extras = draft.extra.pop("call_extras", ())
        reply = draft.reply()
        for call, own in zip(reply.calls, extras, strict=False):
            call.extra = own
        return stamped(reply, facts.get(STAMP, {}))


def _as_written(message: AIMessage, args: dict[str, Any], call_id: str | None) -> Any:
    """A call's arguments as text if the message still has it, since `args` has only floats."""
    raw = message.additional_kwargs.get("tool_calls") or ()
    for call in (*raw, *_blocks(message)):
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError, RecursionError):
            text = call.get("function", call)["arguments"]
            if call.get("call_id", call.get("id")) == call_id and loads(text) == args:
                return text
    return args


def _read_usage(usage: Any, draft: Draft) -> None:
    def total(section: str, suffix: str) -> int:
        # OpenAI's service tiers put a prefix on the names, as in `flex_cache_read`.
        return sum(count or 0 for name, count in usage.get(section, {}).items() if name.endswith(suffix))

    short, long = (total("input_token_details", f"ephemeral_{time}_input_tokens") for time in ("5m", "1h"))
    draft.set_usage(
        usage["input_tokens"],
        usage["output_tokens"],
        cached=total("input_token_details", "cache_read"),
        reasoning=total("output_token_details", "reasoning"),
        total=usage.get("total_tokens"),
        cache_writes=max(total("input_token_details", "cache_creation"), short + long),
        hour_writes=long,
    )


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    if isinstance(message.content, str):
        return []
    blocks = ({"type": "text", "text": each} if isinstance(each, str) else each for each in message.content if each)
    return [block for block in blocks if "type" in block and (block["type"] != "text" or "text" in block)]


def _refusal(block: dict[str, Any]) -> str | None:
    return block.get("refusal") if block["type"] == "refusal" else None


def _thought(block: dict[str, Any]) -> str | None:
    if block["type"] in THOUGHTS:
        text = block.get(block["type"])
        return text if isinstance(text, str) else "".join(part.get("text", "") for part in block.get("summary") or ())
    return None
