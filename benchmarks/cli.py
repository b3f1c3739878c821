"""How long commands take, against importing LangChain's agent. Needs the peers: `.venv-bench/bin/python`."""

import compileall
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import signoff
from benchmarks.endpoint import expected, serving
from benchmarks.peers import PROMPT
from benchmarks.timing import print_table, take_turns
from signoff import AgentPipeline, AgentPreset, AgentPresetManager
from signoff.demo import shopkeeper
from signoff.testing import ScriptedModel
from signoff.toolkits.shop import seed_shop

THREADS = 100_000
REPEATS = 5
PEER = "import langchain.agents, langchain_openai"
TABLES = ("signoff_runs", "signoff_journal", "signoff_approvals")
APP = """
import os
from benchmarks.peers import KEY, MODEL, look_up
from signoff import LLMConfig, register_llm, register_tool

register_llm(1, LLMConfig(os.environ["BENCHMARK_URL"], KEY, MODEL))
register_tool("look_up", look_up, effect="read")
"""
FIRST_REQUEST = '''
import os, sqlite3, sys, tempfile
from sqlalchemy import text
from signoff import Gate, ToolContext, tool

@tool(effect="database")
def refund(order_id: int, ctx: ToolContext) -> None:
    """Refund an order."""
    ctx.session.execute(text("UPDATE orders SET refunds = refunds + 1 WHERE id = :id"), {"id": order_id})

path = os.path.join(tempfile.mkdtemp(dir=sys.argv[1]), "shop.sqlite")
shop = sqlite3.connect(path)
shop.executescript("CREATE TABLE orders (id INTEGER PRIMARY KEY, refunds INT); INSERT INTO orders VALUES (7, 0)")
shop.close()
[change] = Gate(path, [refund]).request("refund", {"order_id": 7}, key="ticket").approval.changes
print(change.before["refunds"], change.after["refunds"])
'''
"""On a database that signoff has not seen, so it includes making the gate's tables."""


def build(path: Path, threads: int) -> str:
    """A file whose every thread waits for a refund's approval. One is run, and its journal is copied for the rest."""
    order_id = seed_shop(path).order_id
    pipeline = AgentPipeline(path, llm_client=ScriptedModel(shopkeeper))
    run_id = pipeline.agent("shop").run(f"Refund order {order_id}", "thread").run_id
    pipeline.database.close()
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("CREATE TEMP TABLE copies (n)")
        sql.executemany("INSERT INTO copies VALUES (?)", ((f"-{n:06}",) for n in range(threads - 1)))
        for table in TABLES:
            names = [row[1] for row in sql.execute(f"PRAGMA table_info({table})") if row[1] != "seq"]
            values = [f"{name} || n" if name in ("id", "thread_id", "run_id") else name for name in names]
            source = f"SELECT {', '.join(values)} FROM copies CROSS JOIN {table} WHERE thread_id = 'thread'"
            sql.execute(f"INSERT INTO {table} ({', '.join(names)}) {source}")
        assert sql.execute("SELECT count(*) FROM signoff_approvals WHERE state = 'open'").fetchone() == (threads,)
    return run_id


def main() -> None:
    cpu: dict[str, list[float]] = defaultdict(list)

    def run(name, args, is_right) -> None:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        printed = subprocess.run([sys.executable, *args], capture_output=True, encoding="utf-8", check=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu[name].append((after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e3)
        assert is_right(printed), f"{name} printed {printed[:500]}"

    compileall.compile_dir(Path(signoff.__file__).parent, quiet=1)  # as installing does, and has done for the peer
    with tempfile.TemporaryDirectory() as folder, serving() as url:
        os.environ["BENCHMARK_URL"] = url
        app, agents = Path(folder, "app.py"), Path(folder, "agents.sqlite")
        app.write_text(APP, encoding="utf-8")
        AgentPresetManager(agents).add_agent_preset(
            AgentPreset(apid="desk", prompt=PROMPT, llm_level=1, tools=["look_up"])
        )
        small, large = Path(folder, "small.sqlite"), Path(folder, "large.sqlite")
        runs = {small: build(small, 1), large: build(large, THREADS)}
        on = {path: ["-m", "signoff", "--db", str(path)] for path in runs}
        starting = {
            PEER: (["-c", PEER], lambda out: not out, ""),
            "import signoff": (["-c", "import signoff"], lambda out: not out, "0.20"),
            "signoff --help": (["-m", "signoff", "--help"], lambda out: "approvals" in out, "0.20"),
            "import sqlmodel": (["-c", "import sqlmodel"], lambda out: not out, ""),
            "gate.request": (["-c", FIRST_REQUEST, folder], lambda out: out.split() == ["0", "1"], "0.30"),
            "import langgraph.graph": (["-c", "import langgraph.graph"], lambda out: not out, ""),
            "signoff run": (
                ["-m", "signoff", "--db", str(agents), "--app", str(app), "run", "desk", "Check it. rounds=3"],
                lambda out: out.strip() == expected(results=3),
                "0.50",
            ),
            "approvals list": ([*on[large], "approvals", "list"], lambda out: out.count("refund_order") == 50, "0.50"),
            "--json approvals list --limit 1000": (
                [*on[large], "--json", "approvals", "list", "--limit", "1000"],
                lambda out: len(json.loads(out)) == 1000,
                "",
            ),
        }
        reading = {
            f"{command} {path.stem}": ([*on[path], command, run_id], lambda out: "refund_order" in out, "")
            for command in ("trace", "replay")
            for path, run_id in runs.items()
        }
        cases = {name: partial(run, name, args, is_right) for name, (args, is_right, _) in (starting | reading).items()}
        wall = {name: timing.wall for name, timing in take_turns(cases, repeats=REPEATS).items()}

    used = {name: statistics.median(samples[-REPEATS:]) for name, samples in cpu.items()}
    print(f"Whole processes, with {THREADS:,} paused threads in the file of `approvals list`")
    print("`gate.request` is a first use with a preview, and cannot do without `sqlmodel`, which is `ctx.session`.")
    print("`signoff run` is three tool rounds and an answer, and cannot do without `langgraph.graph`.\n")
    print_table(
        ["Command", "CPU ms", "Wall ms", "CPU ratio", "Wall ratio", "Target, at most"],
        [
            [f"`{name}`", used[name], wall[name], used[name] / used[PEER], wall[name] / wall[PEER], target]
            for name, (_, _, target) in starting.items()
        ],
    )
    print_table(
        ["Command", "CPU ms, 1 thread", f"CPU ms, {THREADS:,} threads", "Ratio", "Target"],
        [
            [f"`{name}`", one := used[f"{name} small"], many := used[f"{name} large"], many / one, "about 1"]
            for name in ("trace", "replay")
        ],
    )


if __name__ == "__main__":
    main()
