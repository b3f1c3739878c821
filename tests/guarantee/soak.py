"""Processes work on one database while they are killed at random moments: `python -m tests.guarantee.soak`."""

import argparse
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress

from signoff import ApprovalClosedError, DatabaseBusyError, ThreadBusyError
from tests.guarantee import audit
from tests.guarantee.bank import Bank, plan
from tests.guarantee.clients import client_of
from tests.guarantee.processes import Nursery

LOCK_ERRORS, OTHER_ERRORS = "lock errors", "other errors"
WALLETS = 40
TOOLS = ("pay", "pay", "pay", "tip", "notify", "ping", "look_up")
MEAN_GAP = 0.1
"""Seconds between kills."""

_LOCKED = re.compile("is locked|deadlock|lock timeout|could not serialize")
_BACKLOG = 12


def work(client, seed):
    """Do random things until killed. Losing a race is no error."""
    chance = random.Random(seed)
    while True:
        try:
            with suppress(ThreadBusyError, ApprovalClosedError):
                _act(client, chance)
        except Exception as error:
            locked = isinstance(error, DatabaseBusyError) or _LOCKED.search(str(error))
            print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
            client.bank.witness("errors", "error", LOCK_ERRORS if locked else OTHER_ERRORS, type(error).__name__)


def _act(client, chance):
    bank, roll = client.bank, chance.random()
    pending = bank.approvals.pending(limit=_BACKLOG)
    if roll < 0.1:
        client.recover()
    elif roll < 0.15:
        bank.deposit(f"w{chance.randrange(WALLETS)}")
    elif not pending or (roll < 0.45 and len(pending) < _BACKLOG):
        # Now and then the thread is one that exists, and may be busy.
        recent = bank.pipeline.runs(limit=5) if chance.random() < 0.3 else []
        thread = chance.choice(recent).thread_id if recent else f"s{os.urandom(5).hex()}"
        rounds = [chance.choices(TOOLS, k=chance.randint(1, 2)) for _ in range(chance.randint(1, 2))]
        client.start(thread, plan(thread, *rounds, wallet=f"w{chance.randrange(WALLETS)}", turn=os.urandom(4).hex()))
    elif roll > 0.97:
        client.cancel(chance.choice(pending).thread_id)
    else:
        asked, verdict = chance.choice(pending), chance.choices(["approve", "reject", "edit"], [7, 2, 1])[0]
        edit = asked.args | {"amount": chance.randint(1, 49)} if verdict == "edit" and asked.tool == "pay" else None
        client.decide(asked.id, verdict, args=edit)
        client.answer(asked.thread_id, [])


def soak(nursery, bank, *, kills, processes, seconds, seed):
    """Returns what was done, and the faults that were found."""
    chance, deadline = random.Random(seed), time.monotonic() + seconds
    for number in range(WALLETS):
        bank.open_wallet(f"w{number}")

    def hire():
        way = chance.choice(["pipeline", "pipeline-async"])
        return nursery.child(bank, way).begin("apply", work, chance.getrandbits(64))

    workers, done = [], Counter()
    try:
        workers += (hire() for _ in range(processes))
        while done["kills"] < kills and time.monotonic() < deadline:
            time.sleep(chance.uniform(0, 2 * MEAN_GAP))
            victim = workers.pop(chance.randrange(processes))
            if victim.has_report():
                bank.witness("errors", "error", OTHER_ERRORS, "a process ended by itself")
            victim.kill()
            done["kills"] += 1
            owned = bank.read("SELECT 1 FROM signoff_runs WHERE owner LIKE ?", f"{victim.owner}:%")
            done["kills that left a run half done"] += bool(owned)
            workers.append(hire())
    finally:
        for worker in workers:
            worker.kill()
    found = []
    try:
        client_of(bank, "pipeline").finish_all()
    except Exception as error:  # the audit still has to say what became of each run
        found.append((OTHER_ERRORS, f"the last recovery failed: {error!r}"))
    found += audit.unbalanced(bank)
    for (thread,) in bank.read("SELECT DISTINCT thread_id FROM signoff_runs"):
        found += audit.faults(bank, thread)
    found += [(kind, name) for kind, names in bank.witnessed("errors", "error").items() for name in names]
    done["runs"], done["payouts"] = (len(bank.read(f"SELECT 1 FROM {table}")) for table in ("signoff_runs", "payouts"))
    done.update(f"approvals {state}" for (state,) in bank.read("SELECT state FROM signoff_approvals"))
    done.update(f"questions of the kind {kind}" for (kind,) in bank.read("SELECT kind FROM signoff_approvals"))
    return done, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--db", help="the path or URL of an empty database (default: a temporary SQLite file)")
    parser.add_argument("--seconds", type=float, default=900, help="stop killing after this long, and fail")
    parser.add_argument("--seed", type=int, default=3)
    options = parser.parse_args()
    if min(options.kills, options.processes) < 1:
        parser.error("--kills and --processes must be at least 1")
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Nursery() as nursery:
        bank = Bank(options.db or f"{folder}/soak.sqlite", folder)
        if bank.pipeline.runs(limit=1):
            parser.error("--db has runs in it, and the soak would decide their approvals. Give it an empty database.")
        sizes = {name: getattr(options, name) for name in ("kills", "processes", "seconds", "seed")}
        done, found = soak(nursery, bank.create_tables(), **sizes)
        bank.database.close()
    for kind, description in found[:50]:
        print(f"{kind}: {description}", file=sys.stderr)
    counts = Counter(kind for kind, _ in found)
    print(f"{options.processes} processes, {time.monotonic() - began:.0f} seconds")
    for name, count in (*sorted(done.items()), *((k, counts[k]) for k in (*audit.KINDS, LOCK_ERRORS, OTHER_ERRORS))):
        print(f"{count:>8,}  {name}")
    if done["kills"] < options.kills:
        print("The time ran out before the last kill. Raise --seconds.", file=sys.stderr)
    return int(bool(found) or done["kills"] < options.kills or not done["payouts"])


if __name__ == "__main__":
    from tests.guarantee import soak as importable  # children find `work` by its module's name

    sys.exit(importable.main())
