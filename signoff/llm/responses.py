"""OpenAI's Responses protocol, which its newest models need for tools. Nothing is stored at OpenAI."""

from typing import Any

from langchain_core.messages import BaseMessage

from signoff.llm import completions
from signoff.llm.draft import Draft, usage_of
from signoff.llm.failures import refusal
from signoff.llm.providers import Provider

PATH = "/responses"
MESSAGES = "input"
STREAMING = {"stream": True}


def fields(options: dict[str, Any], provider: Provider) -> dict[str, Any]:
    """The request without its messages, from options in the chat completions form."""
    request = {"store": False, "include": ["reasoning.encrypted_content"], **options}
    if tools := request.get("tools"):
        # Strict is the default here, and would make every optional argument a required one.
        request["tools"] = [{"strict": False} | _flat(tool) if "function" in tool else tool for tool in tools]
    if isinstance(request.get("tool_choice"), dict):
        request["tool_choice"] = _flat(request["tool_choice"])
    if form := request.pop("response_format", None):
        request["text"] = {**request.get("text", {}), "format": _flat(form)}
    if effort := request.pop("reasoning_effort", None):
        request["reasoning"] = {**request.get("reasoning", {}), "effort": effort}
    return request


def _flat(tagged: dict[str, Any]) -> dict[str, Any]:
    return {"type": tagged["type"], **tagged.get(tagged["type"], tagged)}


def items(message: BaseMessage, provider: Provider) -> list[dict[str, Any]]:
    """A message as input items."""
    found: list[dict[str, Any]] = []
    for item in completions.items(message, provider):
        content = item["content"]
        if isinstance(content, list):
            content = [_part(part) for part in content]
        if item["role"] == "tool":
            found.append({"type": "function_call_output", "call_id": item["tool_call_id"], "output": content})
            continue
        found += message.additional_kwargs.get("reasoning_items", ())
        if content is not None:
            phase = message.additional_kwargs.get("phase")
            found.append({"role": item["role"], "content": content} | ({"phase": phase} if phase else {}))
        for call in item.get("tool_calls", ()):
            found.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return found


def _part(part: dict[str, Any]) -> dict[str, Any]:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": file}:
            return {"type": "input_file", **file}
    return part


def read_whole(body: dict[str, Any], draft: Draft) -> None:
    """Take in a finished response. Text that was streamed before is not taken twice."""
    if body.get("error") or "output" not in body:
        raise refusal(None, body)
    text, reasoning = [], []
    for item in body["output"]:
        if item["type"] == "function_call":
            draft.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
        elif item["type"] == "message":
            text += [part.get("text") or part.get("refusal") or "" for part in item["content"]]
            if item.get("phase"):
                draft.extra["phase"] = item["phase"]
        elif item["type"] == "reasoning":
            reasoning += [part["text"] for part in item.get("summary") or ()]
            if item.get("encrypted_content"):
                kept = {name: item.get(name) or [] for name in ("type", "id", "summary", "encrypted_content")}
                draft.extra.setdefault("reasoning_items", []).append(kept)
    draft.text, draft.reasoning = draft.text or text, draft.reasoning or reasoning
    if body.get("status", "completed") == "completed":
        draft.finish = "stop"
    else:
        reason = (body.get("incomplete_details") or {}).get("reason")
        draft.finish = reason if reason in ("max_output_tokens", "content_filter") else "error"
    draft.model = str(body.get("model") or "")
    if usage := body.get("usage"):
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        thought = (usage.get("output_tokens_details") or {}).get("reasoning_tokens")
        draft.usage = usage_of(usage.get("input_tokens"), usage.get("output_tokens"), cached, thought)


def read_event(event: dict[str, Any], draft: Draft) -> None:
    """Take in one event of a stream. The last one holds the whole response."""
    match event.get("type"):
        case "response.output_text.delta" | "response.refusal.delta":
            draft.text.append(event["delta"])
        case "response.reasoning_summary_text.delta":
            draft.reasoning.append(event["delta"])
        case "response.function_call_arguments.delta":
            draft.fragments += 1
        case "response.completed" | "response.incomplete" | "response.failed":
            read_whole(event["response"], draft)
        case "error" | None:
            raise refusal(None, event)
