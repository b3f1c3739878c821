"""Everyday queries do no more work in a long history than in a short one, counted in SQLite's own instructions."""

import sqlite3

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.inbox import FEW, filled, operations
from signoff.persistence.sqlite.connection import Connection


@pytest.fixture
def instructions(monkeypatch):
    counted = []

    def execute(connection, *statement):
        connection.set_progress_handler(lambda: counted.append(1), 1)
        return sqlite3.Connection.execute(connection, *statement)

    def count(operation):
        counted.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "execute", execute)
            assert operation()
        return len(counted)

    return count


@pytest.mark.parametrize("shape", ["finished", "paused", "long"])
def test_no_query_reads_the_whole_history(tmp_path, instructions, shape):
    def work(size):
        pipeline, agent = filled(str(tmp_path / f"{size}.sqlite"), size, shape)
        parent = StateGraph(MessagesState).add_node("agent", agent.graph).add_edge(START, "agent").compile()
        cases = operations(pipeline, agent, shape) | {
            "a preset with no runs": lambda: pipeline.runs(apid="other") == [],
            "a preset's failures": lambda: pipeline.runs("failed", apid="shop") == [],
            "a subgraph's run": lambda: parent.invoke({"messages": "Hello"}, {"configurable": {"thread_id": "t"}}),
        }
        counts = {name: instructions(operation) for name, operation in cases.items()}
        pipeline.database.close()
        return counts

    few, many = work(FEW), work(10 * FEW)
    assert {name: (few[name], many[name]) for name in few if not 0 < many[name] <= 1.2 * few[name]} == {}
