"""Carrying a run's events to their reader."""

import threading
from collections import deque
from collections.abc import Callable, Iterator

from signoff.events import Event


class Feed:
    """A queue that keeps the run in step with its reader, so that leaving stops the run where the reader stopped."""

    def __init__(self, wake: Callable[[], object]) -> None:
        self.left = False
        self._wake = wake
        self._events: deque[Event] = deque()
        self._lock = threading.Lock()
        self._caught_up = threading.Event()
        self._caught_up.set()

    def put(self, event: Event) -> None:
        with self._lock:
            self._events.append(event)
            asleep = self._caught_up.is_set() and not self.left
            if asleep:
                self._caught_up.clear()
        if asleep:
            self._wake()

    def wait(self) -> None:
        self._caught_up.wait()

    def drain(self) -> Iterator[Event]:
        """The events so far. The run goes past its next safe point once the reader asks for one more."""
        while True:
            with self._lock:
                if not self._events:
                    return self._caught_up.set()
            yield self._events.popleft()

    def leave(self) -> None:
        with self._lock:
            self.left = True
            self._caught_up.set()
