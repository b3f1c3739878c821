"""What a preview costs: by the size of the table, the number of tables, and the rows changed.

`python -m benchmarks.previews` runs on SQLite, and with `--postgres` on a server of its own. `--first` stops
after the first table, `--large` runs only the last, and `--million` gives that 1,000,000 rows.
"""

import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable

from sqlalchemy import text

from benchmarks.locations import locations
from benchmarks.timing import measure, print_table, take_turns
from signoff import ToolContext, open_database
from signoff.gate.changes import Preview
from signoff.gate.trials import try_round
from signoff.gate.writes import Write, commit_round
from signoff.tools.definition import define_tool
from signoff.tools.outcome import Outcome
from signoff.tools.tool import BoundTool

BULK_ROWS = 1_000_000 if "--million" in sys.argv else 100_000
WIDE_ROWS, WIDE_BYTES = 200, 250_000
COLUMNS = "id INTEGER PRIMARY KEY, customer TEXT, status TEXT, total INTEGER, note TEXT, updated_at TEXT"
ONE_ROW = "UPDATE orders SET total = total + 1 WHERE id = 500"
FIRST_REPEATS = 5
IMPORTS = {
    kind: [
        "signoff.gate.sandbox.session",
        f"signoff.gate.sandbox.{kind}.transaction",
        f"signoff.persistence.{kind}.engine",
        dialect,
    ]
    for kind, dialect in (("sqlite", "sqlalchemy.dialects.sqlite"), ("postgres", "sqlalchemy.dialects.postgresql"))
}
"""What a first preview would import by itself. It is timed apart, with the import of signoff."""
NEW_PROCESS = """
import importlib, sys
from benchmarks.timing import measure
imports = measure(lambda: [importlib.import_module(name) for name in ("benchmarks.previews", *sys.argv[2:])])[1]
from benchmarks.previews import ONE_ROW, job, preview
call = job(sys.argv[1], ONE_ROW)
print([imports, *(measure(lambda: preview(call, 1))[1] for _ in range(2))])
"""
TOKEN = "md5(random()::text)" if "--postgres" in sys.argv else "lower(hex(randomblob(16)))"
BULK = {
    "update": "UPDATE orders SET total = total + 1, updated_at = CURRENT_TIMESTAMP",
    "insert": f"INSERT INTO orders SELECT id + {BULK_ROWS}, customer, status, total, note, updated_at FROM orders",
    "delete": "DELETE FROM orders",
    "a random token in": f"UPDATE orders SET note = {TOKEN}",
}


def fill(location: str, *, rows: int, tables: int, indexed: bool = False) -> str:
    database = open_database(location)
    database.install("gate")
    with database.write() as sql:
        for name in ("orders", *(f"other_{n}" for n in range(tables - 1))):
            sql.execute(f"CREATE TABLE {name} ({COLUMNS})")
            if indexed:
                sql.execute(f"CREATE INDEX {name}_customer ON {name} (customer)")
        sql.execute(
            f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}) INSERT INTO orders "
            "SELECT i, 'Customer ' || i, 'paid', i % 500, 'Leave it with the neighbour at number ' || i, NULL FROM n"
        )
    return location


def job(location: str, statement: str) -> BoundTool:
    def change(ctx: ToolContext) -> str:
        """Change the orders."""
        ctx.session.execute(text(statement))
        return "done"

    tool = define_tool(change, effect="database", timeout=None)
    context = ToolContext(database=open_database(location), thread_id="t", run_id="r", idempotency_key="k")
    return BoundTool(tool, tool.validate({}), context)


def preview(call: BoundTool, rows: int) -> Preview:
    [found] = try_round(call[2].database, [call])
    assert not isinstance(found, Outcome) and sum(found.counts["orders"].values()) == rows
    return found


def commit(call: BoundTool, approved: Preview) -> None:
    assert not commit_round(call.ctx.database, [Write(call, approved)], before=lambda _: None, record=lambda *_: None)


