"""The threads and memory of 500 conversations at once. `wide` runs this in a process of its own."""

import asyncio
import re
import tempfile
import threading
from pathlib import Path

from benchmarks.endpoint import expected, serving
from benchmarks.peers.signoff import Contender
from benchmarks.timing import print_table

CROWD, REPEATS = 500, 2


async def _together(contender: Contender) -> None:
    results = await asyncio.gather(*(contender.agent.arun("rounds=1") for _ in range(CROWD)))
    assert {result.output_text for result in results} == {expected(results=1)}


def main() -> None:
    with serving(1) as url, tempfile.TemporaryDirectory() as folder:
        contender, threads = Contender(url, f"{folder}/crowd.sqlite"), 0
        for _ in range(REPEATS):
            asyncio.run(_together(contender))
            threads = max(threads, threading.active_count())  # an idle thread lives for half a minute
    # `getrusage` would count the memory of the process that started this one.
    [peak] = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    header = [f"{CROWD} at once", "Most threads (target 64)", "Peak MB (target 300)"]
    print_table(header, [["arun", threads, int(peak) // 1024]])


if __name__ == "__main__":
    main()
