"""Each Python interface on each workload of `shapes` and with 500 conversations at once, beside LangChain."""

import asyncio
import itertools
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks import shapes
from benchmarks.crowd import CROWD
from benchmarks.endpoint import expected, serving
from benchmarks.peers import KEY, MODEL, PROMPT, look_up
from benchmarks.timing import print_table, take_turns
from signoff import AgentPipeline, AgentPipelineInput, AgentPresetManager

Ask = Callable[[str, str], str]


def _config(thread: str) -> dict:
    return {"configurable": {"thread_id": thread}}


def _last(state: dict) -> str:
    return state["messages"][-1].content


def interfaces(pipeline: AgentPipeline, apid: str, loop: asyncio.Runner) -> dict[str, Ask]:
    agent = pipeline.agent(apid)
    graph = agent.graph

    async def astream(text: str, thread: str) -> str:
        return "".join([event.text async for event in agent.astream(text, thread) if event.type == "text"])

    return {
        "run": lambda text, thread: agent.run(text, thread).output_text,
        "pipeline.run": lambda text, thread: pipeline.run(AgentPipelineInput(text, apid, None, thread)).output_text,
        "stream": lambda text, thread: "".join(e.text for e in agent.stream(text, thread) if e.type == "text"),
        "arun": lambda text, thread: loop.run(agent.arun(text, thread)).output_text,
        "astream": lambda text, thread: loop.run(astream(text, thread)),
        "graph.invoke": lambda text, thread: _last(graph.invoke({"messages": text}, _config(thread))),
        "graph.ainvoke": lambda text, thread: _last(loop.run(graph.ainvoke({"messages": text}, _config(thread)))),
    }


def checked(name: str, shape: shapes.Shape, ask: Ask) -> Callable[[], None]:
    """A case that asks on a new thread, or on the long one that is named after the interface, and checks the answer."""
    count = itertools.count(1)

    def case() -> None:
        number = next(count)
        turns = shapes.PAST_TURNS + number
        answer = ask(shape.text, name if shape.long else f"{name} {shape.text} {len(shape.tools)} {number}")
        assert answer == (expected(turns=turns, results=turns) if shape.long else shape.answer), (name, answer)

    return case


def _shapes(url: str, folder: str, loop: asyncio.Runner) -> None:
    pipeline = AgentPipeline(f"{folder}/signoff.sqlite")
    saver = SqliteSaver(sqlite3.connect(f"{folder}/langchain.sqlite", check_same_thread=False))
    rows = []
    for title, shape in shapes.SHAPES.items():
        apid = AgentPresetManager(pipeline.database).upsert_agent_preset(shapes.preset(title)).apid
        asks = interfaces(pipeline, apid, loop)
        peer = create_agent(_peer_model(url), shape.tools, system_prompt=PROMPT, checkpointer=saver)
        if shape.long:
            peer.update_state(_config("LangChain"), {"messages": shapes.past()}, as_node="model")
            for name in asks:
                pipeline.memory(name).update(*shapes.past())
        asks["LangChain"] = lambda text, thread, peer=peer: _last(peer.invoke({"messages": text}, _config(thread)))
        timings = take_turns({name: checked(name, shape, ask) for name, ask in asks.items()}, repeats=9, warmup=2)
        ratios = [timings[name].cpu / timings["LangChain"].cpu for name in ("graph.invoke", "graph.ainvoke")]
        rows.append([title, *(timing.cpu for timing in timings.values()), *ratios])
    print_table(["CPU ms", *timings, "invoke's ratio (target 0.6)", "ainvoke's"], rows)


def _peer_model(url: str) -> ChatOpenAI:
    return ChatOpenAI(model=MODEL, base_url=url, api_key=KEY)


def _crowd(url: str, folder: str, loop: asyncio.Runner) -> None:
    agent = AgentPipeline(f"{folder}/crowd.sqlite").agent(shapes.preset("3 rounds"))
    opened = AsyncSqliteSaver.from_conn_string(f"{folder}/peer-crowd.sqlite")
    peer = create_agent(_peer_model(url), [look_up], system_prompt=PROMPT, checkpointer=loop.run(opened.__aenter__()))
    count = itertools.count()

    async def ours() -> str:
        return (await agent.arun("rounds=1")).output_text

    async def theirs() -> str:
        return _last(await peer.ainvoke({"messages": "rounds=1"}, _config(str(next(count)))))

    async def together(one: Callable) -> None:
        assert set(await asyncio.gather(*(one() for _ in range(CROWD)))) == {expected(results=1)}

    cases = {"arun": ours, "LangChain": theirs}
    timings = take_turns(
        {name: partial(lambda one: loop.run(together(one)), one) for name, one in cases.items()}, repeats=3
    )
    loop.run(opened.__aexit__(None, None, None))
    rows = [[name, timing.cpu / CROWD, timing.wall / 1e3] for name, timing in timings.items()]
    print_table([f"{CROWD} at once, two replies of a second each", "CPU ms a conversation", "Wall s"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        for part, delay in ((_shapes, 0), (_crowd, 1)):
            with serving(delay) as url:
                shapes.register(url)
                part(url, folder, loop)
    subprocess.run([sys.executable, "-m", "benchmarks.crowd"], check=True)


if __name__ == "__main__":
    main()
