"""Three faults, brought on every contender in the same way. Each verdict is read from the shop's tables."""

import os
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing, suppress
from contextvars import Context
from pathlib import Path

from sqlalchemy import event

from benchmarks.approved import ANSWER, ASKS_AGAIN, REQUEST
from benchmarks.approved.shop import PRICE, Order
from benchmarks.field import Process, ask

TITLES = ["Killed after the commit", "Two approvals at once", "Row changed during the pause"]
REFUNDS = "SELECT count(*) FROM refunds"
OVERLAP = 1
"""Seconds that the tool takes over its read, so that a second approval finds the first still at work."""


def _die_after_commit(path: str) -> None:
    """Kill this process as soon as a call into SQLite returns with the refund visible to other connections.

    A profile function sees such calls in every thread, so no framework needs a hook, and none gets to run another
    statement after the commit.
    """
    observer = sqlite3.connect(path, check_same_thread=False, cached_statements=0)

    def watch(frame, happening, function):
        on_sqlite = happening == "c_return" and isinstance(function.__self__, sqlite3.Connection | sqlite3.Cursor)
        # In an empty context, or signoff would take this for the tool's own connection, and refuse it.
        if on_sqlite and Context().run(lambda: observer.execute(REFUNDS).fetchall()) != [(0,)]:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(watch)
    sys.setprofile(watch)


def _slow_the_tool(path: str) -> None:
    event.listen(Order, "load", lambda *_: time.sleep(OVERLAP))


def _written(times: int) -> str:
    return {0: "**Not written**", 1: "Written once", 2: "**Written twice**"}[times]


def _kill(contender: str, url: str, path: Path) -> None:
    with closing(Process(contender, url, path, _die_after_commit)) as victim:
        victim.call("pause", REQUEST, "killed")
        with suppress(EOFError):
            victim.call("approve", "killed")
        assert victim.exit_code() == -signal.SIGKILL and ask(path, REFUNDS) == 1


def _recover(process: Process, path: Path) -> str:
    answer = process.call("recover", "killed")
    if answer is not None:
        assert answer == ANSWER, answer
        return _written(ask(path, REFUNDS))
    assert ask(path, REFUNDS) == 1
    assert process.call("retry", "killed") == ANSWER
    return f"Stuck. If retried: {_written(ask(path, REFUNDS)).lower()}"


def _approve_twice(first: Process, second: Process, path: Path) -> str:
    before = ask(path, REFUNDS)
    first.call("pause", REQUEST, "raced")
    for process in (first, second):
        process.send("approve", "raced")
    answers = {first.receive(), second.receive()}
    assert answers - {None} == {ANSWER}, answers
    return _written(ask(path, REFUNDS) - before)


def _change_the_row(first: Process, second: Process, path: Path) -> str:
    before = ask(path, REFUNDS)
    first.call("pause", REQUEST, "changed")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE orders SET price = ?", (PRICE * 10,))
    answer = second.call("approve", "changed")
    if answer == ASKS_AGAIN:
        assert ask(path, REFUNDS) == before
        return "Asks again"
    assert answer == ANSWER and ask(path, REFUNDS) == before + 1, answer
    return f"**Refunds {ask(path, 'SELECT amount FROM refunds ORDER BY id DESC'):,}**"


def verdicts(contender: str, url: str, path: Path) -> list[str]:
    """What a contender does under each of `TITLES`, in a new shop."""
    _kill(contender, url, path)
    # DBOS recovers on an event loop of its own, to which its HTTP connection then stays bound.
    with closing(Process(contender, url, path)) as successor:
        recovered = _recover(successor, path)
    with (
        closing(Process(contender, url, path, _slow_the_tool)) as first,
        closing(Process(contender, url, path, _slow_the_tool)) as second,
    ):
        return [recovered, _approve_twice(first, second, path), _change_the_row(first, second, path)]
