"""Worker threads for blocking work.

They are daemons, unlike a `ThreadPoolExecutor`'s, so a tool that hangs past its timeout cannot keep the process
alive. There is no cap: work here waits on other work here, and a cap would deadlock it.
"""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast
from weakref import WeakKeyDictionary

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 30.0
_OnDone = Callable[[Any, BaseException | None], object]
_Job = tuple[Callable[[], Any], _OnDone]
_idle: list["queue.SimpleQueue[_Job]"] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def spawn(func: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Start `func` on a worker thread, in a copy of the caller's context."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _start(partial(func, *args, **kwargs), partial(_resolve, future))
    return future


async def off_loop(func: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `func` on a worker thread. If the caller is cancelled, `func` finishes before the cancellation is raised."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    throttle = _throttles.get(loop) or _throttles.setdefault(loop, _Throttle())
    outcome: list[Any] = []

    def end() -> None:
        ended.set()
        throttle.ended(start)

    def on_done(value: Any, error: BaseException | None) -> None:
        outcome[:] = value, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(end)

    start = partial(contextvars.copy_context().run, _start, partial(func, *args, **kwargs), on_done)
    throttle.add(start)
    try:
        await ended.wait()
    except asyncio.CancelledError:
        await ended.wait()
        raise
    if outcome[1] is not None:
        raise outcome.pop()
    return cast(T, outcome[0])


Turns = Generator[Callable[[], Awaitable[Any]], Any, T]
"""Blocking code that hands its long waits to an event loop. It yields an async function, and gets back its value."""


def run_sync(turns: Turns[T]) -> T:
    """Run code that knows its caller has no event loop, and so yields nothing."""
    ended, value = _next_turn(turns.send, None)
    assert ended
    return cast(T, value)


async def run_async(turns: Turns[T]) -> T:
    """Run each turn on a worker thread, and await what it yields. Errors and cancellation are raised at the `yield`."""
    step: Callable[[Any], Any] = turns.send
    given = None
    while True:
        try:
            ended, value = await off_loop(_next_turn, step, given)
            if ended:
                return cast(T, value)
            step, given = turns.send, await value()
        except BaseException as error:
            if isinstance(error, GeneratorExit) or inspect.getgeneratorstate(turns) != inspect.GEN_SUSPENDED:
                raise
            step, given = turns.throw, error


async def check_cancelled() -> None:
    """For `Turns` to yield, so that a cancellation of their caller reaches them."""


def _next_turn(step: Callable[[Any], Any], given: Any) -> tuple[bool, Any]:
    try:
        return False, step(given)
    except StopIteration as end:
        return True, end.value


def watch_task() -> tuple[asyncio.AbstractEventLoop, Callable[[], bool]]:
    """The running task's loop, and a test by which work on another thread can tell if the task was since cancelled."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    return task.get_loop(), lambda: task.cancelling() > before


_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's event loop of that name, for async work whose caller has no loop.

    It runs until the process ends, so a client that is bound to it stays usable between calls. Work that blocks on
    other async work must use another name, or the two would deadlock.
    """
    key = os.getpid(), name  # a forked child has the parent's loop, but not its thread
    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name=f"signoff-{name}", daemon=True).start()
        else:
            loop.close()
    return _loops[key]


class _Throttle:
    """Starts one event loop's jobs a few at a time, because hundreds of busy threads only compete for the GIL.

    A job counts against `AT_ONCE` for its first `BUSY_SECONDS` only. After that it is assumed to be blocked on I/O or a
    lock, and the next job starts. So of 100 jobs that each sleep for a second, four start every 10 ms.
    """

    AT_ONCE, BUSY_SECONDS = 4, 0.01

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], None]] = deque()
        self._started: dict[Callable[[], None], float] = {}
        self._timer_set = False

    def add(self, start: Callable[[], None]) -> None:
        self._waiting.append(start)
        self._start_waiting()

    def ended(self, start: Callable[[], None]) -> None:
        self._started.pop(start, None)
        self._start_waiting()

    def _start_waiting(self, *, from_timer: bool = False) -> None:
        now = time.monotonic()
        self._timer_set &= not from_timer
        self._started = {start: began for start, began in self._started.items() if now - began < self.BUSY_SECONDS}
        while self._waiting and len(self._started) < self.AT_ONCE:
            start = self._waiting.popleft()
            self._started[start] = now
            start()
        if self._waiting and not self._timer_set:
            self._timer_set = True
            asyncio.get_running_loop().call_later(self.BUSY_SECONDS, partial(self._start_waiting, from_timer=True))


_throttles: WeakKeyDictionary[asyncio.AbstractEventLoop, _Throttle] = WeakKeyDictionary()


def _resolve(future: Future[Any], value: Any, error: BaseException | None) -> None:
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


def _start(work: Callable[[], Any], on_done: _OnDone) -> None:
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        try:
            threading.Thread(target=_serve, args=(jobs,), name="signoff-worker", daemon=True).start()
        except RuntimeError as error:  # the system cannot start another thread
            on_done(None, error)
            return
    jobs.put((partial(contextvars.copy_context().run, work), on_done))


def _serve(jobs: "queue.SimpleQueue[_Job]") -> None:
    while True:
        try:
            _run(*jobs.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            try:
                _idle.remove(jobs)
            except ValueError:
                continue  # `_start` has just taken this thread off the idle list, and is about to send it a job
            return
        _idle.append(jobs)


def _run(work: Callable[[], Any], on_done: _OnDone) -> None:
    try:
        value = work()
    except BaseException as error:
        on_done(None, error)
    else:
        on_done(value, None)
