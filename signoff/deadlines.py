"""A tool's timeout, which does not count the time that the tool spends waiting for others.

Code that may wait for a pooled connection or a lock says so, with `excusing`. The thread that waits for the tool calls
`next_look` in a loop. Each look that finds the tool waiting moves the deadline on by the time since the last look. So
a tool with a timeout of 2 seconds that waits 5 for a locked row times out after 7, to within one look.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOOKS = 20
"""How many looks fit in a timeout, within the two bounds below."""
_SHORTEST_LOOK, _LONGEST_LOOK = 0.01, 1.0

# A context variable, because the tool's own code stands between the caller and the pool.
current_deadline: ContextVar["Deadline | None"] = ContextVar("signoff_deadline", default=None)


class Deadline:
    """The end of one tool call's time. Make it on the thread that will wait for the tool."""

    def __init__(self, tool: str, timeout: float | None) -> None:
        self.tool = tool
        self.began = self._looked = time.monotonic()
        self.thread = threading.get_ident()
        outer = current_deadline.get()
        self.outer: tuple[Deadline, ...] = (outer, *outer.outer) if outer else ()
        """The deadlines of the tools that are waiting for this one, as when a tool runs an agent."""
        self.locked_seconds = 0.0
        """How long the tool's own statements have waited for locks."""
        self.abandoned = False
        self.on_abandon: list[Callable[[], object]] = []
        """Each takes one of the call's connections away, without blocking."""
        self._end = self.began + (timeout or math.inf)
        self._interval = min(max((timeout or math.inf) / _LOOKS, _SHORTEST_LOOK), _LONGEST_LOOK)
        self._waits: dict[Callable[[], bool], bool] = {}
        self._lock = threading.Lock()

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    @contextmanager
    def applying(self) -> Iterator[None]:
        """Make this the current deadline, for work that is started in this block with a copy of its context."""
        token = current_deadline.set(self)
        try:
            yield
        finally:
            current_deadline.reset(token)

    def next_look(self) -> float:
        """The seconds to wait for the tool before asking again, or 0 if its time is up."""
        if time.monotonic() - self.began < _SHORTEST_LOOK:  # a look may cost a query, and most tools end before this
            return min(max(self.remaining, 0), self._interval)
        waiting = [own_lock for is_waiting, own_lock in self._waits.copy().items() if is_waiting()]
        if waiting:
            excused = self._excuse(self.began)
            self.locked_seconds += excused if any(waiting) else 0
            return self._interval
        self._looked = time.monotonic()
        return min(max(self.remaining, 0), self._interval)

    def abandon(self) -> None:
        self.abandoned = True
        for take_away in self.on_abandon:
            take_away()

    @contextmanager
    def excusing(self, is_locked: Callable[[], bool] | None = None) -> Iterator[None]:
        """Leave this block's time out: all of it, or the part during which `is_locked` is true."""
        began, is_waiting = time.monotonic(), is_locked or (lambda: True)
        for deadline in (self, *self.outer):
            deadline._waits[is_waiting] = is_locked is not None and deadline is self
        try:
            yield
        finally:
            for deadline in (self, *self.outer):
                if is_locked is None:
                    deadline._excuse(began)
                deadline._waits.pop(is_waiting, None)

    def _excuse(self, since: float) -> float:
        with self._lock:
            now = time.monotonic()
            seconds, self._looked = now - max(since, self._looked), now
            self._end += seconds
        return seconds
