"""Any order of runs, decisions, resumes, cancellations and outside writes, each of which may end in a kill."""

import itertools
from contextlib import ExitStack

from hypothesis import HealthCheck, Phase, seed, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from signoff import ApprovalClosedError, NotFoundError, ThreadBusyError
from tests.guarantee import audit
from tests.guarantee.bank import plan
from tests.guarantee.clients import client_of

TOOLS = st.sampled_from(["pay", "notify", "tip", "ping", "look_up"])
PLANS = st.lists(st.lists(TOOLS, min_size=1, max_size=3), min_size=1, max_size=2)
THREADS = st.integers(0, 1)
KILLS = st.none() | st.integers(0, 11)


class Machine(RuleBasedStateMachine):
    """Two threads that share a wallet. A child process does the work, and this one checks it."""

    def __init__(self, nursery, bank, name):
        super().__init__()
        self.nursery, self.bank, self.wallet = nursery, bank, name
        self.threads = [f"{name}a", f"{name}b"]
        self.turns = itertools.count()
        self.children, self.child = ExitStack(), None
        bank.open_wallet(name)

    def attempt(self, kill, *call, refusals=()):
        if not (self.child and self.child.alive):
            self.child = self.children.enter_context(self.nursery.child(self.bank))
        kind, value = self.child.begin(*call, then=None if kill is None else "die", at=kill).report()
        if kind == "raised" and not isinstance(value, refusals):
            raise value

    def approvals(self):
        return [approval for thread in self.threads for approval in self.bank.approvals.history(thread)]

    @initialize(rounds=PLANS)
    def ask_something(self, rounds):
        self.run(0, [["pay"], *rounds], None)

    @rule(thread=THREADS, rounds=PLANS, kill=KILLS)
    def run(self, thread, rounds, kill):
        message = plan(self.threads[thread], *rounds, wallet=self.wallet, turn=next(self.turns))
        self.attempt(kill, "run", self.threads[thread], message, refusals=ThreadBusyError)

    @rule(pick=st.integers(0, 3), verdict=st.sampled_from(["approve", "reject", "edit"]), kill=KILLS)
    def decide(self, pick, verdict, kill):
        known = sorted(self.approvals(), key=lambda approval: approval.state != "open")
        asked = known[pick % len(known)]
        edit = asked.args | {"amount": asked.args["amount"] + 1} if verdict == "edit" and asked.tool == "pay" else None
        refusals = () if asked.state == "open" else ApprovalClosedError
        self.attempt(kill, "decide", asked.id, verdict, "mei", edit, refusals=refusals)

    @rule(thread=THREADS, overtaken=st.booleans(), kill=KILLS)
    def approve_all_and_resume(self, thread, overtaken, kill):
        for asked in self.bank.approvals.pending(self.threads[thread]):
            self.attempt(None, "decide", asked.id, "approve")
        if overtaken:
            self.write_from_outside()
        self.resume(thread, kill)

    @rule(thread=THREADS, kill=KILLS)
    def resume(self, thread, kill):
        self.attempt(kill, "resume", self.threads[thread], refusals=NotFoundError)

    @rule(kill=KILLS)
    def recover(self, kill):
        self.attempt(kill, "recover")

    @rule(thread=THREADS, kill=KILLS)
    def cancel(self, thread, kill):
        self.attempt(kill, "cancel", self.threads[thread], refusals=NotFoundError)

    @rule()
    def write_from_outside(self):
        self.bank.deposit(self.wallet)

    @invariant()
    def the_promises_hold(self):
        for thread in self.threads:
            audit.check(client_of(self.bank, "pipeline"), thread, finished=False)

    def teardown(self):
        """Whatever happened, every run can still be finished."""
        self.children.close()
        client = client_of(self.bank, "pipeline")
        client.finish_all()
        for thread in self.threads:
            if self.bank.pipeline.runs(thread_id=thread):
                audit.check(client, thread)


def test_any_sequence_of_steps_keeps_the_promises(nursery, bank):
    names = (f"m{number}" for number in itertools.count())
    options = settings(
        max_examples=25 if bank.database.path else 8,
        stateful_step_count=15,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking would cost thousands of processes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(3)(lambda: Machine(nursery, bank, next(names))), settings=options)
    states = {approval.state for approval in bank.approvals.history(limit=None)}
    assert states >= {"approved", "cancelled"} and bank.read("SELECT 1 FROM payouts")
