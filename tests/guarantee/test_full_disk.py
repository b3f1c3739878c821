"""The disk fills up at each commit in turn, and stays full for the process that met it."""

import itertools
import re

import pytest

from tests.guarantee import audit
from tests.guarantee.bank import plan
from tests.guarantee.clients import STORIES, client_of
from tests.guarantee.errands import finish_slow_run, resume_beside_a_slow_run
from tests.guarantee.processes import wait_until

COMMITS = ("commit",)


def says_why(error):
    return re.search("disk I/O error|disk is full|No space left", str(error))


@pytest.mark.parametrize(
    ("way", "story", "fullness", "finisher"),
    [
        ("pipeline", "mixed", "full", "another process"),
        ("pipeline", "approved", "nearly full", "the same process"),
        ("pipeline-async", "external", "full", "the same process"),
        ("graph-sync", "approved", "nearly full", "another process"),
        ("subgraph-exit", "approved", "full", "another process"),
    ],
)
def test_a_full_disk_loses_nothing_and_the_run_goes_on_later(nursery, bank, way, story, fullness, finisher):
    client, failures = client_of(bank, way), 0
    with nursery.child(bank, way) as child:
        for number in itertools.count():
            thread = f"t{number}"
            bank.open_wallet(thread)
            if bank.database.path:  # so that the log has to grow
                bank.read("PRAGMA wal_checkpoint(TRUNCATE)")
            if child.begin("play", thread, story, then=fullness, at=number, points=COMMITS).report().kind == "done":
                break
            kind, error = child.report()
            assert kind == "done" or says_why(error), error
            failures += kind == "raised"
            audit.check(client, thread, finished=False)
            if finisher == "another process":
                client.play(thread, story, after_crash=True)
            child.call("free_disk")
            if finisher == "the same process":
                child.call("play", thread, story, True)
            audit.check(client, thread)
            assert (bank.pipeline.status(thread).status, bank.paid(thread)) == ("completed", STORIES[story].paid)
    assert failures >= 8
    if bank.database.path:
        assert bank.read("PRAGMA integrity_check") == [("ok",)]


def test_giving_up_one_run_does_not_give_up_the_processs_others(nursery, bank):
    client = client_of(bank, "pipeline")
    bank.open_wallet("t")
    client.decide(bank.agent.run(plan("t", ["pay"]), "t").approvals[0].id, "approve")
    with nursery.child(bank) as child:
        errand = resume_beside_a_slow_run, "t", "slow", plan("slow")
        child.begin("apply", *errand, then="full", at=1, points=COMMITS).report()
        assert says_why(child.report().value)
        child.call("free_disk")
        assert "slow" not in bank.pipeline.recoverable()
        assert child.call("recoverable") == ["t"]
        child.call("apply", finish_slow_run)
        wait_until(lambda: bank.pipeline.recoverable() == ["t"])
        assert (client.recover(), bank.paid("t"), bank.pipeline.status("slow").status) == (["t"], [50], "completed")
