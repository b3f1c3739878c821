"""Workers: how they scale, what a run costs the server, how long a job waits, and how soon a lost one is replaced.

It starts a PostgreSQL of its own, with fsync on and pg_stat_statements loaded, and takes about four minutes. Name parts
to run only those: `cost` takes under a minute, and with `--statements` it also lists what the server was sent.
"""

import argparse
import signal
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import psutil

from benchmarks.endpoint import expected, serving
from benchmarks.timing import print_table, take_turns
from signoff import AgentPreset, AgentPresetManager
from tests.postgres import Server
from tests.workers.fleet import Fleet, until

CONCURRENCY = 4
WAVES = 5
BACKLOG = 10_000
IDLE_SECONDS = 15
"""A worker's slowest periodic work comes round once in this time."""
PARTS = ("scaling", "cost", "waiting", "backlog", "take-over")
READ, WRITE = "rounds=1 tool=look_up", "rounds=1 tool=refund"
_COUNTERS = """SELECT sum(calls)::float8, (SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()),
    pg_snapshot_xmax(pg_current_snapshot())::text::bigint, (pg_current_wal_lsn() - '0/0')::float8 / 1024
    FROM pg_stat_statements WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_SENT = "SELECT sum(calls)::float8, query FROM pg_stat_statements GROUP BY query ORDER BY 1 DESC"
_COUNTED = ("statements", "commits, reads included", "transactions that write", "KiB of WAL")


@contextmanager
def working(server: Server, model_url: str, workers: int) -> Iterator[Fleet]:
    with tempfile.TemporaryDirectory() as folder, Fleet(server.create_database(), folder, timeout=None) as fleet:
        fleet.app, fleet.model_url = Path(__file__).with_name("workers_app.py"), model_url
        fleet.sql("CREATE EXTENSION pg_stat_statements")
        preset = AgentPreset(apid="till", prompt="You run the shop.", llm_level=1, tools=["look_up", "refund"])
        AgentPresetManager(fleet.url).upsert_agent_preset(preset)
        fleet.start(workers, "--concurrency", str(CONCURRENCY))
        finish(fleet, WRITE, workers * CONCURRENCY)
        yield fleet


def finish(fleet: Fleet, text: str, count: int) -> list[str]:
    """Submit runs, approve what they ask, and wait for their ends."""
    ids = [fleet.submit(text).run_id for _ in range(count)]
    while fleet.sql("SELECT 1 FROM signoff_runs WHERE status IN ('queued', 'running', 'awaiting_approval') LIMIT 1"):
        for approval in fleet.pipeline.approvals.pending() if text == WRITE else ():
            fleet.pipeline.approvals.approve(approval.id, by="bench")
        time.sleep(0.1)
    return ids


def check(fleet: Fleet) -> None:
    [(count,)] = fleet.sql("SELECT count(*) FROM signoff_runs")
    results = fleet.pipeline.runs(limit=count)
    assert {result.output_text for result in results} == {expected(results=1)}
    assert all(fleet.payments(result) == (result.user_input == WRITE) for result in results)


def scaling(one: Fleet, four: Fleet) -> None:
    sizes = {"1": (one, WAVES * CONCURRENCY), "4": (four, 4 * WAVES * CONCURRENCY)}
    cases = {name: partial(finish, fleet, READ, count) for name, (fleet, count) in sizes.items()}
    rates = {
        name: sizes[name][1] / timing.wall * 1e3 for name, timing in take_turns(cases, repeats=3, warmup=0).items()
    }
    print(f"Runs of two replies that take a second each, {CONCURRENCY} at a time in each worker:\n")
    rows = [(name, rate, rate / rates["1"], "3.5" if name == "4" else "") for name, rate in rates.items()]
    print_table(["workers", "runs a second", "ratio", "target"], rows)


def counters(fleet: Fleet) -> list[float]:
    """The server's counts, then the CPU milliseconds of the server and of the workers."""
    [(backend, *counts)] = fleet.sql(f"SELECT pg_backend_pid(), * FROM ({_COUNTERS}) counts")
    postmaster = psutil.Process(backend).parent()
    cpu = []
    for processes in ([postmaster, *postmaster.children()], [psutil.Process(each.pid) for each in fleet.workers]):
        cpu.append(0.0)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                cpu[-1] += 1e3 * sum(process.cpu_times()[:4])
    return [*counts, *cpu]


