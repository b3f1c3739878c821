import sqlite3
import threading
from contextlib import closing

import pytest
from langchain_core.messages import HumanMessage

from signoff import open_database
from signoff.persistence.parts import PARTS
from signoff.persistence.pointers import RecentThreads, from_journal
from signoff.testing import call
from tests.nodes.test_external import eventually

T = {"configurable": {"thread_id": "t"}}


def forget_recent(desk):
    """As in a new process. Returns what this one remembered."""
    saver = open_database(desk.location).checkpointer
    remembered, saver._recent = saver._recent, RecentThreads()
    return remembered


def texts(graph):
    return [message.content for message in graph.get_state(T).values["messages"]]


def test_no_checkpoint_holds_a_message_and_a_new_process_reads_them_all(desk):
    agent = desk.agent("First answer", call("look_up", order_id=1), "Second answer")
    desk.pipeline.memory("t").update(("user", "Noted question"), ("ai", "Noted answer"))
    agent.run("First question", "t")
    final = agent.graph.invoke({"messages": [("user", "Hi")]}, T)
    history = list(agent.graph.get_state_history(T))
    forget_recent(desk)
    assert list(agent.graph.get_state_history(T)) == history and history[0].values["messages"] == final["messages"]
    assert texts(agent.graph)[1::2] == ["Noted answer", "First answer", "", "Second answer"]
    for table in agent.graph.resolver.database.columns(*PARTS["checkpoints"].tables):
        stored = str(desk.sql(f"SELECT * FROM {table}"))
        assert "answer" not in stored and "question" not in stored and "look_up" not in stored


@pytest.mark.parametrize("new_process", [False, True])
def test_an_edit_is_kept_only_if_it_was_saved(desk, new_process):
    graph = desk.agent("a", "b", "c").graph
    graph.invoke({"messages": "One"}, T)["messages"][0].content = "Changed in place"
    graph.invoke({"messages": "Two"}, T)
    reply = graph.get_state(T).values["messages"][1]
    graph.update_state(T, {"messages": [reply.model_copy(update={"content": "Edited"})]})
    graph.invoke({"messages": "Three"}, T)
    if new_process:
        forget_recent(desk)
    assert texts(graph) == ["One", "Edited", "Two", "b", "Three", "c"]


def test_a_thread_that_another_process_deleted_and_began_again_shows_nothing_old(desk):
    agent = desk.agent("Old answer", "New answer")
    agent.run("Old", "t")
    remembered = forget_recent(desk)
    desk.pipeline.delete_thread("t")
    agent.run("New", "t")
    agent.graph.checkpointer._recent = remembered
    assert texts(agent.graph) == ["New", "New answer"]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("paused", [False, True])
def test_a_process_that_outlives_a_restore_shows_nothing_that_was_lost(desk, paused):
    def go_on(text):
        agent = desk.agent(text)
        if paused:
            desk.approvals.reject(desk.approvals.pending()[0].id, by="mei", reason=text)
        desk.pipeline.resume("t") if paused else agent.run(text, "t")
        return agent.graph

    desk.agent(call("refund", order_id=1) if paused else "a").run("One", "t")
    with closing(sqlite3.connect(desk.location)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        go_on("Lost")
        backup.backup(live)
    remembered = forget_recent(desk)
    graph = go_on("Kept")
    kept = texts(graph)
    graph.checkpointer._recent = remembered
    assert texts(graph) == kept and kept[-1] == "Kept"


def test_messages_that_were_put_back_after_a_deletion_stay(desk):
    graph = desk.agent("a", "b").graph
    kept = graph.invoke({"messages": "One"}, T)["messages"]
    desk.pipeline.delete_thread("t")
    graph.update_state(T, {"messages": kept}, as_node="completed")
    graph.invoke({"messages": [HumanMessage("Two")]}, T)
    forget_recent(desk)
    assert texts(graph) == ["One", "a", "Two", "b"]


def test_a_checkpoint_whose_messages_were_erased_counts_as_gone(desk):
    agent = desk.agent("a", "b")
    agent.run("One", "t")
    desk.sql("""UPDATE signoff_journal SET data = '{"pruned":true}' WHERE kind = 'start'""")
    forget_recent(desk)
    assert agent.graph.checkpointer.get_tuple(T) is None
    agent.run("Two", "t")
    assert texts(agent.graph) == ["Two", "b"]


def test_a_late_result_reaches_a_process_that_remembers_the_earlier_one(desk):
    go_on = threading.Event()
    desk.define(lambda: go_on.wait(30) and "wired", name="wire", approval="auto", timeout=0.05)
    desk.pause(call("wire"))
    desk.pipeline.cancel("t")
    go_on.set()
    eventually(lambda: desk.pipeline.status("t").tool_result.ok)
    remembered = forget_recent(desk)
    agent = desk.agent("a", "b")
    agent.run("Elsewhere", "t")
    agent.graph.checkpointer._recent = remembered
    agent.run("Here", "t")
    assert desk.told == ["wired"]


def test_many_short_threads_do_not_stay_in_memory_or_push_out_a_long_one():
    recent = RecentThreads()
    for thread, length in [("long", 17), *((f"short {n}", 2) for n in range(300))]:
        messages = [HumanMessage("Hello") for _ in range(length)]
        recent.keep(thread, messages, from_journal([(each, (1, n, "run")) for n, each in enumerate(messages)]))
    assert [len(recent.known(thread)) for thread in ("long", "short 283", "short 284")] == [17, 0, 2]
