"""The workloads of `shapes` through the interfaces that are processes of their own. The CPU is that process's.

`python -m benchmarks.served parallel` prints only the last table, of 50 parallel calls over MCP.
"""

import asyncio
import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import httpx
import orjson
import psutil
from langgraph_sdk import get_sync_client
from mcp import Client

from benchmarks import shapes
from benchmarks.endpoint import serving
from benchmarks.timing import print_table
from benchmarks.wide import checked
from signoff import AgentPipeline, AgentPresetManager
from signoff.server.tokens import create_token
from tests.postgres import Server

TURNS = 10
BARE_SERVER = """
import sys
from fastmcp import FastMCP
from signoff.mcp import serve

async def look_up(order_id: int) -> str:
    return "Order 7"

serve(FastMCP("bare", tools=[look_up], dereference_schemas=False), port=int(sys.argv[-1]))
"""
"""What the protocol costs by itself: the same server, with a tool that does nothing."""
Ask = Callable[[str, str, str], str]
"""From an apid, a message and a thread's name to the answer."""


def _command(pipeline: AgentPipeline, *words: str) -> list[str]:
    return [sys.executable, "-m", "signoff", "--db", pipeline.database.location, "--app", "benchmarks.shapes", *words]


def _thread(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


@contextmanager
def _running(command: list[str], *, listens: bool = True) -> Iterator[tuple[Callable[[], float], str]]:
    """A process's CPU clock, and its URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([*command, *["--port", str(port)] * listens], **quiet) as process:
        try:
            while listens and not any(link.laddr.port == port for link in process.net_connections()):
                assert process.poll() is None, f"{command} stopped"
                time.sleep(0.1)
            yield lambda: sum(process.cpu_times()[:2]), f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _cpu_ms(clock: Callable[[], float], case: Callable[[], object], turns: int = TURNS) -> float:
    case()
    before = clock()
    for _ in range(turns):
        case()
    return (clock() - before) * 1e3 / turns


def _column(
    pipeline: AgentPipeline, name: str, clock: Callable[[], float], ask: Ask, turns: int = TURNS
) -> list[float]:
    column = []
    for title, shape in shapes.SHAPES.items():
        on_thread = partial(lambda apid, text, thread: ask(apid, text, _thread(thread)), shapes.preset(title).apid)
        if shape.long:
            on_thread(shape.text, name)  # the first of the earlier turns, since a thread belongs to whoever began it
            pipeline.memory(_thread(name)).update(*shapes.past()[4:])
        column.append(_cpu_ms(clock, checked(name, shape, on_thread), turns))
    return column


def http(pipeline: AgentPipeline) -> list[float]:
    headers = {"authorization": f"Bearer {create_token(pipeline.database, 'benchmark', [])}"}
    with _running(_command(pipeline, "serve")) as (clock, url), httpx.Client(base_url=url, headers=headers) as client:

        def ask(apid: str, text: str, thread: str) -> str:
            events = client.post(f"/api/threads/{thread}/runs", json={"apid": apid, "text": text}, timeout=60).text
            return orjson.loads(events.rpartition("data: ")[2])["result"]["output_text"]

        return _column(pipeline, "HTTP", clock, ask)


def studio(pipeline: AgentPipeline) -> list[float]:
    with _running(_command(pipeline, "studio", "--no-browser")) as (clock, url), get_sync_client(url=url) as client:

        def ask(apid: str, text: str, thread: str) -> str:
            client.threads.create(thread_id=thread, graph_id=apid, if_exists="do_nothing")
            return client.runs.wait(thread, apid, input={"messages": text})["messages"][-1]["content"]

        return _column(pipeline, "Studio", clock, ask, turns=3)


def command_line(pipeline: AgentPipeline) -> list[float]:
    def ask(apid: str, text: str, thread: str) -> str:
        printed = subprocess.check_output(_command(pipeline, "--json", "run", apid, text, "--thread", thread))
        return orjson.loads(printed)["output_text"]

    return _column(pipeline, "CLI", lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), ask, turns=2)


def worker(pipeline: AgentPipeline) -> list[float]:
    def ask(apid: str, text: str, thread: str) -> str:
        run_id = pipeline.submit(apid, text, thread_id=thread).run_id
        while (result := pipeline.result(run_id)).ended_at is None:
            time.sleep(0.05)
        return result.output_text

    with _running(_command(pipeline, "worker"), listens=False) as (clock, _):
        return _column(pipeline, "Worker", clock, ask)


async def _call_over_mcp(url: str, name: str, rounds: int, at_once: int) -> None:
    async with Client(f"{url}/mcp") as client:
        await client.list_tools()
        for _ in range(rounds):
            for result in await asyncio.gather(*(client.call_tool(name, {"order_id": 7}) for _ in range(at_once))):
                assert "Order 7" in result.content[0].text


def mcp(pipeline: AgentPipeline) -> list[float | str]:
    """The same calls, made by the client. MCP has no conversation."""
    column: list[float | str] = []
    for title, shape in shapes.SHAPES.items():
        orders = {name: value for name, _, value in (word.partition("=") for word in shape.text.split())}
        work = partial(_call_over_mcp, name=orders.get("tool", "look_up"), rounds=int(orders["rounds"]))
        if shape.long:
            column.append("")
            continue
        with _running(_command(pipeline, "mcp", shapes.preset(title).apid)) as (clock, url):
            case = partial(work, url, at_once=int(orders.get("calls", 1)))
            column.append(_cpu_ms(clock, lambda case=case: asyncio.run(case())))
    return column


def print_parallel_calls(pipeline: AgentPipeline, turns: int = 30) -> None:
    """`agent.run` and the two servers take turns."""
    shape, apid = shapes.SHAPES["50 parallel calls"], shapes.preset("50 parallel calls").apid
    agent = pipeline.agent(apid)

    def over_mcp(url: str) -> None:
        asyncio.run(_call_over_mcp(url, "look_up", rounds=1, at_once=50))

    with (
        _running(_command(pipeline, "mcp", apid)) as (our_clock, our_url),
        _running([sys.executable, "-c", BARE_SERVER]) as (bare_clock, bare_url),
    ):
        cases = {
            "`run`": (time.process_time, checked("run", shape, lambda text, name: agent.run(text, name).output_text)),
            "MCP": (our_clock, partial(over_mcp, our_url)),
            "FastMCP alone, with an empty tool": (bare_clock, partial(over_mcp, bare_url)),
        }
        used = dict.fromkeys(cases, 0.0)
        for turn in range(-2, turns):
            for name, (clock, case) in cases.items():
                before = clock()
                case()
                used[name] += (clock() - before) * 1e3 / turns if turn >= 0 else 0
    rows = [[name, ms, ms / used["`run`"], "3.00" if name == "MCP" else ""] for name, ms in used.items()]
    print_table(["50 parallel calls", "CPU ms", "Ratio to `run`", "Target, at most"], rows)


def _pipeline(location: str) -> AgentPipeline:
    pipeline = AgentPipeline(location)
    for title in shapes.SHAPES:
        AgentPresetManager(pipeline.database).add_agent_preset(shapes.preset(title))
    return pipeline


def print_shapes(file: AgentPipeline) -> None:
    with Server() as server:
        columns = {
            "HTTP": http(file),
            "MCP": mcp(file),
            "Worker, on PostgreSQL": worker(_pipeline(server.create_database())),
            "Studio": studio(file),
            "Command line, a whole process": command_line(file),
        }
    print_table(["CPU ms a turn", *columns], zip(shapes.SHAPES, *columns.values(), strict=True))


def main() -> None:
    with serving() as url, tempfile.TemporaryDirectory() as folder:
        os.environ["BENCHMARK_URL"] = url
        shapes.register(url)
        file = _pipeline(f"{folder}/crm.sqlite")
        if sys.argv[1:] != ["parallel"]:
            print_shapes(file)
        print_parallel_calls(file)


if __name__ == "__main__":
    main()
