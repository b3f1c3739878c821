import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from signoff import (
    ApprovalClosedError,
    ApprovalPolicy,
    DatabaseBusyError,
    Gate,
    InvalidInputError,
    LimitExceededError,
    MissingToolError,
    NotFoundError,
    ToolContext,
    tool_registry,
)
from signoff.testing import call
from signoff.tools.definition import define_tool
from tests.desk import refund

ONE = {"order_id": 1}


def test_a_call_is_previewed_approved_and_committed_once(desk):
    asked = desk.gate.request("refund", ONE, key="k", user="sam", reason="It arrived broken.")
    approval, [change] = asked.approval, asked.approval.changes
    assert (asked.key, asked.status, change.after["refunded"]) == ("k", "awaiting_approval", 50)
    assert (approval.key, approval.requested_by, approval.request) == ("k", "sam", "It arrived broken.")
    assert (approval.thread_id, approval.run_id, approval.apid) == (None, None, None)
    assert desk.gate.request("refund", ONE, key="k", user="sam") == asked == desk.gate.resume("k")
    assert (desk.gate.approvals.pending(), desk.refunded) == ([approval], [0, 0, 0])

    desk.gate.approvals.approve(approval.id, by="mei")
    assert desk.refunded == [0, 0, 0]
    for done in (desk.gate.request("refund", ONE, key="k", user="sam"), desk.gate.resume("k"), desk.gate.cancel("k")):
        assert (done.status, done.result, done.approval, desk.refunded) == ("done", "refunded", None, [50, 0, 0])


@pytest.mark.parametrize("how", ["rejected", "expired", "cancelled"])
def test_a_call_that_is_not_approved_never_runs(desk, how):
    desk.define(refund, effect="database", approval=ApprovalPolicy("single", expires_in=3600))
    approval = desk.gate.request("refund", ONE, key="k").approval
    if how == "rejected":
        desk.gate.approvals.reject(approval.id, by="mei", reason="Too late.")
    elif how == "expired":
        desk.sql("UPDATE signoff_approvals SET expires_at = requested_at")
    else:
        desk.gate.cancel("k")
    ended = desk.gate.request("refund", ONE, key="k")
    assert ended.status == "rejected" and {"rejected": "Too late", "expired": "in time"}.get(how, how) in ended.error
    with pytest.raises(ApprovalClosedError):
        desk.gate.approvals.approve(approval.id, by="li")
    assert (desk.gate.recover(), desk.refunded) == ([], [0, 0, 0])


def test_a_changed_row_and_an_edit_each_ask_again_under_the_same_key(desk):
    first = desk.gate.request("refund", ONE, key="k").approval
    edited = desk.gate.approvals.approve(first.id, by="mei", args=ONE | {"amount": 20})
    assert desk.gate.request("refund", ONE, key="k").approval == edited
    desk.gate.approvals.approve(edited.id, by="mei")
    desk.sql("UPDATE orders SET total = 1")
    again = desk.gate.resume("k").approval
    assert (again.kind, again.args["amount"], desk.refunded) == ("changed", 20, [0, 0, 0])
    desk.gate.approvals.approve(again.id, by="mei")
    assert (desk.gate.request("refund", ONE, key="k").status, desk.refunded) == ("done", [20, 0, 0])


@pytest.mark.parametrize(
    ("tool", "args", "user", "cause"),
    [
        ("refund", {"order_id": 2, "amount": 5}, "sam", "other arguments"),
        ("refund", {"order_id": 1, "amount": "5"}, "sam", "other arguments"),
        ("look_up", {"order_id": 1, "amount": 5}, "sam", "another tool"),
        ("refund", {"order_id": 1, "amount": 5}, None, "another user"),
    ],
)
def test_a_key_names_one_call(desk, tool, args, user, cause):
    first = desk.gate.request("refund", {"order_id": 1, "amount": 5}, key="k", user="sam")
    with pytest.raises(InvalidInputError, match=cause):
        desk.gate.request(tool, args, key="k", user=user)
    assert desk.gate.request("refund", {"amount": 5, "order_id": 1}, key="k", user="sam") == first


