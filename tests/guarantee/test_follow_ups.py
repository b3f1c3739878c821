"""A follow-up is made if and only if its write commits, wherever the process is killed."""

from signoff import Gate, ToolContext
from signoff.tools.definition import define_tool
from tests.guarantee.killing import kills


def gate_of(bank):
    def pay_and_notify(wallet: str, ctx: ToolContext) -> str:
        """Pay, and tell the owner."""
        ctx.after_commit("notify", wallet=wallet, ref=f"{wallet}.letter")
        return bank.pay(wallet, wallet, ctx)

    return Gate(bank.location, [*bank.tools, define_tool(pay_and_notify, effect="database")])


def resume(client, wallet):
    return gate_of(client.bank).resume(wallet).status


def test_a_kill_at_any_point_sends_one_letter_for_one_payment(nursery, bank):
    gate, killed_at = gate_of(bank), set()

    def prepare(wallet, _):
        gate.approvals.approve(gate.request("pay_and_notify", {"wallet": wallet}, key=wallet).approval.id, by="mei")
        return "apply", resume, wallet

    for _, wallet, point in kills(nursery, bank, "gate", prepare):
        assert bank.paid(wallet) or not bank.witnessed(wallet, "letter")
        gate.recover()
        gate.recover()
        [follow_up] = gate.resume(wallet).follow_ups
        letters = bank.witnessed(wallet, "letter")[f"{wallet}.letter"]
        if follow_up.approval:  # it was killed between the intent and the result, so only a person can know
            assert (follow_up.approval.kind, len(letters) <= 1) == ("outcome_unknown", True)
        else:
            assert (follow_up.status, len(letters)) == ("done", 1)
        assert bank.paid(wallet) == [50]
        killed_at.add(point)
    assert {"tool", "sending", "sent"} <= killed_at
