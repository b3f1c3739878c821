"""Where the CPU of three tool rounds goes, from each thread's own clock. It runs alone, so with warm caches."""

import tempfile
import threading
import time
from collections import Counter

from benchmarks.endpoint import expected, serving
from benchmarks.peers.signoff import Contender
from benchmarks.timing import print_table
from signoff.graphs.graph import AgentGraph
from signoff.graphs.loop import _Loop
from signoff.graphs.node import Node

RUNS = 300
spent: Counter[str] = Counter()


def _meter(owner: type, method: str, name: str) -> None:
    original = getattr(owner, method)

    def metered(*args, **kwargs):
        began = time.thread_time()
        try:
            found = original(*args, **kwargs)
            return list(found) if method == "walk" else found
        finally:
            spent[name] += time.thread_time() - began

    setattr(owner, method, metered)


def _clock(thread_name: str) -> float:
    threads = (thread for thread in threading.enumerate() if thread.name == thread_name)
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in threads)


def main() -> None:
    _meter(AgentGraph, "walk", "graph")
    _meter(Node, "invoke", "nodes")
    _meter(_Loop, "save", "checkpoint")
    with serving() as url, tempfile.TemporaryDirectory() as folder:
        contender = Contender(url, f"{folder}/crm.sqlite")
        contender.run("rounds=3", "warm-up")
        spent.clear()
        clocks = {"all": time.process_time, "http": lambda: _clock("signoff-http")}
        before = {name: clock() for name, clock in clocks.items()}
        for number in range(RUNS):
            assert contender.run("rounds=3", str(number)) == expected(results=3)
        spent.update({name: clock() - before[name] for name, clock in clocks.items()})
    parts = {
        "LangGraph's loop, and loading the checkpoint": spent["graph"] - spent["nodes"] - spent["checkpoint"],
        "The nodes: messages, validation, the budget and 8 commits": spent["nodes"],
        "Four HTTP requests, on aiohttp's thread": spent["http"],
        "Writing the checkpoint": spent["checkpoint"],
    }
    parts["The rest: beginning the run, its result, the tools and their threads"] = spent["all"] - sum(parts.values())
    rows = [(name, part * 1e3 / RUNS, f"{part / spent['all']:.0%}") for name, part in parts.items()]
    print_table(["Part", "CPU ms", "Share"], [*rows, ("All", spent["all"] * 1e3 / RUNS, "")])


if __name__ == "__main__":
    main()
