"""The chat completions protocol: what is sent, and how the answer is read."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages

from signoff.encoding import dumps
from signoff.llm.draft import Draft, ending_of
from signoff.llm.failures import read_error
from signoff.llm.providers import REASONING_FIELDS, Provider

PATH = "/chat/completions"
MESSAGES = "messages"
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}

_ODD = re.compile(r"[^\w-]", re.ASCII)
"""OpenAI refuses a history in which a call's name has these, and a model may make up any name."""
_ROLES = {"system": "system", "human": "user"}
_REASONING = ("reasoning_content", "reasoning")
_USUAL = {"role", "content", "tool_calls", "refusal", *_REASONING}
_SENT_BACK = re.compile(REASONING_FIELDS)
_FRAGMENT_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}
"""The types of reasoning block that are streamed in fragments, and the field that holds their text."""


def fields(options: dict[str, Any], provider: Provider) -> dict[str, Any]:
    """The request without its messages."""
    return {provider.output_cap if name == "max_output_tokens" else name: value for name, value in options.items()}


def items(message: BaseMessage, provider: Provider) -> list[dict[str, Any]]:
    """A message on the wire: nothing for an empty reply, which strict providers refuse."""
    if isinstance(message, AIMessage):
        return _assistant(message, provider)
    if isinstance(message.content, str):
        if message.type == "tool":
            return [{"role": "tool", "tool_call_id": getattr(message, "tool_call_id"), "content": message.content}]  # noqa: B009
        if message.type in _ROLES and not message.name:
            return [{"role": _ROLES[message.type], "content": message.content}]
    converted = convert_to_openai_messages([message])
    return [{k: v for k, v in item.items() if k != "name" or item["role"] != "tool"} for item in converted]


def _assistant(message: AIMessage, provider: Provider) -> list[dict[str, Any]]:
    text, extra = str(message.text), message.additional_kwargs
    calls = [(call["id"], call["name"], dumps(call["args"])) for call in message.tool_calls]
    calls += [(call["id"], call["name"] or "unknown", "{}") for call in message.invalid_tool_calls]
    if not calls and not text.strip():
        return []
    item: dict[str, Any] = {"role": "assistant", "content": text or None}
    if calls:
        item["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": _ODD.sub("_", name), "arguments": arguments}}
            for call_id, name, arguments in calls
        ]
        for call, own in zip(item["tool_calls"], extra.get("call_extras") or (), strict=False):
            call["function"].update(_accepted((own or {}).get("function", {}), provider))
            call.update(_accepted(own or {}, provider))
        if provider.signature_filler and not any("extra_content" in call for call in item["tool_calls"]):
            item["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": provider.signature_filler}}
    if extra:
        thought = {extra.get("reasoning_field", "reasoning_content"): extra.get("reasoning_content")}
        item |= _accepted(extra.get("provider_fields", {}) | thought, provider)
    if provider.reasoning_filler is not None:
        item.setdefault("reasoning_content", provider.reasoning_filler)
    return [item]


def _accepted(own: dict[str, Any], provider: Provider) -> dict[str, Any]:
    return {name: value for name, value in own.items() if value and re.fullmatch(provider.takes_back, name)}


def read_whole(body: dict[str, Any], draft: Draft) -> None:
    """Take in an unstreamed answer."""
    if body.get("error") or not body.get("choices"):
        raise read_error(None, body)
    choice = body["choices"][0]
    _read_message(choice["message"], draft, whole=True)
    _read_ending(body, choice, draft)
    draft.finish = draft.finish or "stop"


def read_event(event: dict[str, Any], draft: Draft) -> None:
    """Take in one chunk of a stream."""
    choices = event.get("choices")
    choice = choices[0] if choices else {}
    if delta := choice.get("delta"):
        _read_message(delta, draft, whole=False)
    if not delta or choice.get("finish_reason") or event.get("usage") or "error" in event:
        _read_ending(event, choice, draft)


