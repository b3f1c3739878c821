"""Worker threads for blocking work.

They are daemons, unlike a `ThreadPoolExecutor`'s, so a tool that hangs past its timeout cannot keep the process
alive. There is no cap: work here waits on other work here, and a cap would deadlock it.
"""

import asyncio
import contextvars
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 30.0
_Job = tuple[Future[Any], Callable[[], Any]]
_idle: list["queue.SimpleQueue[_Job]"] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def spawn(func: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Start `func` on a worker thread, in a copy of the caller's context."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="signoff-worker", daemon=True).start()
    inbox.put((future, lambda: context.run(func, *args, **kwargs)))
    return future


async def off_loop(func: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `func` on a worker thread. A cancellation waits for it, so that nothing goes on behind the caller's back."""
    future = asyncio.wrap_future(spawn(func, *args, **kwargs))
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise


def _work(inbox: "queue.SimpleQueue[_Job]") -> None:
    while True:
        try:
            _run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                continue  # someone took this worker just now, and its job is on the way
            return


def _run(inbox: "queue.SimpleQueue[_Job]", future: Future[Any], job: Callable[[], Any]) -> None:
    settle: Callable[[Any], None]
    try:
        settle, outcome = future.set_result, job()
    except BaseException as error:
        settle, outcome = future.set_exception, error
    settle(outcome)
    _idle.append(inbox)
