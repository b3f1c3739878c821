"""Starting an event loop's blocking jobs a few at a time, since hundreds of busy threads only compete for the GIL.

Two jobs are busy at once. One that has run for 5 ms is taken to be waiting, for a slow tool or for another job, so it
stops counting and the next one starts. Of 100 jobs that each sleep for a second, two start every 5 ms.

That rule alone feeds on itself when 500 runs begin together. They slow each other down, so each takes over 5 ms, so
more start, until there are hundreds of threads. So the runs of each database have a throttle of their own, which starts
no thread that could not help. A run keeps counting while it is `queueing` for the database. And it counts for 50 ms
more while the process has no CPU to spare: each statement hands the GIL to another thread, which costs CPU too. Other
jobs, such as a server's reads and its Stop, do not wait behind the runs.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, proxy

if TYPE_CHECKING:  # a short command writes to SQLite, and need not import asyncio for that
    from asyncio import AbstractEventLoop

_AT_ONCE, _BUSY_SECONDS = 2, 0.005
_QUEUE_SECONDS = 1.0
"""Even a job that queues stops counting after this long, in case the queue waits for a job that has not started."""
_SATURATED_SHARE, _SATURATED_SECONDS = 0.75, 0.05
"""The share of one core that leaves no CPU to spare, and the time over which that is measured."""


@dataclass(eq=False)
class Job:
    """Work for one thread."""

    busy_until: float = 0.0


# A context variable, because the queues are many calls below the job.
_this_run: ContextVar[Job | None] = ContextVar("throttled_run", default=None)


@contextmanager
def queueing() -> Iterator[None]:
    """Around a wait that every run of a database shares, such as that for SQLite's write lock."""
    if job := _this_run.get():
        job.busy_until = time.monotonic() + _QUEUE_SECONDS
    try:
        yield
    finally:
        if job:
            job.busy_until = time.monotonic() + _BUSY_SECONDS


class Throttle:
    """The jobs of one event loop: those of one database's runs, or else all the others."""

    def __init__(self, loop: "AbstractEventLoop", database: str | None) -> None:
        self._loop, self._database = proxy(loop), database
        self._of_loop = _throttles[loop]
        self._waiting: deque[tuple[Job, Callable[[], None]]] = deque()
        self._started: set[Job] = set()
        self._timer_set = self._saturated = False
        self._clocks = time.monotonic(), time.process_time()

    @classmethod
    def of(cls, loop: "AbstractEventLoop", database: str | None) -> "Throttle":
        of_loop = _throttles.setdefault(loop, {})
        return of_loop.get(database) or of_loop.setdefault(database, cls(loop, database))

    def add(self, start: Callable[[], None]) -> Job:
        """`start` is called when its turn comes, in the context of this call."""
        job, context = Job(), copy_context()
        context.run(_this_run.set, job if self._database else None)
        self._waiting.append((job, partial(context.run, start)))
        self._start_waiting()
        return job

    def ended(self, job: Job) -> None:
        self._started.remove(job)
        if self._waiting:
            self._start_waiting()
        elif not self._started:
            del self._of_loop[self._database]

    def _start_waiting(self, *, from_timer: bool = False) -> None:
        now = time.monotonic()
        self._timer_set &= not from_timer
        then = now - _SATURATED_SECONDS if self._database and self._is_saturated(now) else now
        room = _AT_ONCE - sum(job.busy_until > then for job in self._started)
        for _ in range(min(room, len(self._waiting))):
            job, start = self._waiting.popleft()
            job.busy_until = now + _BUSY_SECONDS
            self._started.add(job)
            start()
        if self._waiting and not self._timer_set:
            self._timer_set = True
            self._loop.call_later(_BUSY_SECONDS, partial(self._start_waiting, from_timer=True))

    def _is_saturated(self, now: float) -> bool:
        wall, cpu = self._clocks
        if now - wall >= _SATURATED_SECONDS:
            self._clocks = now, time.process_time()
            self._saturated = self._clocks[1] - cpu >= _SATURATED_SHARE * (now - wall)
        return self._saturated


_throttles: WeakKeyDictionary["AbstractEventLoop", dict[str | None, Throttle]] = WeakKeyDictionary()
