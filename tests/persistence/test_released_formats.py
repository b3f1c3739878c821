"""Databases that release 0.1.0 made, from tests/data.

`format-0004` is a made-up shop with a refund waiting on the thread `paused`. `app-0004`, on both engines, is the desk
of tests/desk.py in an app that has LangGraph checkpoints of its own. Its threads:

    paused         a second turn, whose refund of order 1 waits
    approved       a refund of order 2, approved and not yet resumed
    unknown        an approved letter whose outcome is unknown
    nested         a refund of order 3 waits in a subgraph, and the parent uses our saver
    nested-theirs  the same, with the app's saver
    their-saver    the same at the top level, with the app's saver
    ended          a finished run that kept every checkpoint
    shared         a finished run, and then the app's own graph
    theirs         only the app's graph, which has a node named like ours
"""

import sqlite3
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command

from signoff import AgentPipeline, CustomerManager, ToolContext, open_database
from signoff.persistence.migrations import checkpoints
from signoff.persistence.parts import PARTS
from signoff.server import deliveries, ownership
from signoff.server.scope import Scope, reading
from signoff.testing import ScriptedModel
from tests.conftest import DATA
from tests.data import dumps
from tests.data.make_release import KeptDesk

APPROVE = Command(resume={"decisions": [{"type": "approve", "by": "mei"}]})


def on(thread):
    return {"configurable": {"thread_id": thread}}


def approve_once_more(pipeline, thread):
    """A preview of 0.1.0 cannot be rechecked, so its approval writes nothing and is asked again."""
    [again] = pipeline.approvals.pending(thread_id=thread)
    assert again.kind == "changed" and "earlier version" in again.note and again.changes
    pipeline.approvals.approve(again.id, by="mei")


@pytest.fixture
def app(bare_database):
    """The desk of `app-0004`, which has not been opened yet. Its `saver` is the app's own."""
    dumps.load((DATA / dumps.file_name("app-0004", bare_database)).read_bytes(), bare_database)
    app = KeptDesk(bare_database)
    with ExitStack() as stack:
        if dumps.is_postgres(bare_database):
            from langgraph.checkpoint.postgres import PostgresSaver

            app.saver = stack.enter_context(PostgresSaver.from_conn_string(bare_database))
        else:
            connection = stack.enter_context(closing(sqlite3.connect(bare_database, check_same_thread=False)))
            app.saver = SqliteSaver(connection)
        yield app


@pytest.mark.parametrize("through", ["pipeline", "graph"])
def test_a_paused_run_of_the_shop_resumes(through, tmp_path):
    path, model = tmp_path / "crm.sqlite", ScriptedModel(["Refunded."])
    dumps.load((DATA / "format-0004.sqlite.gz").read_bytes(), str(path))
    pipeline = AgentPipeline(path, llm_client=model)
    [approval] = pipeline.approvals.pending()
    if through == "graph":
        pipeline.agent("shop").graph.invoke(APPROVE, on("paused"))
    else:
        pipeline.approvals.approve(approval.id, by="mei")
        pipeline.resume("paused")
    approve_once_more(pipeline, "paused")
    result = pipeline.resume("paused")
    assert (result.status, result.tool_result.content["status"], result.iterations) == ("completed", "refunded", 3)
    assert [message.content for message in model.requests[0][1:4]] == ["你好", "您好。", "Refund order 1"]
    assert CustomerManager(path).search("Alice").items
    assert len(list(tmp_path.glob("*.bak"))) == 1


def test_the_webhook_repeats_no_accepted_notice_and_tells_nothing_of_old_approvals(app):
    app.saver.conn.execute("""INSERT INTO signoff_deliveries
        SELECT id, 1, CASE WHEN thread_id = 'paused' THEN requested_at END FROM signoff_approvals""")
    app.saver.conn.commit()
    [refused] = app.approvals.pending(thread_id="paused")
    deliveries.add_new(app.pipeline.database, "webhook", closed_too=True)
    assert deliveries.claim_due(app.pipeline.database, "webhook", 100) == [(refused.id, 0, 0)]


