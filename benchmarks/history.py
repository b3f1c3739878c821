"""With a bounded window, a turn's cost does not grow with the thread, and the file grows in step with it."""

import itertools
import tempfile

from benchmarks.endpoint import expected, serving
from benchmarks.peers.signoff import Contender
from benchmarks.timing import print_table, take_turns

WINDOW, REPEATS = 20, 40


def main() -> None:
    with serving() as url, tempfile.TemporaryDirectory() as folder:
        threads = {turns: Contender(url, f"{folder}/{turns}.sqlite", max_turns=WINDOW) for turns in (200, 2_000)}

        def turn(contender: Contender, number: int) -> None:
            seen = min(number, WINDOW)
            assert contender.run("rounds=1", "t") == expected(turns=seen, results=seen)

        for turns, contender in threads.items():
            for number in range(1, turns - REPEATS):
                turn(contender, number)
        later = itertools.count(WINDOW)
        cases = {turns: lambda c=contender: turn(c, next(later)) for turns, contender in threads.items()}
        rows = []
        timings = take_turns(cases, repeats=REPEATS)
        for turns, timing in timings.items():
            with threads[turns].pipeline.database.read() as sql:
                [(size,)] = sql.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            rows.append([f"{turns:,}", timing.cpu, timing.cpu / timings[200].cpu, size / 1e6, size / 1e3 / turns])
        print_table([f"Turn, with max_turns={WINDOW}", "CPU ms", "Ratio (target 1.2)", "File MB", "kB a turn"], rows)


if __name__ == "__main__":
    main()
