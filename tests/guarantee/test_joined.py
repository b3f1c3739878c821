"""Kills and races, with a tool that calls the app's own SQLAlchemy or Django code."""

import pytest

from tests.guarantee import audit
from tests.guarantee.clients import client_of
from tests.guarantee.killing import kills, playing
from tests.guarantee.processes import Nursery
from tests.guarantee.racing import races_of

WAYS = ("joined-sync", "joined-async", "joined-django")
pytestmark = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(scope="module")
def nursery():
    with Nursery(WAYS) as started:
        yield started


def hooks(bank, thread):
    return sum(map(len, bank.witnessed(thread, "hook").values()))


def test_a_kill_at_any_point_pays_once_and_mails_at_most_once(nursery, bank, way):
    killed_at = set()
    with nursery.child(bank, way) as survivor:
        for _, thread, point in kills(nursery, bank, way, playing("approved"), points=("tool", "committed", "sending")):
            if point is None:
                break
            killed_at.add(point)
            audit.check_gate(bank, thread, finished=False)
            had_paid, had_mailed = bank.paid(thread), hooks(bank, thread)
            assert had_mailed <= len(had_paid)
            survivor.call("play", thread, "approved", True)
            audit.check_gate(bank, thread)
            assert (bank.paid(thread), hooks(bank, thread)) == ([50], had_mailed if had_paid else 1)
    assert (killed_at, hooks(bank, thread)) == ({"tool", "committed", "sending"}, 1)


@pytest.mark.parametrize("rival", ["resume", "cancel"])
def test_a_resume_against_another_process(nursery, bank, way, rival):
    client = client_of(bank, "gate")

    def prepare(thread):
        client.decide(client.request(thread, ["pay"])[0].approval.id, "approve")
        return ("resume", thread), (rival, thread)

    ended = set()
    for thread, resumed, _ in races_of(nursery, bank, way)(prepare):
        ended.add((resumed[0].status, len(bank.paid(thread)), hooks(bank, thread)))
        audit.check_gate(bank, thread)
    assert ended == {("done", 1, 1)} | ({("rejected", 0, 0)} if rival == "cancel" else set())
