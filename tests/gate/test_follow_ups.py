"""`ctx.after_commit`: external calls that a write queues."""

import asyncio
import uuid
from contextlib import suppress
from decimal import Decimal

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

from signoff import ApprovalPolicy, Gate, InvalidInputError, Rule, ToolContext, limits
from signoff.gate import requests
from signoff.testing import call
from tests.desk import refund


def refund_and_tell(order_id: int, ctx: ToolContext) -> str:
    """Refund, and write to the customer."""
    ctx.after_commit("send", to=ctx.session.execute(text("SELECT name FROM people")).scalar_one())
    return refund(order_id, ctx)


@pytest.fixture
def desk(desk):
    desk.sql("CREATE TABLE people (name TEXT, api_key TEXT)")
    desk.sql("INSERT INTO people VALUES ('mei', 'sk-hush-hush')")
    desk.define(refund_and_tell, effect="database")
    return desk


def ask(desk, tool="refund_and_tell", **args):
    return desk.gate.request(tool, args or {"order_id": 1}, key="k", user="li", tenant=None)


def approved(desk, asked):
    desk.gate.approvals.approve(asked.approval.id, by="mei")
    return desk.gate.resume("k")


def test_is_shown_with_the_write_and_made_once_after_it(desk):
    def send(to: str, ctx: ToolContext) -> str:
        """Send a letter."""
        desk.sent.append((to, ctx.user, desk.refunded))
        return "sent"

    desk.define(send)
    asked = ask(desk)
    [shown] = desk.gate.approvals.pending()
    assert [(each.tool, each.args) for each in shown.follow_ups] == [("send", {"to": "mei"})]
    assert (list(shown.counts), len(shown.changes), desk.sent) == (["orders"], 1, [])
    done = approved(desk, asked)
    assert [(each.status, each.result) for each in done.follow_ups] == [("done", "sent")]
    assert (desk.gate.resume("k"), desk.gate.recover()) == (done, [])
    assert desk.sent == [("mei", "li", [50, 0, 0])]


def test_is_never_made_after_a_rejection_or_a_failure_of_its_round(desk):
    desk.gate.approvals.reject(ask(desk).approval.id, by="mei")
    desk.define(refund_and_tell, effect="database", approval="auto")
    desk.define(refund, effect="database", approval="auto")
    desk.define(desk.send, approval="auto")
    calls = [("refund_and_tell", {"order_id": 1}), ("refund", {"order_id": 2, "amount": -1})]
    assert [each.status for each in desk.gate.request_all(calls, key="both")] == ["failed", "failed"]
    desk.gate.recover()
    assert (desk.gate.resume("k").status, desk.sent) == ("rejected", [])


@pytest.mark.parametrize("whose", ["the tool's", "the app's"])
def test_goes_with_the_savepoint_or_the_writes_that_are_rolled_back(desk, whose):
    pay = text("UPDATE orders SET refunded = refunded + 1 WHERE id = 1")

    def stumble(order_id: int, ctx: ToolContext) -> None:
        """Pay four times, and take two back."""
        session = ctx.session if whose == "the tool's" else Session(ctx.database.engine)
        session.execute(pay)
        ctx.after_commit("send", to="committed")
        session.commit()
        session.execute(pay)
        ctx.after_commit("send", to="rolled back")
        session.rollback()
        for name in ("released", "undone"):
            nested = session.begin_nested()
            session.execute(pay)
            ctx.after_commit("send", to=name)
            nested.commit() if name == "released" else nested.rollback()
        session.commit()
        with suppress(KeyError), ctx.session.begin_nested():
            ctx.after_commit("send", to="before any statement")
            raise KeyError

    desk.define(stumble, effect="database")
    assert approved(desk, ask(desk, "stumble")).status == "done"
    assert (desk.refunded, desk.sent) == ([2, 0, 0], ["committed", "released"])


def test_an_amount_keeps_its_digits(desk):
    def charge(amount: Decimal) -> None:
        """Charge a card."""
        desk.sent.append(str(amount))

    def bill_amount(order_id: int, ctx: ToolContext) -> None:
        """Bill."""
        ctx.after_commit(charge, amount=Decimal("1.10"))

    desk.define(charge)
    desk.define(bill_amount, effect="database")
    assert (approved(desk, ask(desk, "bill_amount")).status, desk.sent) == ("done", ["1.10"])


