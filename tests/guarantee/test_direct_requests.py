"""The kills, races and random sequences, against a gate with no run around it."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from signoff import ApprovalClosedError, NotFoundError
from tests.guarantee import audit, traps
from tests.guarantee.clients import STORIES, client_of
from tests.guarantee.killing import kills, playing
from tests.guarantee.machines import KILLS, TOOLS, Worker, run_machine
from tests.guarantee.processes import wait_until
from tests.guarantee.racing import races_of


@pytest.fixture
def client(bank):
    return client_of(bank, "gate")


@pytest.fixture
def races(nursery, bank):
    return races_of(nursery, bank, "gate")


def statuses(results):
    return [result.status for result in results]


def asked(client, thread, tool="pay"):
    return client.request(thread, [tool])[0].approval.id


def effects(bank, thread):
    return len(bank.paid(thread)) + sum(map(len, bank.witnessed(thread, "letter").values()))


@pytest.mark.parametrize(("way", "story"), [*(("gate", story) for story in STORIES), ("gate-async", "approved")])
def test_a_kill_at_any_point_is_recovered_by_another_process(nursery, bank, way, story):
    client, killed_at = client_of(bank, way), []
    step = 1 if bank.database.path or story == "approved" else 3
    for number, thread, point in kills(nursery, bank, way, playing(story), step=step):
        if point is None:
            break
        killed_at.append(point)
        audit.check_gate(bank, thread, finished=False)
        if number % 2:
            client.recover()
        again = client.play(thread, story, after_crash=True)
        audit.check_gate(bank, thread)
        assert (bank.paid(thread), client.recover()) == (STORIES[story].paid, [])
        if point in ("sending", "sent"):
            assert again == ([] if story == "idempotent" else ["outcome_unknown"])
    audit.check_gate(bank, thread)
    assert {"commit", "committed"} <= set(killed_at) or not bank.database.path


@pytest.mark.parametrize(("tool", "status"), [("pay", "awaiting_approval"), ("tip", "done"), ("ping", "done")])
def test_two_first_requests_of_one_key_are_one_call(bank, races, tool, status):
    for thread, one, other in races(lambda t: [("request", t, [tool])] * 2):
        assert one == other and statuses(one) == [status]
        assert len(bank.approvals.history(tenant=thread)) + effects(bank, thread) == 1
        audit.check_gate(bank, thread, finished=False)


@pytest.mark.parametrize("tool", ["pay", "notify"])
def test_two_resumes_both_get_the_one_result(bank, client, races, tool):
    def prepare(thread):
        client.decide(asked(client, thread, tool), "approve")
        return [("resume", thread)] * 2

    for thread, one, other in races(prepare):
        assert one == other and (statuses(one), effects(bank, thread)) == (["done"], 1)
        audit.check_gate(bank, thread)


def test_a_resume_that_saw_no_owner_waits_for_one_that_has_begun_since(nursery, bank, client):
    bank.open_wallet("t")
    client.decide(asked(client, "t", "notify"), "approve")
    with nursery.child(bank, "gate") as late, nursery.child(bank, "gate") as owner:
        assert late.begin("resume", "t", then="hold", points=("begin",)).report().kind == "trapped"
        assert owner.begin("resume", "t", then="hold", points=("sending",)).report().kind == "trapped"
        late.release()
        wait_until(lambda: late.has_report() or (bank.folder / traps.WAITING).exists())
        assert not late.has_report(), "it took the round from a live owner"
        results = owner.release().report().value + late.report().value
    assert (statuses(results), effects(bank, "t")) == (["done", "done"], 1)
    assert len(bank.approvals.history(tenant="t")) == 1


def test_of_an_approval_and_a_rejection_one_wins(bank, client, races):
    def prepare(thread):
        approval = asked(client, thread)
        return ("decide", approval, "approve"), ("decide", approval, "reject")

    ended = set()
    for thread, *outcomes in races(prepare):
        assert sum(isinstance(outcome, ApprovalClosedError) for outcome in outcomes) == 1
        assert client.recover() == [f"{thread}.1.0"]
        assert bank.paid(thread) == ([50] if outcomes[0] == "approved" else [])
        ended.update(statuses(client.resume(thread)))
        audit.check_gate(bank, thread)
    assert ended == {"done", "rejected"}


@pytest.mark.parametrize("tool", ["pay", "notify"])
def test_resume_against_cancel(bank, client, races, tool):
    def prepare(thread):
        client.decide(asked(client, thread, tool), "approve")
        return ("resume", thread), ("cancel", thread)

    ended = set()
    for thread, resumed, _ in races(prepare):
        assert resumed == client.resume(thread)
        ended.add((resumed[0].status, effects(bank, thread)))
        audit.check_gate(bank, thread)
    assert ended == {("rejected", 0), ("done", 1)}


class Machine(RuleBasedStateMachine):
    """Rounds that share a wallet. A child process does the work, and this one checks it."""

    def __init__(self, nursery, bank, name):
        super().__init__()
        self.bank, self.name, self.rounds = bank, name, []
        self.worker = Worker(nursery, bank, "gate")
        bank.open_wallet(name)

    @initialize()
    def ask_something(self):
        self.request(["pay"], None)

    @rule(tools=st.lists(TOOLS, min_size=1, max_size=3), kill=KILLS)
    def request(self, tools, kill):
        self.rounds.append(tools)
        self.repeat(len(self.rounds) - 1, kill)

    @rule(pick=st.integers(0, 5), kill=KILLS)
    def repeat(self, pick, kill):
        turn = pick % len(self.rounds)
        self.worker.attempt(kill, "request", self.name, self.rounds[turn], None, turn)

    @rule(pick=st.integers(0, 3), verdict=st.sampled_from(["approve", "approve", "reject", "edit"]), kill=KILLS)
    def decide(self, pick, verdict, kill):
        self.worker.decide(self.bank.approvals.history(tenant=self.name), pick, verdict, kill)

    @rule(kill=KILLS)
    def recover(self, kill):
        self.worker.attempt(kill, "recover")

    @rule(pick=st.integers(0, 5), kill=KILLS)
    def cancel(self, pick, kill):
        self.worker.attempt(kill, "cancel", self.name, pick % len(self.rounds), refusals=NotFoundError)

    @rule()
    def write_from_outside(self):
        self.bank.deposit(self.name)

    @invariant()
    def the_promises_hold(self):
        audit.check_gate(self.bank, self.name, finished=False)

    def teardown(self):
        self.worker.close()
        client_of(self.bank, "gate").finish_all()
        audit.check_gate(self.bank, self.name)


def test_any_sequence_of_steps_keeps_the_promises(nursery, bank):
    run_machine(Machine, nursery, bank)
