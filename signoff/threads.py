"""Worker threads for blocking work.

They are daemons, unlike a `ThreadPoolExecutor`'s, so a tool that hangs past its timeout cannot keep the process
alive. There is no cap: work here waits on other work here, and a cap would deadlock it. `signoff.throttle` keeps
their number small all the same.
"""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from signoff.throttle import Throttle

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
    return await _off_loop(partial(func, *args, **kwargs), None)


async def _off_loop(work: Callable[[], T], database: str | None) -> T:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    throttle = Throttle.of(loop, database)
    outcome: list[Any] = []

    def end() -> None:
        ended.set()
        throttle.ended(job)

    def on_done(value: Any, error: BaseException | None) -> None:
        outcome[:] = value, error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(end)

    job = throttle.add(partial(_start, work, on_done))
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


async def run_async(turns: Turns[T], database: str) -> T:
    """Run each turn on a worker thread, and await what it yields. Errors and cancellation are raised at the `yield`.

    `database` is the location that the turns write to.
    """
    step: Callable[[Any], Any] = turns.send
    given = None
    while True:
        try:
            ended, value = await _off_loop(partial(_next_turn, step, given), database)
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