def test_another_argument_asks_again(desk):
    asked = ask(desk)
    desk.sql("UPDATE people SET name = 'eve'")
    again = approved(desk, asked)
    assert 'to was to be "mei" when approved and would now be "eve"' in again.approval.note
    assert (desk.sent, desk.refunded, again.approval.follow_ups[0].args) == ([], [0, 0, 0], {"to": "eve"})
    assert (approved(desk, again).status, desk.sent) == ("done", ["eve"])


@pytest.mark.parametrize(("before", "after"), [("a", "ab"), ("ab", "a"), ("ab", "ba"), ("", "a"), ("a", "")])
def test_one_more_one_fewer_or_another_order_asks_again(desk, before, after):
    names = [before]

    def tell_all(order_id: int, ctx: ToolContext) -> str:
        """Refund, and write to everyone."""
        for name in names[-1]:
            ctx.after_commit(desk.send, to=name)
        return refund(order_id, ctx)

    desk.define(tell_all, effect="database")
    asked = ask(desk, "tell_all")
    names.append(after)
    again = approved(desk, asked)
    assert (again.approval.kind, desk.sent) == ("changed", [])
    assert (approved(desk, again).status, desk.sent) == ("done", list(after))


@pytest.fixture
def invoices(desk):
    number = "SERIAL" if "://" in str(desk.location) else "INTEGER"
    desk.sql(f"CREATE TABLE invoices (id {number} PRIMARY KEY, code TEXT)")
    desk.swapped = False

    def bill(ctx: ToolContext) -> None:
        """Make an invoice, and mail it."""
        code, add = str(uuid.uuid4()), text("INSERT INTO invoices (code) VALUES (:code) RETURNING id")
        number = ctx.session.execute(add, {"code": code}).scalar_one()
        code = str(uuid.uuid4()) if desk.swapped else code
        ctx.after_commit("mail", number=number, body={"subject": f"Invoice {number}", "link": f"/pay/{code}"})

    def mail(number: int, body: dict[str, str]) -> None:
        """Mail an invoice."""
        desk.sent.append((number, *body.values()))

    desk.define(bill, effect="database")
    desk.define(mail)
    return desk.gate.request("bill", {}, key="k")


def test_arguments_follow_the_new_rows_key_and_random_values(desk, invoices):
    assert invoices.approval.follow_ups[0].generated == ["number", "body"]
    desk.sql("INSERT INTO invoices (code) VALUES ('by someone else')")
    assert approved(desk, invoices).status == "done"
    [(number, code)] = desk.sql("SELECT id, code FROM invoices WHERE code != 'by someone else'")
    assert desk.sent == [(number, f"Invoice {number}", f"/pay/{code}")]


def test_a_random_value_that_is_no_longer_the_rows_asks_again(desk, invoices):
    desk.swapped = True
    assert (approved(desk, invoices).approval.kind, desk.sent) == ("changed", [])


def test_secret_argument_is_masked_for_the_approver_and_whole_for_the_tool(desk):
    def rotate(ctx: ToolContext) -> None:
        """Have the key revoked."""
        ctx.after_commit(revoke, api_key=ctx.session.execute(text("SELECT api_key FROM people")).scalar_one())

    def revoke(api_key: str) -> None:
        """Revoke a key."""
        desk.sent.append(api_key)

    desk.define(rotate, effect="database")
    desk.define(revoke)
    asked = desk.gate.request("rotate", {}, key="k")
    assert "hush" not in asked.model_dump_json() + str(desk.sql("SELECT * FROM signoff_approvals"))
    assert (asked.approval.note, approved(desk, asked).status, desk.sent) == (None, "done", ["sk-hush-hush"])


def test_gates_own_secret_is_not_stored_or_told_as_a_difference(desk):
    def remind(ctx: ToolContext) -> None:
        """Have the PIN sent."""
        ctx.after_commit(send_pin, pin=ctx.session.execute(text("SELECT api_key FROM people")).scalar_one())

    def send_pin(pin: str) -> None:
        """Send a PIN."""

    desk.define(remind, effect="database")
    desk.define(send_pin)
    gate = Gate(desk.location, desk.tools.values(), secrets=["people.pin"])
    gate.approvals.approve(gate.request("remind", {}, key="k").approval.id, by="mei")
    desk.sql("UPDATE people SET api_key = 'hush-2'")
    assert gate.resume("k").approval.kind == "changed"
    assert "hush" not in str(desk.sql("SELECT * FROM signoff_approvals"))


