"""OpenAI's Responses protocol, which its newest models need for tools. Nothing is stored at OpenAI."""

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from signoff.llm import completions
from signoff.llm.draft import Draft
from signoff.llm.failures import read_error
from signoff.llm.providers import NO_ENCRYPTED_REASONING, Provider
from signoff.llm.replay import in_order

PATH = "/responses"
MESSAGES = "input"
STREAMING = {"stream": True}


def fields(options: dict[str, Any], provider: Provider) -> dict[str, Any]:
    """The request without its messages, from options in the chat completions form."""
    request: dict[str, Any] = {"store": False, **options}
    if not NO_ENCRYPTED_REASONING.match(request["model"]):
        request.setdefault("include", ["reasoning.encrypted_content"])
    for name in ("max_tokens", "max_completion_tokens"):
        if name in request:
            request["max_output_tokens"] = request.pop(name)
    if verbosity := request.pop("verbosity", None):
        request["text"] = {**request.get("text", {}), "verbosity": verbosity}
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
        elif isinstance(message, AIMessage):
            found += _reply_items(message, item.get("tool_calls", []))
        else:
            found.append({"role": item["role"], "content": content})
    return found


def _reply_items(message: AIMessage, calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A reply's items in their first order: each reasoning item must be followed by what followed it then."""
    extra, found = message.additional_kwargs, []
    waiting = (
        {"type": "function_call", "call_id": call["id"]} | {key: call["function"][key] for key in ("name", "arguments")}
        for call in calls
    )
    for block in in_order(message, extra.get("reasoning_items", ())):
        if block["type"] == "text":
            phase = block.get("phase") or extra.get("phase")
            found.append({"role": "assistant", "content": block["text"]} | ({"phase": phase} if phase else {}))
        else:
            found.append(next(waiting) if block["type"] == "function_call" else block)
    return [*found, *waiting]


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
        raise read_error(None, body)
    text, reasoning, refusal = [], [], []
    blocks: list[dict[str, Any]] = []
    for item in body["output"]:
        if item["type"] == "function_call":
            draft.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            blocks.append({"type": "function_call"})
        elif item["type"] == "message":
            refusal += [part.get("refusal") or "" for part in item["content"] if part.get("type") == "refusal"]
            if said := "".join(part.get("text") or "" for part in item["content"]):
                text.append(said)
                blocks.append({"type": "text", "text": said} | ({"phase": item["phase"]} if item.get("phase") else {}))
        elif item["type"] == "reasoning":
            reasoning += [part["text"] for part in item.get("summary") or ()]
            if item.get("encrypted_content"):
                kept = {name: item[name] for name in ("type", "id", "content", "encrypted_content") if item.get(name)}
                blocks.append(kept | {"summary": item.get("summary") or []})
    if any(block["type"] == "reasoning" or "phase" in block for block in blocks):
        draft.extra["reasoning_items"] = blocks
    draft.text, draft.reasoning, draft.refusal = draft.text or text, draft.reasoning or reasoning, refusal
    draft.finish = (body.get("incomplete_details") or {}).get("reason") or body.get("status") or "completed"
    draft.model = str(body.get("model") or "")
    if usage := body.get("usage"):
        details = usage.get("input_tokens_details") or {}
        draft.set_usage(
            usage.get("input_tokens"),
            usage.get("output_tokens"),
            cached=details.get("cached_tokens"),
            reasoning=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
            total=usage.get("total_tokens"),
            cache_writes=details.get("cache_write_tokens"),
        )


def read_event(event: dict[str, Any], draft: Draft) -> None:
    """Take in one event of a stream. The last one holds the whole response."""
    match event.get("type"):
        case "response.output_text.delta":
            draft.text.append(event["delta"])
        case "response.reasoning_summary_text.delta":
            draft.reasoning.append(event["delta"])
        case "response.function_call_arguments.delta" | "response.refusal.delta":
            draft.fragments += 1
        case "response.completed" | "response.incomplete" | "response.failed":
            read_whole(event["response"], draft)
        case "error" | None:
            raise read_error(None, event)
