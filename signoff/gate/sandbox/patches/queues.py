"""Queues, by which a database tool could hand work to a thread or process that was already running.

A tool may put into a queue that its call has made. It may also put into one that it has taken from, which is how a pool
lends a connection or a parser. Any other, such as the one that the app's mail thread waits on, is refused.
"""

import weakref
from collections.abc import Callable
from typing import Any

from signoff.gate.sandbox.patches.refusing import calling_frame, is_reporting, module_of, refuse
from signoff.gate.sandbox.patches.temporary import for_database_tools
from signoff.persistence.tool_session import ToolSession, current_tool_session


def guard_queues(module: Any) -> None:
    """`get_nowait` and `put_nowait` call these."""
    for_database_tools.add(module.Queue, _owning, "__init__", "get")
    for_database_tools.add(module.Queue, _checked, "put")


def guard_async_queues(module: Any) -> None:
    """`get` and `put` call these."""
    for_database_tools.add(module.Queue, _owning, "__init__", "get_nowait")
    for_database_tools.add(module.Queue, _checked, "put_nowait")


def guard_process_queues(module: Any) -> None:
    for kind in (module.Queue, module.JoinableQueue, module.SimpleQueue):
        for_database_tools.add(kind, _checked, "put")


def _own(tool: ToolSession) -> weakref.WeakSet[Any]:
    queues: weakref.WeakSet[Any] = tool.connection.kept.setdefault(__name__, weakref.WeakSet())
    return queues


def _owning(method: Callable[..., Any]) -> Callable[..., Any]:
    def owning(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (tool := current_tool_session.get()) is not None and tool.writable:
            _own(tool).add(self)
        return method(self, *args, **kwargs)

    return owning


def _by_anyio() -> bool:
    """It hands a job to its worker threads together with the job's context, so the tool is followed there."""
    return module_of(calling_frame("queue.")).startswith("anyio.")


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        tool = current_tool_session.get()
        if tool is not None and tool.writable and self not in _own(tool) and not (_by_anyio() or is_reporting()):
            refuse(tool, "put work on a queue from before the call", "Queue it in a commit hook or an external tool.")
        return method(self, *args, **kwargs)

    return checked
