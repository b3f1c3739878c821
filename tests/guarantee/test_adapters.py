"""The kills and races, through an agent of each framework and under each of LangGraph's durability modes."""

import itertools

import pytest

from signoff import ApprovalClosedError, InvalidInputError
from tests.guarantee import audit
from tests.guarantee.bank import plan
from tests.guarantee.clients import STORIES, client_of
from tests.guarantee.killing import kills, playing
from tests.guarantee.processes import Nursery
from tests.guarantee.racing import races_of

SAVING = ["middleware-sync", "middleware-async", "node-sync", "node-async", "middleware-nested"]
"""These have saved the model's reply before the gate sees it."""
ON_EXIT = ["middleware-exit", "node-exit", "toolset"]
KILLS = [
    *itertools.product([*SAVING, *ON_EXIT], ["approved"]),
    *itertools.product([*SAVING, "toolset", "toolset-async"], ["auto"]),
    ("middleware-sync", "mixed"),
    ("node-exit", "changed"),
    ("toolset", "external"),
]


@pytest.fixture(scope="module")
def nursery():
    # Pydantic AI keeps the event loop of `run_sync`, and forked children must not share one.
    with Nursery(("middleware-async", "node-sync", "toolset-async")) as started:
        yield started


def through(*ways):
    """Each way on SQLite, and the first on PostgreSQL too. `test_direct_requests` has the rest for that."""
    return pytest.mark.parametrize(
        ("database", "way"), [("postgres", ways[0]), *(("sqlite", way) for way in ways)], indirect=["database"]
    )


@pytest.mark.parametrize(
    ("database", "way", "story"),
    [("postgres", "middleware-async", "auto"), *(("sqlite", *kill) for kill in KILLS)],
    indirect=["database"],
)
def test_a_kill_at_any_point_is_recovered_by_another_process(nursery, bank, way, story):
    client, killed_at = client_of(bank, way), []
    for number, thread, point in kills(nursery, bank, way, playing(story)):
        if point is None:
            break
        killed_at.append(point)
        if number % 2:
            client.recover()
        client.play(thread, story, after_crash=True)
        assert (bank.paid(thread), audit.unbalanced(bank)) == (STORIES[story].paid, [])
        if way in SAVING:
            audit.check_gate(bank, thread)
        elif way != "toolset":  # the approval of a reply that was never saved has been withdrawn
            assert (client.recover(), bank.approvals.pending(tenant=thread)) == ([], [])
        else:
            approved = [each for each in bank.approvals.history(tenant=thread) if each.state == "approved"]
            assert sum(map(len, bank.witnessed(thread, "letter").values())) <= len(approved)
    audit.check_gate(bank, thread)
    assert {"commit", "committed", "model"} <= set(killed_at) or not bank.database.path


@through("middleware-exit", "node-exit")
def test_a_mode_that_cannot_keep_an_unasked_write_to_once_refuses_it(bank, way):
    bank.open_wallet("t")
    client = client_of(bank, way)
    with pytest.raises(InvalidInputError, match='Use durability="async" or "sync"'):
        client.play("t", "auto")
    assert (client.recover(), bank.paid("t")) == ([], [])


@through("middleware-sync", "middleware-exit", "node-async", "toolset")
def test_two_processes_that_go_on_at_once_commit_once(nursery, bank, way):
    client = client_of(bank, way)

    def prepare(thread):
        client.decide(
            client.start(thread, plan(thread, ["pay", "tip"] if "exit" not in way else ["pay"]))[0]["id"], "approve"
        )
        return [("resume", thread)] * 2

    for thread, one, other in races_of(nursery, bank, way)(prepare):
        assert (one, other, bank.paid(thread)) == ([], [], [50] if "exit" in way else [50, 50])
        audit.check_gate(bank, thread)


@through("middleware-async", "node-sync", "node-exit", "toolset")
def test_of_the_hosts_approval_and_the_inboxs_rejection_one_wins(nursery, bank, way):
    client, ended = client_of(bank, way), set()

    def prepare(thread):
        [asked] = client.start(thread, plan(thread, ["pay"]))
        return ("answer", thread, [{"type": "approve", "by": "ada"}]), ("decide", asked["id"], "reject")

    for thread, answered, rejected in races_of(nursery, bank, way)(prepare):
        assert answered == [] and bank.paid(thread) == ([50] if isinstance(rejected, ApprovalClosedError) else [])
        ended.add(len(bank.paid(thread)))
        audit.check_gate(bank, thread)
    assert ended == {0, 1}
