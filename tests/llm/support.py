"""Short ways to call a model and to write chunks by hand."""

import asyncio

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from signoff.llm.model import Model

PAY = {
    "type": "function",
    "function": {"name": "pay", "parameters": {"type": "object", "properties": {"amount": {"type": "integer"}}}},
}
DONE = b"data: [DONE]\n\n"
WAYS = ["call", "stream", "acall", "astream"]


def model_of(config=None, client=None, *, prompt="Be brief.", tools=(PAY,), output=None):
    return Model(config, client, system_prompt=prompt, tools=list(tools), output=output)


def ask(model, messages="Hi", way="call", seen=None, **options):
    """Call a model in one of `WAYS`. Deltas go into `seen`."""
    messages = [HumanMessage(messages)] if isinstance(messages, str) else messages
    seen = [] if seen is None else seen
    if "stream" in way:
        options.setdefault("on_delta", lambda *delta: seen.append(delta))
    if way.startswith("a"):
        return asyncio.run(model.acall(messages, message_id="m1", **options))
    return model.call(messages, message_id="m1", **options)


def said(seen, kind="text"):
    return "".join(text for each, text in seen if each == kind)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments, name=None, id=None, index=0):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def answered(reply):
    """The conversation after a reply's calls have run, built as the graph builds it."""
    calls = [{"id": f"c{n}", "name": call.name, "args": {"amount": n}} for n, call in enumerate(reply.calls)]
    extra = reply.extra | {"call_extras": [call.extra for call in reply.calls]}
    message = AIMessage(reply.text, tool_calls=calls, additional_kwargs=extra)
    return [HumanMessage("Hi"), message, *(ToolMessage("paid", tool_call_id=call["id"]) for call in calls)]
