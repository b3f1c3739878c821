"""Threads that a database or read tool starts count as the tool.

Python gives a new thread an empty context. A manager used there would see no tool, and write in a transaction of its
own: during the trial, before anyone has approved. There is no hook for this but to wrap the two ways of starting one.
"""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from signoff.persistence.ambient import ToolSession, current_tool_session, running_tool


@functools.cache
def follow_threads() -> None:
    """Wrap `Thread.start` and `ThreadPoolExecutor.submit`, once. Outside such a tool they do as before."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_as_tool(self: threading.Thread) -> None:
        if (tool := running_tool()) is not None and tool.followed:
            self.run = functools.partial(_run_as, tool.for_thread(), self.run)  # type: ignore[method-assign]
        start(self)

    @functools.wraps(submit)
    def submit_as_tool(self: ThreadPoolExecutor, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (tool := running_tool()) is None or not tool.followed:
            return submit(self, func, *args, **kwargs)
        # The work is the tool's. A worker that the pool starts for it is not, and will serve others later.
        return _run_as(None, submit, self, _run_as, tool.for_thread(), func, *args, **kwargs)

    threading.Thread.start = start_as_tool  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_as_tool  # type: ignore[method-assign, assignment]


def _run_as(tool: ToolSession | None, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = current_tool_session.set(tool)
    try:
        return func(*args, **kwargs)
    finally:
        current_tool_session.reset(token)
