"""The database of each release from 0.2.0 on, and one of today's code. tests/data/make_release.py describes it."""

import functools

import pytest

from signoff import CustomerManager, open_database
from signoff.server.tokens import list_tokens
from tests.conftest import DATA
from tests.data import dumps
from tests.data.make_release import SAM, KeptDesk, make

RELEASES = sorted(path.name.removesuffix(".sqlite.gz") for path in DATA.glob("release-*.sqlite.gz"))


@pytest.fixture(scope="module")
def make_today(request, tmp_path_factory):
    @functools.cache
    def make_today(on_postgres):
        if on_postgres:
            return make(request.getfixturevalue("postgres_server").create_database())
        return make(str(tmp_path_factory.mktemp("today") / "app.sqlite"))

    return make_today


@pytest.fixture(params=[*RELEASES, "today"])
def kept(request, bare_database, make_today):
    if request.param == "today":
        dumps.load(make_today(dumps.is_postgres(bare_database)), bare_database)
    else:
        dumps.load((DATA / dumps.file_name(request.param, bare_database)).read_bytes(), bare_database)
    return KeptDesk(bare_database)


def rows(changes):
    return [
        (change.table, change.after["id"], change.before["refunded"], change.after["refunded"]) for change in changes
    ]


def test_the_data_is_whole(kept):
    database, pipeline = open_database(kept.location), kept.pipeline
    assert database.installed() >= {"gate", "runs", "checkpoints", "settings", "crm", "shop", "server", "workers"}
    assert kept.sql("SELECT * FROM orders ORDER BY id") == [(1, 100, 50), (2, 200, 0), (3, 300, 0), (4, 400, 5)]
    assert CustomerManager(kept.location).search("Alice").items
    assert [(token.name, token.roles, token.tenant) for token in list_tokens(database)] == [
        ("mei", ["finance"], "acme")
    ]
    assert pipeline.agent("desk").preset.prompt == "You run the desk."

    finished = pipeline.status("finished")
    assert (finished.status, finished.output_text, finished.user) == ("completed", "Refunded.", "sam")
    assert [message["role"] for message in pipeline.memory("finished")] == ["user", "assistant", "tool", "assistant"]
    assert pipeline.usage(thread_id="finished")[0].usage == finished.usage and finished.usage.input_tokens >= 70
    [decided] = pipeline.approvals.history("finished")
    receipt = pipeline.receipts.get(decided.receipt_id)
    assert (decided.outcome, receipt.approved_by) == ("done", ["mei"])
    assert rows(receipt.changes) == rows(decided.changes) == [("orders", 1, 0, 50)]

    waiting = {approval.tool: approval for approval in pipeline.approvals.pending(tenant="acme")}
    assert {tool: rows(approval.changes) for tool, approval in waiting.items()} == {
        "refund": [("orders", 2, 0, 50)],
        "refund_and_tell": [("orders", 3, 0, 50)],
        "send": [],
    }
    assert pipeline.agent("desk").graph.get_state({"configurable": {"thread_id": "paused"}}).interrupts
    assert (pipeline.recover(), kept.sent) == ([], [])


def test_the_paused_work_finishes_exactly_once(kept):
    for approval in kept.approvals.pending():
        kept.approvals.approve(approval.id, by="mei")
    assert [(result.thread_id, result.output_text) for result in kept.pipeline.recover()] == [("paused", "Done.")]
    assert [message.content for message in kept.last_request[:3]] == ["你好", "您好。", "Refund order 2"]
    assert (kept.refunded, sorted(kept.sent)) == ([50, 50, 50, 5], ["bo", "cy"])

    repeats = [
        kept.gate.request("refund_and_tell", {"order_id": 3, "to": "bo"}, key="waiting", **SAM),
        kept.gate.request("tip", {"order_id": 4, "to": "cy", "amount": 5}, key="tipped", **SAM),
    ]
    assert [(each.status, each.follow_ups[0].status) for each in repeats] == [("done", "done")] * 2
    assert [kept.pipeline.resume(thread).status for thread in ("finished", "paused")] == ["completed"] * 2
    assert (kept.pipeline.recover(), kept.approvals.pending()) == ([], [])
    assert (kept.refunded, sorted(kept.sent)) == ([50, 50, 50, 5], ["bo", "cy"])

    [receipt] = kept.gate.receipts.list(table="orders", row={"id": 1})
    undo = kept.gate.undo(receipt.id, user="sam")
    kept.approvals.approve(undo.approval.id, by="mei")
    assert [kept.gate.resume(undo.key, "acme").status for _ in range(2)] == ["done"] * 2
    assert kept.refunded == [0, 50, 50, 5]
