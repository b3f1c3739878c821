import threading
import time

import pytest

from signoff import InvalidInputError, OutcomeUnknownError, ToolContext
from signoff.testing import call


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def stuck(desk):
    """A tool that outlives its timeout until the event is set."""
    go_on = threading.Event()

    def wire() -> str:
        desk.sent.append("wire")
        go_on.wait(30)
        return "wired"

    desk.define(wire, approval="auto", timeout=0.05)
    yield go_on
    go_on.set()


def flaky(desk, **options):
    def pay(ctx: ToolContext) -> str:
        desk.sent.append(ctx.idempotency_key)
        if len(desk.sent) == 1:
            raise OutcomeUnknownError("The line went dead.")
        return "paid"

    desk.define(pay, approval="auto", **options)


def test_an_external_call_is_not_tried_before_it_is_approved(desk):
    [approval] = desk.pause(call("send", to="a"), "Done.")
    assert (approval.changes, desk.sent) == ([], [])
    desk.approvals.approve(approval.id, by="mei")
    desk.pipeline.resume("t")
    desk.pipeline.resume("t")
    assert desk.sent == ["a"]


def test_approving_an_unknown_outcome_repeats_the_call_with_the_same_key(desk):
    flaky(desk)
    [approval] = desk.pause(call("pay"), "Done.")
    assert (approval.kind, approval.tier, len(desk.sent)) == ("outcome_unknown", "single", 1)
    with pytest.raises(InvalidInputError, match="cannot be edited"):
        desk.approvals.approve(approval.id, by="mei", args={"x": 1})
    desk.approvals.approve(approval.id, by="mei")
    assert desk.pipeline.resume("t").tool_result.content == "paid"
    assert desk.sent == [desk.sent[0]] * 2


def test_rejecting_an_unknown_outcome_tells_the_model_that_it_may_have_happened(desk):
    flaky(desk)
    [approval] = desk.pause(call("pay"), "Done.")
    desk.approvals.reject(approval.id, by="mei")
    desk.pipeline.resume("t")
    assert "may have happened" in desk.told[0] and len(desk.sent) == 1


def test_only_an_idempotent_tool_retries_by_itself(desk):
    flaky(desk, idempotent=True)
    assert desk.agent(call("pay"), "Done.").run("Hi").status == "completed"
    assert desk.sent == [desk.sent[0]] * 2


def test_no_retry_starts_while_the_attempt_runs_and_its_late_result_closes_the_question(desk, stuck):
    [first] = desk.pause(call("wire"), "Done.")
    desk.approvals.approve(first.id, by="mei")
    [second] = desk.pipeline.resume("t").approvals
    assert "still running" in second.note
    stuck.set()
    eventually(lambda: desk.approvals.get(second.id).state == "resolved")
    assert [result.status for result in desk.pipeline.recover()] == ["completed"]
    assert (desk.sent, desk.told) == (["wire"], ["wired"])


def test_a_result_that_comes_after_a_cancellation_corrects_the_history(desk, stuck):
    desk.pause(call("wire"))
    assert desk.pipeline.cancel("t").tool_result.error_type == "outcome_unknown"
    stuck.set()
    eventually(lambda: desk.pipeline.status("t").tool_result.ok)
    desk.agent("ok").run("Next", "t")
    assert desk.told == ["wired"]


def test_cancelling_a_live_run_stops_it_after_the_call_under_way(desk):
    desk.define(lambda: desk.pipeline.cancel("t") and "done anyway", name="slow", approval="auto")
    desk.define(desk.tools["refund"].func, effect="database", approval="auto")
    result = desk.agent([call("slow"), call("refund", order_id=1)]).run("Hi", "t")
    assert (result.status, desk.refunded) == ("cancelled", [0, 0, 0])
    desk.agent("ok").run("Next", "t")
    assert desk.told[0] == "done anyway" and "not_run" in desk.told[1]
