"""Kills in which nothing is left to luck: a process is killed at each of its points in turn."""

import itertools
import os
from typing import NamedTuple

from tests.guarantee import traps

EVERY_KILL = bool(os.environ.get("SIGNOFF_EVERY_KILL"))
"""Each point of each story in each way, which is some thousands of kills. The default is a sample."""


class Kill(NamedTuple):
    """One attempt, on a thread and a wallet of its own."""

    number: int
    thread: str
    point: str | None
    """Where the process died. It is `None` for the last attempt, which ran out of points and so finished."""


def kills(nursery, bank, way, prepare, *, first=0, step=1, points=traps.KILL_POINTS):
    """Yields each `Kill` once its process is dead. `prepare(thread, number)` gives the call that the process makes."""
    for number in itertools.count(first, step):
        thread = f"t{number}"
        bank.open_wallet(thread)
        call = prepare(thread, number)
        with nursery.child(bank, way) as child:
            kind, value = child.begin(*call, then="die", at=number, points=points).report()
        if kind == "raised":
            raise value
        if kind == "done":
            assert number > first, "no process was killed"
            yield Kill(number, thread, None)
            return
        yield Kill(number, thread, value)


def playing(story):
    """The `prepare` of a story that needs nothing beforehand."""
    return lambda thread, _: ("play", thread, story)
