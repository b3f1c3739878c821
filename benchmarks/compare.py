"""signoff beside four peers. Each has a process of its own, and they take turns against one endpoint.

`python -m benchmarks.compare [CHART.svg]`
"""

import multiprocessing
import resource
import sqlite3
import statistics
import sys
import tempfile
from contextlib import closing
from importlib import import_module
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.endpoint import expected, serving
from benchmarks.timing import Timing, measure, print_table

CONTENDERS = {
    "signoff": ("signoff", "signoff"),
    "LangChain": ("langchain", "langchain"),
    "Pydantic AI": ("pydantic_ai", "pydantic-ai-slim"),
    "OpenAI Agents": ("openai_agents", "openai-agents"),
    "Agno": ("agno", "agno"),
}
"""Each one's module in `benchmarks.peers`, and its distribution."""
REPEATS, WARMUP = 60, 5


def _work(module: str, url: str, path: str, pipe: Connection) -> None:
    contender = import_module(f"benchmarks.peers.{module}").Contender(url, path)
    while order := pipe.recv():
        method, *args = order
        answers: list[str] = []
        cpu, wall = measure(lambda: answers.append(getattr(contender, method)(*args)))  # noqa: B023
        pipe.send((answers[0], cpu, wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


class Field:
    """The contenders' processes."""

    def __init__(self, url: str, folder: Path) -> None:
        self.paths = {name: folder / f"{module}.sqlite" for name, (module, _) in CONTENDERS.items()}
        self.peak_mb = dict.fromkeys(CONTENDERS, 0.0)
        self._pipes = {}
        for name, (module, _) in CONTENDERS.items():
            with closing(sqlite3.connect(self.paths[name])) as database:
                database.executescript(
                    "CREATE TABLE orders (id INTEGER PRIMARY KEY, refunds); INSERT INTO orders VALUES (7, 0)"
                )
            self._pipes[name], theirs = multiprocessing.Pipe()
            arguments = (module, url, str(self.paths[name]), theirs)
            multiprocessing.get_context("spawn").Process(target=_work, args=arguments, daemon=True).start()
            theirs.close()

    def race(self, orders: list[tuple[str, str, str, str]], skip: int, names=CONTENDERS) -> dict[str, Timing]:
        """Give each order (method, text, thread, right answer) to each in turn, and keep the times after `skip`."""
        timings = {name: Timing([], []) for name in names}
        for index, (*order, right) in enumerate(orders):
            for name in names:
                self._pipes[name].send(order)
                answer, cpu, wall, self.peak_mb[name] = self._pipes[name].recv()
                assert answer == right, f"{name} answered {answer!r:.100} and not {right!r:.100}"
                if index >= skip:
                    timings[name].cpu_samples.append(cpu)
                    timings[name].wall_samples.append(wall)
        return timings

    def dismiss(self) -> None:
        for pipe in self._pipes.values():
            pipe.send(None)

    def ask(self, name: str, query: str) -> float:
        with closing(sqlite3.connect(self.paths[name])) as database:
            return database.execute(query).fetchone()[0]


def _spread(samples: list[float]) -> str:
    low, middle, high = statistics.quantiles(samples, n=4)
    return f"{middle:.1f} ({low:.1f} to {high:.1f})"


def main() -> None:
    def turn(number: int) -> tuple[str, str, str, str]:
        return "run", f"What about order {number}? rounds=1", "long", expected(turns=number, results=number)

    def fresh(method: str, text: str, right: str) -> list[tuple[str, str, str, str]]:
        return [(method, text, f"{method}-{index}", right) for index in range(WARMUP + REPEATS)]

    with serving() as url, tempfile.TemporaryDirectory() as folder:
        field = Field(url, Path(folder))
        long = field.race([turn(number) for number in range(1, 101)], skip=89)
        size = "SELECT page_count * page_size / 1e6 FROM pragma_page_count, pragma_page_size"
        sizes = [field.ask(name, size) for name in CONTENDERS]
        for name, more in field.race([turn(number) for number in range(101, 111)], skip=0).items():
            long[name] = Timing(long[name].cpu_samples + more.cpu_samples, long[name].wall_samples + more.wall_samples)
        rows = {
            "Three tool rounds and an answer": field.race(
                fresh("run", "Check it. rounds=3", expected(results=3)), WARMUP
            ),
            "Turn 100, whole history sent": long,
            "A reply of 1,000 chunks": field.race(
                fresh("stream", "Tell me. chunks=1000", expected(chunks=1000)), WARMUP
            ),
        }
        peaks = list(field.peak_mb.values())
        pair = ("signoff", "LangChain")
        gated = field.race(fresh("approve", "Refund it. rounds=1 tool=refund", expected(results=1)), WARMUP, pair)
        assert all(field.ask(name, "SELECT refunds FROM orders") == WARMUP + REPEATS for name in pair)
        field.dismiss()

    print(", ".join(f"{name} {version(package)}" for name, (_, package) in CONTENDERS.items()), end="\n\n")
    for clock in ("cpu", "wall"):
        table = []
        for title, timings in (rows | {"Pause, approve and resume": gated}).items():
            cells = [
                _spread(getattr(timings[name], f"{clock}_samples")) if name in timings else "" for name in CONTENDERS
            ]
            ours, *theirs = (getattr(timing, clock) for timing in timings.values())
            table.append([title, *cells, ours / min(theirs)])
        print_table(
            [f"{'CPU' if clock == 'cpu' else 'Wall'} ms, median (quartiles)", *CONTENDERS, "Ratio to the best peer"],
            table,
        )
    print_table(["MB", *CONTENDERS], [["Peak memory", *map(round, peaks)], ["File after 100 turns", *sizes]])
    if sys.argv[1:]:
        from benchmarks.chart import draw

        draw({title: {name: timing.cpu for name, timing in row.items()} for title, row in rows.items()}, sys.argv[1])


if __name__ == "__main__":
    main()
