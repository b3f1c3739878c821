import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from signoff import ApprovalPolicy, llm_registry, tool_registry
from signoff.testing import HttpError, call
from tests.desk import refund

HOSTILE = "[bold]a\x1b[2J\x9b\u202e\x07\rb[/oops]"


@pytest.fixture
def paused(cli, office):
    """Start thread `t`, and return the ids of the approvals that it waits for."""

    def pause(*replies, thread="t"):
        office.play(*replies)
        ran = cli("--json", "run", "desk", "Please help", "--thread", thread)
        assert (ran.code, ran.json["status"]) == (3, "awaiting_approval")
        return [approval["id"] for approval in ran.json["approvals"]]

    return pause


def test_a_piped_run_prints_the_answer_alone(cli, office):
    office.play(call("look_up", order_id=2), "It cost 200.")
    ran = cli("run", "desk", "How much?")
    assert (ran.code, ran.out) == (0, "It cost 200.\n")
    assert "✓ look_up(order_id=2)" in ran.err and "tokens" in ran.err and "USD" in ran.err


def test_a_paused_run_shows_its_rows_and_the_next_command(cli, office):
    office.play(call("refund", order_id=1))
    ran = cli("run", "desk", "Refund it")
    [approval] = office.approvals.pending()
    assert ran.code == 3
    assert ["update", "orders", "id=1", "refunded", "0", "50"] in [
        row.strip("│").split() for row in ran.out.split("\n")
    ]
    assert f"signoff approvals approve {approval.id} --by NAME" in ran.err


def test_a_limit_exits_with_4(cli, office):
    office.store(max_tool_rounds=0)
    office.play(call("look_up", order_id=1))
    ran = cli("--json", "run", "desk", "Look")
    assert (ran.code, ran.json["status"]) == (4, "tool_rounds_limited")


def test_a_failed_run_exits_with_1_and_can_be_traced_and_resumed(cli, office):
    office.play(HttpError(400, "No such model"), "Here now.")
    ran = cli("run", "desk", "Hello", "--thread", "t")
    assert ran.code == 1 and "No such model" in ran.err
    assert json.loads(cli("trace", "t").out.splitlines()[-1])["type"] == "run_error"
    assert "failed · LLMInvocationError" in cli("replay", "t").out
    assert cli("resume", "t").out == "Here now.\n"


def test_approving_resumes_and_a_second_decision_is_refused(cli, office, paused):
    [id] = paused(call("refund", order_id=1), "Done.")
    assert [each["id"] for each in cli("--json", "approvals", "list").json] == [id]
    ran = cli("--json", "approvals", "approve", id, "--by", "mei")
    assert (ran.code, ran.json["output_text"], office.refunded) == (0, "Done.", [50, 0, 0])
    again = cli("approvals", "reject", id, "--by", "li")
    assert again.code == 1 and "approved by mei" in again.err
    assert "mei" in cli("approvals", "history").out


def test_rejecting_tells_the_model_why(cli, office, paused):
    [id] = paused(call("refund", order_id=1), "Sorry.")
    assert cli("approvals", "reject", id, "--by", "mei", "--reason", "Too late").code == 0
    assert "Too late" in office.endpoint.requests[-1]["messages"][-1]["content"]
    assert office.refunded == [0, 0, 0]


def test_no_resume_leaves_the_run_for_recover(cli, office, paused):
    [id] = paused(call("refund", order_id=1), "Done.")
    ran = cli("--json", "approvals", "approve", id, "--by", "mei", "--no-resume")
    assert (ran.code, ran.json["state"], office.refunded) == (0, "approved", [0, 0, 0])
    assert [run["thread_id"] for run in cli("--json", "runs", "--status", "ready").json] == ["t"]
    assert [run["status"] for run in cli("--json", "recover").json] == ["completed"]
    assert office.refunded == [50, 0, 0]


def test_the_decision_stands_where_the_run_cannot_resume(cli, office, paused):
    [id] = paused(call("refund", order_id=1), "Done.")
    tool_registry.clear()
    ran = cli("--json", "approvals", "approve", id, "--by", "mei")
    assert (ran.code, ran.json["ready"]) == (1, True)
    assert "The decision stands" in ran.err and "signoff resume t" in ran.err and "--app" in ran.err
    assert office.approvals.get(id).state == "approved"


def test_an_edit_shows_the_new_rows_before_anything_is_written(cli, office, paused):
    [id] = paused(call("refund", order_id=1), "Done.")
    assert cli("approvals", "approve", id, "--by", "mei", "--args", "{oops").code == 2
    ran = cli("--json", "approvals", "approve", id, "--by", "mei", "--args", '{"order_id": 1, "amount": 20}')
    [new] = ran.json["approvals"]
    assert (ran.code, new["changes"][0]["after"]["refunded"], office.refunded) == (3, 20, [0, 0, 0])
    assert cli("approvals", "approve", new["id"], "--by", "mei", "--digest", "other").code == 1
    assert cli("approvals", "approve", new["id"], "--by", "mei", "--digest", new["digest"]).code == 0
    assert office.refunded == [20, 0, 0]


def test_roles_and_quorum_hold(cli, office, paused):
    office.define(refund, effect="database", approval=ApprovalPolicy("single", role="finance", quorum=2))
    [id] = paused(call("refund", order_id=1), "Done.")
    assert "role finance" in cli("approvals", "approve", id, "--by", "mei").err
    first = cli("approvals", "approve", id, "--by", "mei", "--role", "finance")
    assert first.code == 3 and "1 of the 2" in first.out
    assert cli("approvals", "approve", id, "--by", "li", "--role", "finance").code == 0
    assert office.refunded == [50, 0, 0]


