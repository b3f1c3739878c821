"""An undo commits once and whole, through kills and against another undo of the same write."""

import itertools

import pytest

from tests.guarantee.clients import client_of
from tests.guarantee.racing import races_of


@pytest.fixture
def client(bank):
    return client_of(bank, "gate")


def tip(client, thread):
    return client.request(thread, ["tip"])[0].receipt.id


def state(bank, thread):
    """The wallet's balance, its payouts, and how many undos have committed."""
    [(balance,)] = bank.read("SELECT balance FROM wallets WHERE id = ?", thread)
    return balance, bank.paid(thread), len(bank.gate.receipts.list(tool="signoff_undo", tenant=thread))


WRITTEN, UNDONE = (950, [50], 0), (1000, [], 1)


def test_a_kill_at_any_point_leaves_all_of_an_undo_or_none(nursery, bank, client):
    left = set()
    for number in itertools.count():
        bank.open_wallet(thread := f"t{number}")
        receipt = tip(client, thread)
        with nursery.child(bank, "gate") as child:
            kind, value = child.begin("undo", receipt, then="die", at=number).report()
        if kind != "trapped":
            break
        assert state(bank, thread) in (WRITTEN, UNDONE)
        left.add(state(bank, thread) == UNDONE)
        if number % 2:
            client.recover()
        assert (client.undo(receipt), state(bank, thread)) == ("done", UNDONE)
    assert (value, left) == ("done", {False, True})


def test_of_two_approved_undos_in_two_processes_one_commits(nursery, bank, client):
    def prepare(thread):
        receipt = tip(client, thread)
        asked = [bank.gate.undo(receipt, user=user) for user in ("sam", "kim")]
        for call in asked:
            bank.approvals.approve(call.approval.id, by="mei")
        return [("undo", receipt, user) for user in ("sam", "kim")]

    for thread, *statuses in races_of(nursery, bank, "gate")(prepare):
        assert (sorted(statuses), state(bank, thread)) == (["done", "failed"], UNDONE)
