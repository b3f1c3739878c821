"""The SQL toolkit on small and large inputs, against a tool that runs the same statement unchecked."""

import itertools
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.timing import print_table, take_turns
from signoff import Gate, ToolContext, tool
from signoff.limits import MAX_SQL_ROWS
from signoff.persistence import open_database
from tests.postgres import Server

ROWS, TABLES = 1_000_000, 1_000
KEYS = itertools.count()


@tool(effect="read")
def unchecked_query(sql: str, ctx: ToolContext) -> list:
    """Run a query."""
    return ctx.session.connection().exec_driver_sql(f"{sql} LIMIT {MAX_SQL_ROWS}").all()


@tool(effect="database")
def unchecked_write(sql: str, ctx: ToolContext) -> int:
    """Run a write."""
    return ctx.session.connection().exec_driver_sql(sql).rowcount


def filling(table: str, rows: int) -> str:
    return f"""CREATE TABLE {table} (id integer PRIMARY KEY, name text, total integer, password text);
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
        INSERT INTO {table} SELECT i, 'name ' || i, 0, 'made up' FROM n;"""


def call(gate: Gate, name: str, sql: str) -> None:
    result = gate.request(name, {"sql": sql}, key=str(next(KEYS)))
    if result.approval:
        gate.approvals.approve(result.approval.id, by="mei")
        result = gate.resume(result.key)
    assert result.status == "done", result.error


def compare(gate: Gate, sql: str, repeats: int = 15) -> str:
    names = ("query_sql", "unchecked_query") if sql.startswith("SELECT") else ("execute_sql", "unchecked_write")
    timings = take_turns({name: partial(call, gate, name, sql) for name in names}, repeats=repeats)
    checked, unchecked = (timings[name].wall for name in names)
    return f"{checked:,.1f} ({checked / unchecked:.1f}×)"


def measure(location: str, run_script) -> dict[str, str]:
    run_script(filling("small", 1_000) + filling("large", ROWS))
    gate = Gate(location)
    one_row = "SELECT name FROM small WHERE id = 1"
    among = "SELECT name FROM small WHERE id IN ({})".format
    found = {
        "One row": compare(gate, one_row),
        "`SELECT *` with a secret, of 1,000 rows": compare(gate, "SELECT * FROM small"),
        f"The same, of {ROWS:,} rows": compare(gate, "SELECT * FROM large"),
        f"A function of one text among {ROWS:,}, which searches them all": compare(
            gate, "SELECT upper(name) FROM large WHERE id = 1", 3
        ),
        "A statement of 20,000 characters": compare(gate, among(",".join(map(str, range(10**5, 10**5 + 2_850)))), 5),
        "A statement of 200,000 characters": compare(gate, among(",".join(map(str, range(10**5, 10**5 + 28_500)))), 3),
        "An approved write of one row": compare(gate, "UPDATE large SET total = total + 1 WHERE id = 1"),
        "An approved write of 10,000 rows": compare(gate, "UPDATE large SET total = total + 1 WHERE id <= 10000", 3),
    }
    run_script("".join(f"CREATE TABLE t{n} (id integer PRIMARY KEY, name text);" for n in range(TABLES)))
    found[f"One row, among {TABLES:,} tables"] = compare(gate, one_row)
    open_database(location).close()
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(path := Path(folder, "a.sqlite"))) as file:
        on_sqlite = measure(str(path), lambda script: file.executescript(f"BEGIN; {script} COMMIT"))
    with Server() as server:
        server.execute("CREATE ROLE plain LOGIN")
        server.execute("CREATE DATABASE shop OWNER plain")
        url = server.url("shop").replace("postgres@", "plain@")
        with psycopg.connect(url, autocommit=True) as owner:
            on_postgres = measure(url, owner.execute)
    rows = [(case, on_sqlite[case], on_postgres[case]) for case in on_sqlite]
    print_table(["Wall ms, and times the unchecked tool's", "SQLite", "PostgreSQL"], rows)


if __name__ == "__main__":
    main()