def test_a_batch_is_all_or_nothing_and_resumes_each_thread(cli, office, paused):
    office.define(refund, effect="database", approval="batch")
    ids = [paused(call("refund", order_id=n), thread=f"t{n}")[0] for n in (1, 2)]
    [single] = paused(call("send", to="a"), "Done.", "Done.")
    assert cli("approvals", "approve", *ids, single, "--by", "mei").code == 1
    assert len(office.approvals.pending()) == 3
    ran = cli("--json", "approvals", "approve", *ids, "--by", "mei")
    assert ([run["status"] for run in ran.json], office.refunded) == (["completed"] * 2, [50, 50, 0])


def test_listings_say_when_there_is_more(cli, paused):
    first, second = (paused(call("refund", order_id=n), thread=f"t{n}")[0] for n in (1, 2))
    ran = cli("approvals", "list", "--limit", 1)
    assert second not in ran.out and f"--after {first}" in ran.err
    assert second in cli("approvals", "list", "--after", first).out
    assert "--after" in cli("runs", "--limit", 1).err


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The time zone cannot be set here")
def test_a_time_that_a_listing_shows_can_be_given_back_to_it(cli, paused, monkeypatch, request):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "CST-8")
    time.tzset()
    paused(call("refund", order_id=1))
    shown = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", cli("runs").out)[0]
    assert [len(cli("--json", "runs", flag, shown).json) for flag in ("--since", "--until")] == [1, 0]
    earlier = datetime.now(UTC) - timedelta(hours=1)
    for since in (earlier.replace(tzinfo=None), earlier.astimezone()):  # the days of `usage` are UTC
        assert len(cli("--json", "usage", "--since", since.isoformat()).json) == 1


def test_cancel_usage_and_delete_thread(cli, office, paused):
    [id] = paused(call("refund", order_id=1))
    ran = cli("--json", "cancel", "t")
    assert (ran.code, ran.json["status"], office.approvals.pending()) == (0, "cancelled", [])
    [spending] = cli("--json", "usage", "--by", "thread", "--since", "2020-01-01").json
    assert (spending["key"], spending["usage"]) == ("t", ran.json["usage"])
    assert cli("delete-thread", "t").code == 0
    assert cli("--json", "runs").json == []
    assert cli("delete-thread", "t").code == 1
    assert cli("--json", "approvals", "show", id).json["state"] == "cancelled"


def test_the_graph_needs_no_level(cli, office):
    assert llm_registry.get(1) is None
    ran = cli("graph", "desk")
    assert ran.code == 0 and "graph TD" in ran.out and "approval -.-> tools" in ran.out


def test_a_trace_file_replays_like_its_run_and_calls_nothing(cli, office, paused, tmp_path):
    [id] = paused(call("send", to="王伟"), "Sent.")
    run_id = cli("--json", "approvals", "approve", id, "--by", "mei").json["run_id"]
    (path := tmp_path / "run.jsonl").write_text(cli("trace", run_id).out, encoding="utf-8")
    events = [event.model_dump(mode="json") for event in office.pipeline.run_events(run_id)]
    assert [json.loads(line) for line in path.read_bytes().splitlines()] == events == cli("--json", "replay", path).json
    shown = cli("replay", path).out
    assert shown == cli("replay", run_id).out
    assert all(part in shown for part in ("you › Please help", '✓ send(to="王伟")', "approved by mei", "Sent.", " ms"))
    assert (office.sent, len(office.endpoint.requests)) == (["王伟"], 2)


@pytest.mark.parametrize("bad", [b"{cut", b"\xff\xfe", b"[1]", b'{"type": "text"}', b"[" * 100_000])
def test_a_bad_trace_file_names_the_line(cli, tmp_path, bad):
    good = b'{"type":"text","text":"a","thread_id":"t","run_id":"r","at":"2027-01-01T00:00:00Z"}\n'
    (path := tmp_path / "run.jsonl").write_bytes(good + b"\n" + bad)
    ran = cli("replay", path)
    assert (ran.code, ran.out) == (1, "")
    assert "run.jsonl, line 3" in ran.err


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_hostile_text_stays_text_in_every_command(cli, office, flags):
    office.play([call("send", to=HOSTILE), call(HOSTILE)], HOSTILE, HttpError(400, HOSTILE))
    shown = [cli(*flags, "run", "desk", HOSTILE, "--thread", "[/t]")]
    [approval] = office.approvals.pending()
    for args in [
        ("approvals", "list"),
        ("approvals", "reject", approval.id, "--by", "[/mei]", "--reason", HOSTILE),
        ("approvals", "show", approval.id),
        ("runs",),
        ("replay", approval.run_id),
        ("trace", approval.run_id),
        ("presets", "set", "desk", "--name", HOSTILE),
        ("presets", "show", "desk"),
        ("presets", "export"),
    ]:
        shown.append(cli(*flags, *args))
        assert shown[-1].code == 0, shown[-1].err
    shown += [cli(*flags, "run", "desk", "Fail"), cli("resume", HOSTILE), cli("runs", HOSTILE), cli(f"--{HOSTILE}")]
    everything = "".join(ran.out + ran.err for ran in shown)
    assert set(everything).isdisjoint("\x1b\x9b\u202e\x07\r")
    assert "[bold]a" in everything and "[/oops]" in everything
