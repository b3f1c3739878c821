"""Who may hold a connection now, so that a bounded pool never deadlocks.

Ten tools that each hold one of ten connections, and each need a second, would wait for ever. So every request has a
rank, and each rank has one slot that no lower rank may fill. Whoever holds a slot asks at a higher rank. The highest
request that waits is then behind holders that are not waiting here, and so it gets its turn.

With nine slots, tools and managers (rank 0) share six. A tool that one of them runs (1) may also use the seventh,
signoff's own transactions (2) the eighth, and its single statements (3) the ninth. So slow tools hold up neither the
inbox nor a worker's heartbeat. Only nesting that reaches a higher rank goes past the nine, by one slot a rank.

An event loop must not wait for a tool's slot, since the holders may be its own tasks. So an async tool that is expected
to need one gets it beforehand, with `reserving`. One that was not expected takes an extra, and is expected after that.
"""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from signoff.deadlines import Deadline
from signoff.errors import DatabaseBusyError
from signoff.persistence.tool_session import running_deadline
from signoff.threads import off_loop
from signoff.throttle import queueing

TOOL, TRANSACTION, STATEMENT = 0, 2, 3
"""The ranks of a request by someone who holds no slot."""
STALLED_SECONDS = 600.0
"""A request gives up when its queue has not moved for this long."""
_MOVING_SECONDS = 0.1


@dataclass(eq=False, slots=True)
class Slot:
    rank: int
    holder: int | Deadline
    """A thread, or the tool call whose own connection this is."""
    since: float = field(default_factory=time.monotonic)


class Slots:
    def __init__(self, count: int) -> None:
        self._for_tools = count - STATEMENT
        self._held: set[Slot] = set()
        self._queues: defaultdict[int, deque[tuple[Slot, threading.Event]]] = defaultdict(deque)
        self._reserved: dict[Deadline, Slot] = {}
        self._seen_on_a_loop: set[str] = set()
        self._moved: dict[int, float] = {}
        self._lock = threading.RLock()  # the garbage collector may give back a session's connection at any point

    def take(self, rank: int, holder: Deadline | None = None) -> Slot:
        """Wait for a slot. The wait does not count towards the running tool's timeout."""
        deadline, on_loop = running_deadline(), asyncio._get_running_loop() is not None
        with self._lock:
            if holder and on_loop:
                self._seen_on_a_loop.add(holder.tool)
            if holder in self._reserved:
                return self._reserved.pop(holder)
            if holder and any(slot.holder is holder for slot in tuple(self._held)):
                holder = None  # a call has one of its own, or each of its threads would rank above the last
            slot = Slot(max(rank, self._above_own(deadline)), holder or threading.get_ident())
            if self._fits(slot.rank):
                self._held.add(slot)
                return slot
            if rank == TOOL and on_loop:
                return slot
            self._queues[slot.rank].append((slot, woken := threading.Event()))
        if holder:
            holder.on_abandon.append(woken.set)
        try:
            with deadline.excusing() if deadline else nullcontext(), queueing() if rank > TOOL else nullcontext():
                self._wait(slot, woken)
        except BaseException:
            with self._lock:
                if slot not in self._held:
                    self._queues[slot.rank].remove((slot, woken))
            self.give_back(slot)
            raise
        return slot

    @asynccontextmanager
    async def reserving(self, call: Deadline, *, expected: bool) -> AsyncIterator[None]:
        """Have a slot ready for an async tool, if it is `expected` to need one or has needed one before."""

        def reserve() -> None:
            self._reserved[call] = self.take(TOOL, call)

        try:
            if expected or call.tool in self._seen_on_a_loop:
                await off_loop(reserve)
            yield
        finally:
            if unused := self._reserved.pop(call, None):
                self.give_back(unused)

    def give_back(self, slot: Slot) -> None:
        with self._lock:
            self._held.discard(slot)
            while due := [queue for rank, queue in self._queues.items() if queue and self._fits(rank)]:
                slot, woken = min(due, key=lambda queue: queue[0][0].since).popleft()
                self._held.add(slot)
                self._moved[slot.rank] = time.monotonic()
                woken.set()

    def is_crowded(self) -> bool:
        """Whether requests are waiting in a queue that moves."""
        now = time.monotonic()
        with self._lock:
            return any(
                queue and now - max(self._moved.get(rank, 0), queue[0][0].since) < _MOVING_SECONDS
                for rank, queue in self._queues.items()
            )

    def _wait(self, slot: Slot, woken: threading.Event) -> None:
        while not woken.wait(STALLED_SECONDS):
            if time.monotonic() - self._moved.get(slot.rank, slot.since) >= STALLED_SECONDS:
                raise DatabaseBusyError(
                    f"None of this process's connections has come free for {STALLED_SECONDS:g} seconds.",
                    hint="Look for a session that is never closed, or raise SIGNOFF_MAX_CONNECTIONS.",
                )
        if slot not in self._held:
            raise DatabaseBusyError("This call was given up while it waited for a connection.")

    def _fits(self, rank: int) -> bool:
        """Whether one more holder leaves every higher rank its own slot."""
        if len(self._held) < self._for_tools + rank:
            return True
        ranks = sorted([rank, *(slot.rank for slot in tuple(self._held))])
        return all(count <= self._for_tools + held for count, held in enumerate(ranks, 1) if held >= rank)

    def _above_own(self, deadline: Deadline | None) -> int:
        """The rank above every slot that stays held while this thread waits: its own, and its callers'."""
        thread, calls = threading.get_ident(), (deadline, *deadline.outer) if deadline else ()
        rank = TOOL
        for slot in tuple(self._held):
            if slot.holder == thread or any(
                slot.holder is call or (slot.holder == call.thread and slot.since <= call.began) for call in calls
            ):
                rank = max(rank, slot.rank + 1)
        return rank