def test_tenants_have_keys_of_their_own_and_the_tool_learns_who_asked(desk):
    def whoami(ctx: ToolContext) -> list:
        """Say who asked."""
        ctx.context["plan"] = "spoilt"
        return [ctx.user, ctx.tenant, ctx.context]

    desk.define(whoami)
    for tenant in ("north", "south", None):
        desk.gate.request("whoami", {}, key="k", user="sam", tenant=tenant, context={"plan": tenant})
    [north] = desk.gate.approvals.pending(tenant="north")
    desk.gate.approvals.approve(north.id, by="mei")
    assert desk.gate.resume("k", "north").result == ["sam", "north", {"plan": "north"}]
    assert desk.gate.resume("k").status == desk.gate.resume("k", "south").status == "awaiting_approval"
    with pytest.raises(NotFoundError, match="west"):
        desk.gate.resume("k", "west")


def test_a_round_waits_for_all_of_its_approvals_and_previews_in_order(desk):
    calls = [("look_up", ONE), ("refund", ONE), ("refund", ONE | {"amount": 5}), ("refund", {"order_id": "x"})]
    read, first, second, bad = desk.gate.request_all(calls, key="k")
    assert (read.status, read.approval, bad.error_type) == ("awaiting_approval", None, "invalid_arguments")
    assert (second.approval.changes[0].before["refunded"], second.approval.changes[0].after["refunded"]) == (50, 55)
    desk.gate.approvals.approve(first.approval.id, by="mei")
    assert (desk.gate.recover(), desk.gate.resume("k")[1].status) == ([], "awaiting_approval")
    desk.gate.approvals.approve(second.approval.id, by="mei")
    assert [result.result for result in desk.gate.recover()] == [100, "refunded", "refunded", None]
    assert (desk.gate.resume("k"), desk.refunded) == (desk.gate.request_all(calls, key="k"), [55, 0, 0])


def test_a_failure_is_stored_like_any_result(desk):
    for _ in range(2):
        failed = desk.gate.request("refund", ONE | {"amount": -1}, key="k")
        assert (failed.status, failed.error) == ("failed", "ValueError: The amount is below zero.")
    assert desk.gate.approvals.history() == []


def test_a_result_is_the_tools_own_value_and_then_its_json(desk):
    desk.define(lambda: {"total": Decimal("129.00"), "ids": (1, 2)}, name="sum_up", effect="read")
    assert desk.gate.request("sum_up", {}, key="k").result == {"total": Decimal("129.00"), "ids": (1, 2)}
    assert desk.gate.resume("k").result == {"total": Decimal("129.00"), "ids": [1, 2]}


def test_a_process_without_the_tool_can_reject_but_uses_up_nothing(desk):
    other = Gate(desk.location, ["calculate"])
    with pytest.raises(MissingToolError, match="calculate"):
        other.request("refund", ONE, key="a")
    approved, rejected = (desk.gate.request("refund", ONE, key=key).approval for key in "ab")
    other.approvals.approve(approved.id, by="mei")
    other.approvals.reject(rejected.id, by="mei")
    with pytest.raises(MissingToolError):
        other.resume("a")
    assert [(result.key, result.status) for result in other.recover()] == [("b", "rejected")]
    assert desk.pipeline.recover() == [] and desk.refunded == [50, 0, 0]


def test_without_tools_the_gate_has_the_registered_ones(desk, monkeypatch):
    monkeypatch.setitem(tool_registry._values, "look_up", desk.tools["look_up"])
    assert Gate(desk.location).request("look_up", ONE, key="a").result == 100
    with pytest.raises(MissingToolError):
        Gate(desk.location, []).request("look_up", ONE, key="b")


def test_a_gate_without_a_pipeline_decides_a_runs_approval(desk):
    [approval] = desk.pause(call("refund", order_id=1), "Done.")
    Gate(desk.location, []).approvals.approve(approval.id, by="mei")
    assert desk.gate.recover() == [] and desk.pipeline.recoverable() == ["t"]
    assert desk.pipeline.thread_events("t")[-1].type == "approval_decided"
    pipeline = desk.pipeline
    assert pipeline.approvals is pipeline.gate.approvals and pipeline.resume("t").status == "completed"