def test_threads_keep_their_owners(app):
    app.saver.conn.execute("INSERT INTO signoff_threads VALUES ('paused', 'sam')")
    app.saver.conn.commit()
    with reading(app.pipeline.database, Scope(owner="sam")) as sql:
        assert [(each.thread_id, each.owner) for each in ownership.page(sql, limit=9)] == [("paused", "sam")]


def test_paused_approved_and_uncertain_runs_go_on(app):
    assert open_database(app.location).installed() == PARTS.keys()
    app.script(["Done."] * 3)
    assert app.pipeline.agent("desk").graph.get_state(on("paused")).interrupts
    app.pipeline.agent("desk").graph.invoke(APPROVE, on("paused"))
    approve_once_more(app.pipeline, "paused")
    assert app.pipeline.agent("desk").graph.invoke(None, on("paused"))["status"] == "completed"
    assert [message.content for message in app.last_request[:3]] == ["你好", "您好。", "Refund order 1"]
    app.pipeline.resume("approved")
    approve_once_more(app.pipeline, "approved")
    assert app.pipeline.resume("approved").status == "completed"
    [uncertain] = app.pipeline.resume("unknown").approvals
    assert (uncertain.kind, app.sent) == ("outcome_unknown", [])
    app.approvals.approve(uncertain.id, by="mei")
    assert app.pipeline.resume("unknown").status == "completed"
    assert (app.refunded, app.sent) == ([50, 50, 0], ["ann"])


@pytest.mark.parametrize("thread", ["nested", "nested-theirs", "their-saver"])
def test_paused_run_goes_on_whichever_saver_its_graph_uses(app, thread):
    graph = app.pipeline.agent("desk").graph
    if thread == "their-saver":
        graph = graph.copy({"checkpointer": app.saver})
    else:
        saver = graph.checkpointer if thread == "nested" else app.saver
        graph = StateGraph(MessagesState).add_node("desk", graph).set_entry_point("desk").compile(saver)
    assert graph.get_state(on(thread)).interrupts
    graph.invoke(APPROVE, on(thread))
    approve_once_more(app.pipeline, thread)
    assert graph.invoke(None, on(thread))["messages"][-1].content == "Done."
    assert app.refunded == [0, 0, 50]


def test_only_our_checkpoints_leave_the_apps_tables(app):
    def by_thread(saver):
        threads = ("paused", "ended", "shared", "theirs", "nested-theirs")
        return {thread: [found[:3] + found[4:] for found in saver.list(on(thread))] for thread in threads}

    before = by_thread(app.saver)
    ours = by_thread(open_database(app.location).checkpointer)
    assert len(before["ended"]) > 3 and len(before["shared"]) > 1
    assert ours == {**before, "shared": before["shared"][-1:], "theirs": []}
    assert by_thread(app.saver) == {**before, "ended": []}
    app.pipeline.delete_thread("shared")
    assert by_thread(app.saver)["shared"] == before["shared"]


def test_tables_that_only_looked_like_ours_become_writable(app):
    def note(ctx: ToolContext) -> None:
        """Take a note."""
        ctx.session.execute(sa.text("INSERT INTO signoff_notes VALUES (1, 'hello')"))

    def forge(ctx: ToolContext) -> None:
        """Tamper."""
        ctx.session.execute(sa.text("DELETE FROM signoff_decisions"))

    app.define(note, effect="database")
    app.define(forge, effect="database")
    [approval] = app.pipeline.call(app.preset(), "note", {}).approvals
    assert [change.table for change in approval.changes] == ["signoff_notes"]
    assert "signoff's own records" in app.pipeline.call(app.preset(), "forge", {}).tool_result.error


def test_upgrade_that_fails_halfway_leaves_the_released_format(app, monkeypatch):
    def fail(op, create=checkpoints.create):
        create(op)
        raise RuntimeError("power cut")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="power cut"):
        patch.setattr(checkpoints, "create", fail)
        open_database(app.location)
    app.pipeline.resume("approved")
    approve_once_more(app.pipeline, "approved")
    assert app.pipeline.resume("approved").status == "completed"
