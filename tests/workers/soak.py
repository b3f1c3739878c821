"""Runs with approvals on four workers, which are killed and frozen while PostgreSQL is restarted.

Run it as `python -m tests.workers.soak`. It fails on a duplicate, a loss or a stuck run, and gives up after 15 minutes.
"""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psycopg
import sqlalchemy.exc

from tests.postgres import Server
from tests.workers.fleet import Fleet

WORKERS = 4
TIMEOUT = 4
LIMIT_SECONDS = 900
BACKLOG = 60
RUNS_BETWEEN_FAULTS = 33
OUTAGE = (psycopg.Error, sqlalchemy.exc.DBAPIError)


def is_approved(text):
    return int(text.split()[1]) % 5 != 0


def through_outages(action):
    deadline = time.monotonic() + 60
    while True:
        try:
            return action()
        except OUTAGE:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def submit_once(fleet, text, thread_id):
    # A commit's answer can be lost with the connection, so a retry looks first.
    if not fleet.sql("SELECT 1 FROM signoff_runs WHERE thread_id = ? AND input = ?", thread_id, text):
        fleet.submit(text, thread_id)


def decide_all(fleet):
    inbox = fleet.pipeline.approvals
    for approval in inbox.pending():
        (inbox.approve if is_approved(approval.request) else inbox.reject)(approval.id, by="soak")


def drive(fleet, texts, chance, deadline):
    """Submit and decide until every run has ended. About a third of the turns queue behind another on its thread."""
    waiting, thread = list(reversed(texts)), 0
    while time.monotonic() < deadline:
        [(unfinished,)] = through_outages(lambda: fleet.sql("SELECT count(*) FROM signoff_runs WHERE ended_at IS NULL"))
        if not (waiting or unfinished):
            return
        for _ in range(min(BACKLOG - unfinished, len(waiting), 5)):
            thread += chance.random() > 0.3
            through_outages(partial(submit_once, fleet, waiting.pop(), f"t{thread}"))
        through_outages(lambda: decide_all(fleet))
        time.sleep(0.3)


def make_trouble(fleet, server, chance, done):
    """A fault every so many runs, whatever the machine's speed. A freeze overlaps the next."""
    faults, thaws = Counter(), []
    for kind in itertools.cycle(["kill", "freeze", "restart", "freeze", "kill", "crash"]):
        while ended(fleet) < (faults.total() + 0.5) * RUNS_BETWEEN_FAULTS and not done.wait(0.2):
            # As a supervisor would. A worker that starts while the database is down exits too.
            for _ in range(WORKERS - sum(worker.poll() is None for worker in fleet.workers)):
                fleet.spawn()
        if done.is_set():
            break
        if kind in ("restart", "crash"):
            server.stop(crash=kind == "crash")
            time.sleep(chance.uniform(0, 3))
            server.start()
        else:
            victim = busy_worker(fleet, chance)
            if kind == "kill":
                victim.kill()
                victim.wait()
            else:
                victim.send_signal(signal.SIGSTOP)
                thaws.append(threading.Timer(chance.uniform(0.5, 3) * TIMEOUT, victim.send_signal, [signal.SIGCONT]))
                thaws[-1].start()
        faults[kind] += 1
    for thaw in thaws:
        thaw.join()
    return faults


def ended(fleet):
    return through_outages(lambda: fleet.sql("SELECT count(ended_at) FROM signoff_runs"))[0][0]


def busy_worker(fleet, chance):
    alive = [worker for worker in fleet.workers if worker.poll() is None] or [fleet.spawn()]
    for _ in range(40):
        with suppress(*OUTAGE):
            names = str(fleet.sql("SELECT executor_id FROM dbos.workflow_status WHERE status = 'PENDING'"))
            if busy := [worker for worker in alive if f"-{worker.pid}-" in names]:
                return chance.choice(busy)
        time.sleep(0.05)
    return chance.choice(alive)


def audit(fleet, texts):
    """Count what went wrong, from the business table and the journal."""
    query = """SELECT input, status, thread_id, (SELECT count(*) FROM payments WHERE run_id = r.id),
        (SELECT min(seq) FROM signoff_journal WHERE run_id = r.id),
        (SELECT max(seq) FROM signoff_journal WHERE run_id = r.id) FROM signoff_runs r ORDER BY seq"""
    runs = fleet.sql(query)
    found = Counter({"duplicates": len(runs) - len({run[0] for run in runs})})
    found["losses"] = len(set(texts) - {run[0] for run in runs})
    found.update({"stuck runs": 0, "failed runs": 0, "rejected but paid": 0, "turns out of order": 0})
    last = {}
    for text, status, thread_id, paid, first, final in runs:
        if status != "completed":
            found["stuck runs" if status in ("queued", "running", "awaiting_approval") else "failed runs"] += 1
            continue
        found["duplicates"] += max(paid - 1, 0)
        found["losses"] += is_approved(text) and not paid
        found["rejected but paid"] += paid and not is_approved(text)
        found["turns out of order"] += first < last.get(thread_id, 0)
        last[thread_id] = final
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    texts, done = [f"pay {number}" for number in range(options.runs)], threading.Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server() as server,
        Fleet(server.create_database(), folder, timeout=TIMEOUT, delay=0.3) as fleet,
        ThreadPoolExecutor(1) as beside,
    ):
        fleet.start(WORKERS)
        began = time.monotonic()
        trouble = beside.submit(make_trouble, fleet, server, random.Random(-options.seed), done)
        try:
            drive(fleet, texts, random.Random(options.seed), began + LIMIT_SECONDS)
        finally:
            done.set()
        seconds, faults = time.monotonic() - began, trouble.result()
        found = through_outages(lambda: audit(fleet, texts))
        [(paid, resumed)] = fleet.sql("""SELECT (SELECT count(*) FROM payments),
            count(*) FILTER (WHERE kind = 'resume') - count(*) FILTER (WHERE kind = 'pause') FROM signoff_journal""")
        if any(found.values()):
            print(fleet.log[-20_000:])
    print(f"{len(texts):,} runs on {WORKERS} workers in {seconds:.0f} s, with {paid:,} payments.")
    print(f"Faults: {', '.join(f'{count} {kind}' for kind, count in faults.items())}. Runs taken up again: {resumed}.")
    print(", ".join(f"{count} {what}" for what, count in found.items()))
    return int(any(found.values()))


if __name__ == "__main__":
    sys.exit(main())
