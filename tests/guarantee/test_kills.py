"""SIGKILL before and after each commit of a run, a decision and a resume, and inside the model and the tools."""

import itertools

import pytest

from signoff.persistence.sqlite.connection import Connection
from tests.guarantee import audit
from tests.guarantee.bank import Bank, plan
from tests.guarantee.clients import STORIES, WAYS, client_of
from tests.guarantee.killing import EVERY_KILL, kills

_OTHER_STORIES = itertools.cycle(story for story in STORIES if story not in ("approved", "mixed"))
SAMPLE = [("pipeline", story) for story in STORIES]
SAMPLE += [(way, story) for way in WAYS[1:] for story in ("approved", "mixed", next(_OTHER_STORIES))]


def stride(bank, way, story):
    """Every how many points to kill. The strides are odd, so that kills fall both before and after commits."""
    on_sqlite = bank.database.path is not None
    if EVERY_KILL or (way, story) == ("pipeline", "approved"):
        return 1
    if way == "pipeline":
        return 1 if on_sqlite else 5
    if way.endswith(("graph-async", "graph-sync")):  # a checkpoint at every step doubles the points
        return 11 if on_sqlite else 23
    return 5 if on_sqlite else 11


@pytest.mark.parametrize(("way", "story"), list(itertools.product(WAYS, STORIES)) if EVERY_KILL else SAMPLE)
def test_a_kill_at_any_point_is_recovered_by_another_process(nursery, bank, way, story, record_property):
    client, step = client_of(bank, way), stride(bank, way, story)
    first = (WAYS.index(way) + list(STORIES).index(story)) % step

    def prepare(thread, number):
        if number % 3 == 0:  # so that recovery also meets the checkpoint of an earlier turn
            client.start(thread, plan(thread))
        return "play", thread, story

    killed_at = []
    for number, thread, point in kills(nursery, bank, way, prepare, first=first, step=step):
        if point is None:
            break
        killed_at.append(point)
        audit.check(client, thread, finished=False)
        asked = client.play(thread, story, after_crash=True)
        audit.check(client, thread)
        assert (bank.pipeline.status(thread).status, bank.paid(thread)) == ("completed", STORIES[story].paid)
        assert len(bank.pipeline.runs(thread_id=thread)) == 1 + (number % 3 == 0)
        assert sum(len(bought) - 1 for bought in bank.witnessed(thread, "reply").values()) <= 1
        if point in ("sending", "sent"):
            assert asked == ([] if story == "idempotent" else ["outcome_unknown"])
        if story == "changed":
            assert bank.approvals.history(thread)[0].kind == "changed"
    audit.check(client, thread)
    if step == 1:
        assert min(killed_at.count("commit"), killed_at.count("committed")) >= 5
    record_property("kills", len(killed_at))


def test_a_kill_during_cancel_leaves_the_run_paused_or_cancelled(nursery, bank):
    client, seen = client_of(bank, "pipeline"), set()

    def prepare(thread, _):
        client.start(thread, plan(thread, ["pay", "notify"]))
        return "cancel", thread

    for _, thread, point in kills(nursery, bank, "pipeline", prepare):
        if point is None:
            break
        assert client.recover() == []
        audit.check_state(client, thread)
        seen.add(bank.pipeline.status(thread).status)
        assert (client.cancel(thread), bank.paid(thread)) == ("cancelled", [])
        audit.check(client, thread)
    assert seen == {"awaiting_approval", "cancelled"}


def test_writes_decisions_and_intents_are_synced_to_disk(sqlite_database, tmp_path, monkeypatch):
    """A kill cannot show this, since the operating system outlives it."""
    bank, commit, synced = Bank(sqlite_database, tmp_path).create_tables(), Connection.commit, []
    counts = """SELECT (SELECT count(*) FROM payouts), (SELECT count(*) FROM signoff_decisions),
        (SELECT count(*) FROM signoff_journal WHERE kind = 'intent')"""

    def watched_commit(connection):
        before = bank.read(counts)
        full = connection.execute("PRAGMA synchronous").fetchone() == (2,)
        commit(connection)
        if bank.read(counts) != before:
            synced.append(full)

    bank.open_wallet("t")
    monkeypatch.setattr(Connection, "commit", watched_commit)
    client_of(bank, "pipeline").play("t", "mixed")
    assert synced == [True] * 6  # three decisions, the two rounds of writes, and the intent