def cost(fleet: Fleet, *, listing: bool) -> None:
    count, columns = 4 * WAVES * CONCURRENCY, []
    for text in (READ, WRITE, None):
        fleet.sql("SELECT pg_stat_statements_reset()")
        before, began = counters(fleet), time.monotonic()
        finish(fleet, text, count) if text else time.sleep(IDLE_SECONDS)
        share = count if text else (time.monotonic() - began) * len(fleet.workers)
        time.sleep(1.1 if text else 0)  # a busy connection reports its commits once a second
        columns.append([(after - was) / share for was, after in zip(before, counters(fleet), strict=True)])
        if listing:
            sent = [(calls / share, " ".join(query.split())[:100]) for calls, query in fleet.sql(_SENT)]
            print_table(["times", text or "idle"], sent)
    print("Counted on the server, with the submit, the decision and the workers' polling:\n")
    names = [*_COUNTED, "ms of server CPU", "ms of worker CPU"]
    header = ["", "a run with a read", "a run with an approved write", "an idle worker, a second"]
    print_table(header, zip(names, *columns, strict=True))
    [(connections,)] = fleet.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
    print(f"{len(fleet.workers)} workers and this process hold {connections} connections.\n")


def waiting(fleet: Fleet) -> None:
    for _ in range(40):
        run = fleet.submit(READ)
        time.sleep(0.23)
    fleet.reaches(run, "completed")
    query = """SELECT started_at, at FROM signoff_runs r JOIN signoff_journal j ON j.run_id = r.id
        WHERE kind = 'start' ORDER BY r.seq DESC LIMIT 40"""
    waits = [(datetime.fromisoformat(b) - datetime.fromisoformat(a)).total_seconds() * 1e3 for a, b in fleet.sql(query)]
    print("From a submit to the run's start, with room on the workers:\n")
    print_table(
        ["median ms", "95th percentile ms"], [(statistics.median(waits), statistics.quantiles(waits, n=20)[-1])]
    )
    until(fleet.is_idle)


def backlog(fleet: Fleet) -> None:
    columns = "checkpoint_ns, apid, preset_digest, input, started_at"
    fleet.sql(f"""INSERT INTO signoff_runs (id, thread_id, input_key, status, submitted, {columns})
        SELECT n, n, n, 'queued', 1, {columns} FROM generate_series(1, {BACKLOG}) n,
        (SELECT * FROM signoff_runs WHERE input = '{READ}' LIMIT 1) model""")
    fleet.sql("ANALYZE; SELECT pg_stat_statements_reset()")
    time.sleep(8)
    [(each,)] = fleet.sql("SELECT max(mean_exec_time) FROM pg_stat_statements WHERE query LIKE 'WITH RECURSIVE part%'")
    print(f"With {BACKLOG:,} threads waiting, each search for jobs takes the server {each:.1f} ms.\n")


def take_over(server: Server) -> None:
    faults = [("killed", signal.SIGKILL, "hold"), ("frozen", signal.SIGSTOP, "hold")]
    faults.append(("frozen inside a tool's transaction", signal.SIGSTOP, "pay_slowly"))
    rows = []
    with tempfile.TemporaryDirectory() as folder, Fleet(server.create_database(), folder, timeout=None) as fleet:
        fleet.start(len(faults) + 1)
        for name, number, text in faults:
            run = fleet.submit(text)
            [holder] = until(partial(fleet.holders, run))
            holder.send_signal(number)
            began = time.monotonic()
            until(lambda run=run: len(fleet.holders(run)) == 2)
            rows.append((name, time.monotonic() - began, 30))
            fleet.open_gate(run)
            assert fleet.reaches(run, "completed").output_text == f"Done: {text}"
            assert fleet.payments(run) == (text == "pay_slowly")
    print("Until another worker is running the same tool, with default settings:\n")
    print_table(["the worker is", "seconds", "target"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--statements", action="store_true")
    options = parser.parse_args()
    parts = set(options.parts or PARTS)
    if unknown := parts.difference(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    with Server(durable=True) as server, serving(delay=1) as model_url:
        server.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
        server.restart()
        if parts != {"take-over"}:
            with working(server, model_url, 4) as four:
                if "scaling" in parts:
                    with working(server, model_url, 1) as one:
                        scaling(one, four)
                        check(one)
                if "cost" in parts:
                    cost(four, listing=options.statements)
                if "waiting" in parts:
                    waiting(four)
                check(four)
                if "backlog" in parts:
                    backlog(four)
        if "take-over" in parts:
            take_over(server)


if __name__ == "__main__":
    main()