def _read_message(message: dict[str, Any], draft: Draft, *, whole: bool) -> None:
    if content := message.get("content"):
        draft.text.append(content if type(content) is str else str(AIMessage(content).text))
        if len(message) == 1:
            return
    if refused := message.get("refusal"):
        draft.refusal.append(str(refused))
    for name in _REASONING:
        if (thought := message.get(name)) and isinstance(thought, str):
            draft.reasoning.append(thought)
            if name != "reasoning_content":
                draft.extra["reasoning_field"] = name
            break
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        own = _to_send_back(call)
        if inner := _to_send_back(function):
            own["function"] = inner
        parts = call.get("id"), function.get("name"), function.get("arguments"), own
        if whole:
            draft.add_call(*parts)
        else:
            draft.add_fragment(call.get("index"), *parts)
    if not _USUAL.issuperset(message):
        for name, value in _to_send_back(message).items():
            if name not in _USUAL:
                _merge(draft.extra.setdefault("provider_fields", {}), name, value)


def _to_send_back(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value and _SENT_BACK.fullmatch(name)}


def _merge(own: dict[str, Any], name: str, value: Any) -> None:
    """Add a chunk's part of a field to what came before. A text that merely repeats is not added again."""
    known = own.get(name)
    if type(known) is not type(value) or not isinstance(value, dict | list | str):
        own[name] = value
    elif isinstance(value, dict):
        for key, item in value.items():
            _merge(own[name], key, item)
    elif isinstance(value, list):
        for block in value:
            if not (own[name] and _join(own[name][-1], block)):
                own[name].append(block)
    elif known != value:
        own[name] += value


def _join(last: Any, fragment: Any) -> bool:
    """Add a fragment to the last reasoning block, and return False if it begins another block.

    OpenRouter streams one block as `{text: "Let"}`, `{text: " me"}` and `{signature: "…"}`. The signature is valid only
    for the whole text, so they must go back as one. Different blocks can have the same index: a block also ends at its
    signature, and where the type changes.
    """
    field = isinstance(last, dict) and isinstance(fragment, dict) and _FRAGMENT_TEXT.get(str(last.get("type")))
    if not field:
        return bool(last == fragment)
    for key in ("type", "index", "id", "signature"):
        if last.get(key) not in (None, "") and fragment.get(key) not in (None, "", last[key]):
            return False
    text = fragment.get(field) or ""
    if last.get("signature") and text and not fragment.get("signature"):
        return False
    whole = last.pop(field, None) or ""  # taken out, so that `+=` can extend it in place
    if not (fragment.get("signature") and text == whole):  # a signature may come with the whole text again
        whole += text
    last |= {key: value for key, value in fragment.items() if value or key not in last}
    last[field] = whole
    return True


def _read_ending(body: dict[str, Any], choice: dict[str, Any], draft: Draft) -> None:
    if body.get("error") or choice.get("error"):
        raise read_error(None, body if body.get("error") else choice)
    draft.finish = choice.get("finish_reason") or draft.finish
    # OpenRouter reports some failures as `stop`, and has the real reason beside it.
    native = choice.get("native_finish_reason")
    if native and ending_of(str(draft.finish)) == "stop" and ending_of(str(native)) not in ("stop", None):
        draft.finish = native
    draft.model = str(body.get("model") or draft.model)
    # The last usage replaces earlier ones, since vLLM can send running totals. Moonshot puts it in the choice.
    if usage := body.get("usage") or choice.get("usage"):
        _read_usage(usage, draft)


def _read_usage(usage: dict[str, Any], draft: Draft) -> None:
    counts = usage | {name: count for name, count in (usage.get("prompt_tokens_details") or {}).items() if count}
    cached = (
        counts.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or counts.get("cache_read_input_tokens")
    )
    draft.set_usage(
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
        cached=cached,
        reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        total=usage.get("total_tokens"),
        cache_writes=counts.get("cache_write_tokens") or counts.get("cache_creation_input_tokens"),
    )