def test_a_second_caller_waits_for_the_first_and_gives_up_in_the_end(desk, monkeypatch):
    running, finish = threading.Event(), threading.Event()
    desk.define(lambda: running.set() or (finish.wait(60) and desk.send("mei")), name="slow", approval="auto")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(desk.gate.request, "slow", {}, key="k")
        running.wait()
        assert desk.gate.recover() == []
        with monkeypatch.context() as patched, pytest.raises(DatabaseBusyError):
            patched.setattr("signoff.gate.requests.WAIT_SECONDS", 0.05)
            desk.gate.resume("k")
        threading.Timer(0.05, finish.set).start()
        second = desk.gate.resume("k")
    assert (first.result().result, second.result, desk.sent) == ("sent", "sent", ["mei"])


def test_async_tools_run_on_the_callers_loop(desk):
    async def main():
        async def here() -> bool:
            """Whether this is the caller's loop."""
            return asyncio.get_running_loop() is loop

        loop, gate = asyncio.get_running_loop(), Gate(desk.location, [define_tool(here)])
        asked = await asyncio.gather(*(gate.arequest("here", {}, key="k") for _ in range(20)))
        [approval] = gate.approvals.pending()
        assert {each.approval.id for each in asked} == {approval.id}
        gate.approvals.approve(approval.id, by="mei")
        return await gate.aresume("k")

    assert asyncio.run(main()).result is True


def test_a_database_tool_cannot_request_a_call_of_its_own(desk):
    desk.define(lambda: desk.gate.request("refund", ONE, key="inner"), name="outer", effect="database")
    assert desk.gate.request("outer", {}, key="k").status == "failed"
    assert desk.gate.approvals.history() == []


@pytest.mark.parametrize(
    ("calls", "options", "error"),
    [
        ([], {}, "at least one"),
        (["refund"], {}, "pair"),
        ([("refund", [1])], {}, "must be a dict"),
        ([("refund", ONE)], {"key": " "}, "`key`"),
        ([("refund", ONE)], {"key": 7}, "`key`"),
        ([("refund", ONE)], {"tenant": ""}, "`tenant`"),
        ([("refund", ONE)], {"context": {"at": Decimal("1.10")}}, "JSON would change"),
        ([("refund", ONE)], {"context": {"text": "x" * 100_000}}, "limit"),
        (iter(lambda: ("refund", ONE), None), {}, "1,000 calls"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(desk, calls, options, error):
    with pytest.raises((InvalidInputError, LimitExceededError), match=error):
        desk.gate.request_all(calls, **{"key": "k"} | options)
    assert desk.sql("SELECT count(*) FROM signoff_rounds") == [(0,)]


def test_the_gate_loads_no_graph_model_or_crm(desk):
    program = f"""
import sys
from sqlalchemy import text
from signoff import Gate, ToolContext, tool

@tool(effect="database")
def refund(ctx: ToolContext) -> None:
    ctx.session.execute(text("UPDATE orders SET refunded = 1"))

UNUSED = ("langgraph", "langchain", "signoff.crm.", "signoff.runs", "alembic", "aiohttp", "rich", "jsonschema")
gate = Gate({desk.location!r})
gate.approvals.approve(gate.request("refund", {{}}, key="k").approval.id, by="mei")
gate.recover()
print([name for name in sys.modules if name.startswith(UNUSED)])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr, desk.refunded) == ("[]\n", "", [1, 1, 1])


def test_a_tool_cannot_take_the_place_of_another_with_its_name(tmp_path):
    write, read = define_tool(refund, effect="database"), define_tool(refund, effect="read")
    with pytest.raises(InvalidInputError, match="Two tools are named 'refund'"):
        Gate(tmp_path / "shop.sqlite", [write, read])
    assert Gate(tmp_path / "shop.sqlite", [write, write]).config.tools.offered() == [write]


def test_a_request_that_gives_the_function_is_told_to_give_its_name(desk):
    with pytest.raises(InvalidInputError, match="does not take the function"):
        desk.gate.request(refund, ONE, key="k")
