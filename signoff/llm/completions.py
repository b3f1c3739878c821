"""The chat completions protocol: what is sent, and how the answer is read."""

import re
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages

from signoff.encoding import dumps
from signoff.llm.draft import Draft, usage_of
from signoff.llm.failures import refusal
from signoff.llm.providers import Provider
from signoff.results import Usage

PATH = "/chat/completions"
MESSAGES = "messages"
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}

_ODD = re.compile(r"[^\w-]", re.ASCII)
"""OpenAI refuses a history in which a call's name has these, and a model may make up any name."""
_ROLES = {"system": "system", "human": "user"}
_REASONING = ("reasoning_content", "reasoning")
_NOT_SENT_BACK = {"role", "content", "tool_calls", "function_call", "refusal", "annotations", "audio", *_REASONING}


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
            call["function"].update((own or {}).get("function", ()))
            call.update((own or {}) | call)
        item = extra.get("provider_fields", {}) | item
    if provider.takes_reasoning and extra.get("reasoning_content"):
        item[extra.get("reasoning_field", "reasoning_content")] = extra["reasoning_content"]
    if provider.reasoning_filler is not None:
        item.setdefault("reasoning_content", provider.reasoning_filler)
    return [item]


def read_whole(body: dict[str, Any], draft: Draft) -> None:
    """Take in an unstreamed answer."""
    if body.get("error") or not body.get("choices"):
        raise refusal(None, body)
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
        draft.text.append(str(refused))
    for name in _REASONING:
        if (thought := message.get(name)) and isinstance(thought, str):
            draft.reasoning.append(thought)
            if name != "reasoning_content":
                draft.extra["reasoning_field"] = name
            break
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        own = {k: v for k, v in call.items() if k not in ("index", "id", "type", "function") and v is not None}
        if inner := {k: v for k, v in function.items() if k not in ("name", "arguments") and v is not None}:
            own["function"] = inner
        parts = call.get("id"), function.get("name"), function.get("arguments"), own
        if whole:
            draft.add_call(*parts)
        else:
            draft.add_fragment(call.get("index"), *parts)
    if not _NOT_SENT_BACK.issuperset(message):
        for name, value in message.items():
            if value and name not in _NOT_SENT_BACK:
                _merge(draft.extra.setdefault("provider_fields", {}), name, value)


def _merge(own: dict[str, Any], name: str, value: Any) -> None:
    known = own.get(name)
    if type(known) is not type(value) or not isinstance(value, dict | list | str):
        own[name] = value
    elif isinstance(value, dict):
        for key, item in value.items():
            _merge(own[name], key, item)
    elif known != value:
        own[name] += value


def _read_ending(body: dict[str, Any], choice: dict[str, Any], draft: Draft) -> None:
    if body.get("error") or choice.get("error"):
        raise refusal(None, body if body.get("error") else choice)
    draft.finish = choice.get("finish_reason") or draft.finish
    draft.model = str(body.get("model") or draft.model)
    # The last report stands: vLLM can send running totals. Moonshot puts it in the choice.
    if usage := body.get("usage") or choice.get("usage"):
        draft.usage = _usage(usage) or draft.usage


def _usage(usage: dict[str, Any]) -> Usage | None:
    cached = (
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cached_tokens")
        or usage.get("cache_read_input_tokens")
    )
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return usage_of(usage.get("prompt_tokens"), usage.get("completion_tokens"), cached, reasoning)