def test_its_own_approval_masks_a_secret_too_and_no_edit_sends_the_mask(desk):
    def rotate(ctx: ToolContext) -> None:
        """Have the key revoked."""
        ctx.after_commit(revoke, api_key="sk-hush-hush", why="old")

    def revoke(api_key: str, why: str) -> None:
        """Revoke a key."""
        desk.sent.append(api_key)

    desk.define(rotate, effect="database", approval="auto")
    desk.define(revoke)
    [asked] = desk.gate.request("rotate", {}, key="k").follow_ups
    assert "hush" not in asked.model_dump_json()
    with pytest.raises(InvalidInputError, match="masked secret"):
        desk.gate.approvals.approve(asked.approval.id, by="mei", args=asked.approval.args | {"why": "leaked"})
    assert (approved(desk, asked).follow_ups[0].status, desk.sent) == ("done", ["sk-hush-hush"])


@pytest.mark.parametrize("stricter", ["policy", "rule", "unapproved write"])
def test_asks_for_itself_unless_the_writes_approval_covers_it(desk, stricter):
    rules = [Rule(ApprovalPolicy("single", role="legal"), tool="send")] if stricter == "rule" else []
    if stricter == "policy":
        desk.define(desk.send, approval=ApprovalPolicy("single", role="legal"))
    elif not rules:
        desk.define(refund_and_tell, effect="database", approval="auto")
    gate = Gate(desk.location, desk.tools.values(), rules=rules)
    if asked := gate.request("refund_and_tell", {"order_id": 1}, key="k").approval:
        gate.approvals.approve(asked.id, by="mei")
    [waiting] = gate.resume("k").follow_ups
    assert (waiting.approval.args, desk.refunded, desk.sent) == ({"to": "mei"}, [50, 0, 0], [])
    gate.approvals.approve(waiting.approval.id, by="ana", roles=["legal"])
    assert ([each.status for each in gate.recover()], desk.sent) == (["done"], ["mei"])


def test_its_failure_leaves_the_write_done(desk, caplog):
    def send(to: str) -> None:
        """Send a letter."""
        raise ValueError("No such address")

    desk.define(send)
    done = approved(desk, ask(desk))
    assert (done.status, done.follow_ups[0].status, desk.refunded) == ("done", "failed", [50, 0, 0])
    assert "No such address" in done.follow_ups[0].error and "No such address" in caplog.text


@pytest.mark.parametrize(
    ("tool", "args", "cause"),
    [
        ("nothing", {}, "nothing"),
        ("refund", {"order_id": 1}, "takes an external tool"),
        ("send", {"two": "mei"}, "The follow-up send cannot take its arguments"),
        ("send", {"to": "mei"}, "may queue 2 follow-ups"),
    ],
)
def test_a_bad_one_fails_the_write_before_anyone_is_asked(desk, monkeypatch, tool, args, cause):
    def careless(order_id: int, ctx: ToolContext) -> None:
        """Queue something."""
        for _ in range(3):
            ctx.after_commit(tool, **args)

    monkeypatch.setattr(limits, "MAX_FOLLOW_UPS", 2)
    desk.define(careless, effect="database")
    failed = ask(desk, "careless")
    assert failed.status == "failed" and cause in failed.error


def test_only_a_database_tool_can_queue_one(desk):
    desk.define(refund_and_tell, effect="read")
    assert "works only in a tool with effect='database'" in ask(desk).error


class Crash(BaseException):
    pass


@pytest.mark.parametrize("way", ["resume", "aresume", "recover"])
@pytest.mark.parametrize("crashed", [False, True])
def test_a_run_makes_it_before_the_model_goes_on(desk, monkeypatch, way, crashed):
    async def send(to: str) -> None:
        """Send a letter."""
        desk.sent.append((to, len(desk.model.requests)))

    def crash(*_):
        raise Crash

    desk.define(send)
    [asked] = desk.pause(call("refund_and_tell", order_id=1), "Done.")
    desk.approvals.approve(asked.id, by="mei")
    if crashed:
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(requests.DirectCaller, "go_on", crash)
            desk.pipeline.resume("t")
        assert (desk.refunded, desk.sent) == ([50, 0, 0], [])
    result = getattr(desk.pipeline, way)(*([] if way == "recover" else ["t"]))
    if way == "aresume":
        asyncio.run(result)
    assert (desk.pipeline.status("t").status, desk.refunded, desk.sent) == ("completed", [50, 0, 0], [("mei", 1)])
