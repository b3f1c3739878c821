"""An approved write through each interface, and its undo, on small and large inputs. The model is scripted.

Each cell is the CPU of asking, approving and committing. Beside them stands the same write with no gate at all.
"""

import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.orm import Session

from benchmarks.locations import locations
from benchmarks.timing import print_table, take_turns
from signoff import AgentPipeline, AgentPreset, Gate, ToolContext
from signoff.testing import ScriptedModel, call
from signoff.tools.definition import define_tool
from tests.adapters.hosts import host_of

ROWS = 5_000
HOSTS = {"Middleware": "middleware", "Tool node": "node", "Pydantic AI": "toolset"}
_keys = map(str, itertools.count())


class Shape(NamedTuple):
    calls: list[dict]
    repeats: int
    spare_tools: int = 0


SHAPES = {
    "One row": Shape([{"first": 1, "last": 1}], 30),
    "The same among 200 tools": Shape([{"first": 1, "last": 1}], 15, spare_tools=199),
    f"{ROWS:,} rows": Shape([{"first": 1, "last": ROWS}], 3),
    "10 writes in a round": Shape([{"first": n, "last": n} for n in range(1, 11)], 7),
    "100 writes in a round": Shape([{"first": n, "last": n} for n in range(1, 101)], 3),
    "An argument of 100 kB": Shape([{"first": 1, "last": 1, "remark": "Counted twice, by hand. " * 4_167}], 3),
}


def write(session: Session, first: int, last: int, remark: str = "") -> str:
    change = text("UPDATE bins SET stock = stock + 1, remark = stock || :remark WHERE id BETWEEN :first AND :last")
    return f"Restocked {session.execute(change, {'first': first, 'last': last, 'remark': remark}).rowcount}."


def restock(first: int, last: int, ctx: ToolContext, remark: str = "") -> str:
    """Put one more item into each of these bins."""
    return write(ctx.session, first, last, remark)


def through_gate(gate: Gate, shape: Shape) -> list:
    key = next(_keys)
    for asked in gate.request_all([("restock", args) for args in shape.calls], key=key):
        gate.approvals.approve(asked.approval.id, by="benchmark")
    return gate.resume(key)


def through_run(pipeline: AgentPipeline, agent) -> None:
    paused = agent.run("Restock.")
    for approval in paused.approvals:
        pipeline.approvals.approve(approval.id, by="benchmark")
    assert pipeline.resume(paused.thread_id).output_text == "Done."


def through_host(host) -> None:
    thread = next(_keys)
    asked = host.send("Restock.", thread)
    assert not host.answer(*({"type": "approve", "id": each["id"]} for each in asked), thread=thread)


def undo(gate: Gate, done: list) -> None:
    for result in reversed(done):
        asked = gate.undo(result.receipt.id)
        gate.approvals.approve(asked.approval.id, by="benchmark")
        assert gate.resume(asked.key).status == "done"


def measure(location: str, folder: str, shape: Shape) -> dict[str, float]:
    def reply(messages):
        return [call("restock", **args) for args in shape.calls] if messages[-1].type == "human" else "Done."

    names = ["restock", *(f"spare_{number}" for number in range(shape.spare_tools))]
    tools = [define_tool(restock, name=name, effect="database") for name in names]
    pipeline = AgentPipeline(location, tools=tools, llm_client=ScriptedModel(reply))
    gate, done = pipeline.gate, []
    with gate.database.write() as sql:
        sql.execute("CREATE TABLE bins (id INTEGER PRIMARY KEY, stock INTEGER, remark TEXT)")
        sql.execute(f"INSERT INTO bins (id, stock) VALUES {', '.join(f'({n + 1}, 0)' for n in range(ROWS))}")

    def alone() -> None:
        with Session(gate.database.engine) as session, session.begin():
            for args in shape.calls:
                write(session, **args)

    preset = AgentPreset(apid="bins", prompt="You keep the stock.", llm_level=1, tools=names)
    cases: dict[str, Callable[[], object]] = {
        "No gate": alone,
        "`Gate`": lambda: done.append(through_gate(gate, shape)),
        "Its undo": lambda: undo(gate, done.pop()),
        "`run`": partial(through_run, pipeline, pipeline.agent(preset)),
        **{title: partial(through_host, host_of(kind, gate, reply, folder)) for title, kind in HOSTS.items()},
    }
    timings = take_turns(cases, repeats=shape.repeats)
    with gate.database.read() as sql:
        kept = len(cases) - 2  # the undo writes nothing, and takes the gate's write back
        assert sql.execute("SELECT max(stock) FROM bins").fetchall()[0][0] == kept * (shape.repeats + 1)
    return {title: timing.cpu for title, timing in timings.items()}


def main() -> None:
    with locations() as another, tempfile.TemporaryDirectory() as folder:
        found = {title: measure(another(), folder, shape) for title, shape in SHAPES.items()}
    print_table(["CPU ms", *found["One row"]], [[title, *cells.values()] for title, cells in found.items()])


if __name__ == "__main__":
    main()