def small_changes(new_location: Callable[[], str]) -> None:
    shapes = {"1,000 rows, 20 tables": (1_000, 20), "1,000,000 rows": (1_000_000, 20), "500 tables": (1_000, 500)}
    cases: dict[str, Callable[[], object]] = {}
    approved = {}
    for name, (rows, tables) in shapes.items():
        call = job(fill(new_location(), rows=rows, tables=tables), ONE_ROW)
        cases[f"trial {name}"] = lambda call=call: approved.update(last=preview(call, 1))
        cases[f"commit {name}"] = lambda call=call: commit(call, approved["last"])
    timings = take_turns(cases, repeats=300, warmup=5)
    base = timings[f"trial {next(iter(shapes))}"]
    print_table(
        ["One row changed in", "Trial CPU ms", "Wall ms", "Ratio (target: about 1)", "Commit CPU ms"],
        (
            [name, trial.cpu, trial.wall, trial.cpu / base.cpu, timings[f"commit {name}"].cpu]
            for name in shapes
            for trial in [timings[f"trial {name}"]]
        ),
    )


def first_previews(new_location: Callable[[], str]) -> None:
    """Each in a new process. On PostgreSQL a table's first write ever also gives it its trigger."""
    rows = []
    for tables in (20, 500):
        location = fill(new_location(), rows=1_000, tables=tables, indexed=True)
        kind = "postgres" if location.startswith("postgres") else "sqlite"
        for installs in (True, False) if kind == "postgres" else (False,):
            runs = []
            for _ in range(FIRST_REPEATS):
                if installs:
                    with open_database(location).write() as sql:
                        sql.execute("DROP TRIGGER IF EXISTS signoff_sandbox ON orders")
                command = [sys.executable, "-c", NEW_PROCESS, location, *IMPORTS[kind]]
                runs.append(json.loads(subprocess.check_output(command)))
            name = f"{tables} tables" + (", installing the trigger" if installs else "")
            rows.append([name, *map(statistics.median, zip(*runs, strict=True))])
    print_table(["In a new process", "Imports, wall ms", "First trial (target: 50)", "Second trial"], rows)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def large_change(location: str, statement: str, rows: int) -> list[float]:
    """In a new process, whose peak memory is then this change's."""
    preview(job(location, "DELETE FROM orders WHERE id = 1"), 1)
    before, call, approved = peak_megabytes(), job(location, statement), {}
    trial, _ = measure(lambda: approved.update(last=preview(call, rows)))
    recheck, _ = measure(lambda: commit(call, approved["last"]))
    return [trial / 1e3, recheck / 1e3, peak_megabytes() - before, len(approved["last"].to_json()) / 1e3]


def large_changes(new_location: Callable[[], str]) -> None:
    # A fork server's children do not inherit this process's peak.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        rows = [
            [f"{name} {BULK_ROWS:,} rows", *pool.apply(large_change, (location, statement, BULK_ROWS))]
            for name, statement in BULK.items()
            for location in [fill(new_location(), rows=BULK_ROWS, tables=1)]
        ]
        location = fill(new_location(), rows=WIDE_ROWS, tables=1)
        with open_database(location).write() as sql:
            sql.execute("UPDATE orders SET note = ? || id", (os.urandom(WIDE_BYTES // 2).hex(),))
        wide = pool.apply(large_change, (location, "UPDATE orders SET status = 'archived'", WIDE_ROWS))
        rows.append([f"one small column in {WIDE_ROWS} rows of {WIDE_BYTES // 1000} kB", *wide])
    print_table(
        [
            "Change",
            "Trials, CPU s",
            "Commit CPU s",
            "Added MB (target: 50; wide rows 100)",
            "Stored kB (target: 1,000)",
        ],
        rows,
    )


def main() -> None:
    with locations() as new_location:
        if "--large" in sys.argv:
            return large_changes(new_location)
        first_previews(new_location)
        if "--first" in sys.argv:
            return
        small_changes(new_location)
        large_changes(new_location)


if __name__ == "__main__":
    main()
