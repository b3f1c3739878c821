"""signoff beside four peers. Each has a process of its own, and they take turns against one endpoint.

`python -m benchmarks.compare [CHART.svg]`
"""

import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.endpoint import expected, serving
from benchmarks.field import Process, ask, race
from benchmarks.timing import Timing, print_table, spread

CONTENDERS = {
    "signoff": ("signoff", "signoff"),
    "LangChain": ("langchain", "langchain"),
    "Pydantic AI": ("pydantic_ai", "pydantic-ai-slim"),
    "OpenAI Agents": ("openai_agents", "openai-agents"),
    "Agno": ("agno", "agno"),
}
"""Each one's module in `benchmarks.peers`, and its distribution."""
REPEATS, WARMUP = 60, 5


def main() -> None:
    def turn(number: int) -> tuple[str, str, str, str]:
        return "run", f"What about order {number}? rounds=1", "long", expected(turns=number, results=number)

    def fresh(method: str, text: str, right: str) -> list[tuple[str, str, str, str]]:
        return [(method, text, f"{method}-{index}", right) for index in range(WARMUP + REPEATS)]

    with serving() as url, tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{module}.sqlite") for name, (module, _) in CONTENDERS.items()}
        field = {
            name: Process(f"benchmarks.peers.{module}:Contender", url, paths[name])
            for name, (module, _) in CONTENDERS.items()
        }
        long = race(field, [turn(number) for number in range(1, 101)], skip=89)
        size = "SELECT page_count * page_size / 1e6 FROM pragma_page_count, pragma_page_size"
        sizes = [ask(path, size) for path in paths.values()]
        for name, more in race(field, [turn(number) for number in range(101, 111)], skip=0).items():
            long[name] = Timing(long[name].cpu_samples + more.cpu_samples, long[name].wall_samples + more.wall_samples)
        rows = {
            "Three tool rounds and an answer": race(
                field, fresh("run", "Check it. rounds=3", expected(results=3)), WARMUP
            ),
            "The same, async": race(field, fresh("arun", "Check it. rounds=3", expected(results=3)), WARMUP),
            "Turn 100, whole history sent": long,
            "A reply of 1,000 chunks": race(
                field, fresh("stream", "Tell me. chunks=1000", expected(chunks=1000)), WARMUP
            ),
        }
        peaks = [process.peak_mb for process in field.values()]
        for process in field.values():
            process.close()

    print(", ".join(f"{name} {version(package)}" for name, (_, package) in CONTENDERS.items()), end="\n\n")
    for clock in ("cpu", "wall"):
        table = []
        for title, timings in rows.items():
            cells = [spread(getattr(timing, f"{clock}_samples")) for timing in timings.values()]
            ours, *theirs = (getattr(timing, clock) for timing in timings.values())
            table.append([title, *cells, ours / min(theirs)])
        print_table(
            [f"{'CPU' if clock == 'cpu' else 'Wall'} ms, median (quartiles)", *CONTENDERS, "Ratio to the best peer"],
            table,
        )
    print_table(["MB", *CONTENDERS], [["Peak memory", *peaks], ["File after 100 turns", *sizes]])
    if sys.argv[1:]:
        from benchmarks.chart import draw

        draw({title: {name: timing.cpu for name, timing in row.items()} for title, row in rows.items()}, sys.argv[1])


if __name__ == "__main__":
    main()
