"""A model endpoint in another process that keeps no state and answers at once.

The user's message holds its orders: `rounds=3` asks for three rounds of tool calls, `calls=50` for fifty calls in each,
`tool=NAME` names the tool, and `chunks=1000` sets the answer's length. The answer reports what the endpoint was sent,
so that every contender can be checked.
"""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson


def expected(*, turns: int = 1, results: int = 0, chunks: int = 1) -> str:
    """The answer to a request that holds so many user messages and good tool results."""
    return f"{turns} turns, {results} results." + " word" * (chunks - 1)


@contextmanager
def serving(delay: float = 0) -> Iterator[str]:
    """The base URL of a running endpoint."""
    command = [sys.executable, "-m", "benchmarks.endpoint", str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def _reply(messages: list[dict[str, Any]]) -> tuple[list[str], list[dict[str, Any]]]:
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    orders = dict(re.findall(r"(\w+)=(\w+)", str(messages[users[-1]]["content"])[:200]))
    done = sum(message["role"] == "assistant" for message in messages[users[-1] :])
    if done < int(orders.get("rounds", 0)):
        function = {"name": orders.get("tool", "look_up"), "arguments": '{"order_id": 7}'}
        calls = range(int(orders.get("calls", 1)))
        return [], [{"id": f"call_{os.urandom(12).hex()}", "type": "function", "function": function} for _ in calls]
    results = sum(message["role"] == "tool" and "Order 7" in str(message["content"])[:200] for message in messages)
    return [expected(turns=len(users), results=results), *[" word"] * (int(orders.get("chunks", 1)) - 1)], []


async def _answer(body: bytes, writer: asyncio.StreamWriter) -> None:
    request = orjson.loads(body)
    pieces, calls = _reply(request["messages"])
    head = {"id": f"chatcmpl-{os.urandom(12).hex()}", "created": 1_800_000_000, "model": request["model"]}
    sent, said = len(body) // 4, len(pieces) + 10 * len(calls)
    usage = {"prompt_tokens": sent, "completion_tokens": said, "total_tokens": sent + said}
    finish = "tool_calls" if calls else "stop"
    if not request.get("stream"):
        message = {"role": "assistant", "content": "".join(pieces) or None} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        data = orjson.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
        writer.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
        )
        return
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces)]
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
    for data in (*(orjson.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks), b"[DONE]"):
        writer.write(b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data))  # one write a chunk, as providers send them
    writer.write(b"0\r\n\r\n")


async def _serve(delay: float) -> None:
    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while headers := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", headers)[1]))
                await asyncio.sleep(delay)
                await _answer(body, writer)
                await writer.drain()
        writer.close()

    server = await asyncio.start_server(talk, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(float(sys.argv[1])))
