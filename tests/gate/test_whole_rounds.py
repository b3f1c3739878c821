"""A round's calls belong together."""

import pytest

from signoff import ToolContext
from signoff.testing import call
from tests.desk import refund

DEBIT, CREDIT = ("refund", {"order_id": 1}), ("refund", {"order_id": 2})
TIP, MAIL, PING = ("tip", {"order_id": 3}), ("send", {"to": "mei"}), ("ping", {"to": "li"})


class Rounds:
    """One round, requested directly or through a model's reply."""

    def __init__(self, desk, through):
        self.desk, self.through, self.closed = desk, through, False
        desk.define(refund, name="tip", effect="database", approval="auto")
        desk.define(desk.send, name="ping", approval="auto")
        desk.define(self.fragile, effect="database")

    def fragile(self, ctx: ToolContext) -> str:
        """Refund order 2, unless the shop has closed."""
        assert not self.closed, "closed"
        return refund(2, ctx)

    def request(self, *calls):
        if self.through == "gate":
            self.desk.gate.request_all(calls, key="k")
        else:
            self.desk.agent([call(name, **args) for name, args in calls], "Done.").run("Hi", "t")
        return self.desk.approvals.pending()

    def decide(self, approve=(), reject=()):
        for approval in approve:
            self.desk.approvals.approve(approval.id, by="mei")
        for approval in reject:
            self.desk.approvals.reject(approval.id, by="mei")
        self.desk.pipeline.recover()
        return self.desk.approvals.pending()

    @property
    def errors(self):
        if self.through == "gate":
            return [result.error_type for result in self.desk.gate.resume("k")]
        events = self.desk.pipeline.thread_events("t")
        results = {event.call_id: event.result.error_type for event in events if event.type == "tool_end"}
        return [results[each.call_id] for event in events if event.type == "step_end" for each in event.tool_calls]


@pytest.fixture(params=["gate", "run"])
def rounds(request, desk):
    return Rounds(desk, request.param)


def test_nothing_commits_while_one_call_is_asked_again_and_the_others_keep_their_approval(desk, rounds):
    asked = rounds.request(DEBIT, TIP, PING, CREDIT)
    desk.sql("UPDATE orders SET total = 1 WHERE id = 2")
    [again] = rounds.decide(approve=asked)
    assert (again.kind, again.args["order_id"], desk.refunded, desk.sent) == ("changed", 2, [0, 0, 0], [])
    assert (rounds.decide(approve=[again]), desk.refunded, desk.sent) == ([], [50, 50, 50], ["li"])


def test_all_the_calls_that_changed_are_asked_again_at_once(desk, rounds):
    asked = rounds.request(DEBIT, CREDIT)
    desk.sql("UPDATE orders SET total = 1")
    assert [again.kind for again in rounds.decide(approve=asked)] == ["changed", "changed"]


def test_a_write_that_fails_takes_the_other_writes_and_the_later_mail_with_it(desk, rounds):
    asked = rounds.request(PING, DEBIT, MAIL, ("fragile", {}), TIP, ("look_up", {"order_id": 1}))
    rounds.closed = True
    assert (rounds.decide(approve=asked), desk.refunded, desk.sent) == ([], [0, 0, 0], ["li"])
    assert rounds.errors == [None, "round_failed", "round_failed", "tool_error", "round_failed", None]


@pytest.mark.parametrize("bad", [("fragile", {}), ("refund", {"order_id": "x"})], ids=["trial", "arguments"])
def test_nobody_is_asked_about_what_a_failed_write_rules_out(desk, rounds, bad):
    rounds.closed = True
    [debit] = rounds.request(TIP, bad, MAIL, PING, DEBIT)
    assert (rounds.decide(approve=[debit]), desk.refunded, desk.sent) == ([], [50, 0, 0], [])
    assert [rounds.errors[index] for index in (0, 2, 3)] == ["round_failed"] * 3


def test_an_approved_write_does_not_commit_without_its_partner_that_can_no_longer_run(desk, rounds):
    def fragile(reason: str) -> None:
        """The next version needs an argument."""

    asked = rounds.request(DEBIT, ("fragile", {}))
    desk.define(fragile, effect="database")
    assert (rounds.decide(approve=asked), desk.refunded) == ([], [0, 0, 0])
    assert rounds.errors == ["round_failed", "invalid_arguments"]


def test_after_a_rejection_the_approved_calls_run_and_the_later_unasked_ones_ask(desk, rounds):
    debit, credit = rounds.request(PING, DEBIT, CREDIT, TIP, PING)
    tip, ping = rounds.decide(approve=[credit], reject=[debit])
    assert (tip.tool, tip.changes[0].after["id"], ping.tool) == ("tip", 3, "ping") and "not approved" in tip.note
    assert (rounds.decide(approve=[tip], reject=[ping]), desk.refunded, desk.sent) == ([], [0, 50, 50], ["li"])
