"""Queues and pipes, by which a database tool could hand work to a thread or process that was already running.

A tool may put into a queue that its call has made. It may also put into one that it has taken from, which is how a pool
lends a connection or a parser. Any other, such as the one that the app's mail thread waits on, is refused.

A `queue.SimpleQueue` is made in C, so there is no telling who made it. What a tool puts into one is held back until the
call takes from that queue. If it never does, and the queue outlives the call, the items are dropped and the call fails.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

from signoff.gate.sandbox.patches.refusing import calling_frame, is_reporting, module_of, refuse
from signoff.gate.sandbox.patches.temporary import for_database_tools
from signoff.persistence.tool_session import ToolSession, current_tool_session

_Held = weakref.WeakKeyDictionary[Any, list[tuple[Callable[..., None], Any]]]
"""For each `SimpleQueue`, the items that are held back, each with the real `put`."""

_FOLLOWED = ("anyio.", "aiosqlite.", "concurrent.futures.thread.", "multiprocessing.pool.", "signoff.")
"""These use queues for their own threads, into which the tool is followed."""


def guard_queues(module: Any) -> None:
    for_database_tools.add(module.Queue, _owning, "__init__", "get")  # `get_nowait` and `put_nowait` call these
    for_database_tools.add(module.Queue, _checked, "put")
    for_database_tools.add(module.SimpleQueue, _releasing, "get", "get_nowait")
    for_database_tools.add(module.SimpleQueue, _holding_back, "put", "put_nowait")
    for_database_tools.add(module.SimpleQueue, _counting_held, "qsize", "empty")


def guard_async_queues(module: Any) -> None:
    """`get` and `put` call these."""
    for_database_tools.add(module.Queue, _owning, "__init__", "get_nowait")
    for_database_tools.add(module.Queue, _checked, "put_nowait")


def guard_process_queues(module: Any) -> None:
    for kind in (module.Queue, module.JoinableQueue, module.SimpleQueue):
        for_database_tools.add(kind, _checked, "put")


def guard_pipes(connection: Any) -> None:
    """The ends of a `multiprocessing.Pipe`. The proxies of a `Manager` send through one too."""
    for_database_tools.add(connection._ConnectionBase, _owning, "__init__")
    for_database_tools.add(connection._ConnectionBase, _checked, "send", "send_bytes")


def _own(tool: ToolSession) -> weakref.WeakSet[Any]:
    queues: weakref.WeakSet[Any] = tool.connection.kept.setdefault(__name__, weakref.WeakSet())
    return queues


def _owning(method: Callable[..., Any]) -> Callable[..., Any]:
    def owning(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (tool := current_tool_session.get()) is not None and tool.writable:
            _own(tool).add(self)
        return method(self, *args, **kwargs)

    return owning


def _judged(queue: Any) -> ToolSession | None:
    """The database tool that is putting into this queue, unless it is free to."""
    tool = current_tool_session.get()
    if tool is None or not tool.writable or queue in _own(tool):
        return None
    caller = module_of(calling_frame("queue.", "multiprocessing.queues."))
    return None if caller.startswith(_FOLLOWED) or is_reporting() else tool


def _refuse(tool: ToolSession) -> None:
    hint = "Send it from a commit hook or an external tool."
    refuse(tool, "put work on a queue or a pipe from before the call", hint)


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if tool := _judged(self):
            _refuse(tool)
        return method(self, *args, **kwargs)

    return checked


def _held(tool: ToolSession) -> _Held:
    connection = tool.connection
    if _held not in connection.kept:
        connection.closing.callback(_refuse_if_held, tool, connection.kept.setdefault(_held, _Held()))
    held: _Held = connection.kept[_held]
    return held


def _holding_back(put: Callable[..., Any]) -> Callable[..., Any]:
    def hold_back(self: Any, item: Any, *args: Any, **kwargs: Any) -> None:
        if (tool := _judged(self)) is not None:
            if tool.ended():
                _refuse(tool)
            with tool.connection.lock:
                if self not in _own(tool):
                    return _held(tool).setdefault(self, []).append((put, item))
        put(self, item, *args, **kwargs)

    return hold_back


def _releasing(get: Callable[..., Any]) -> Callable[..., Any]:
    def release(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (tool := current_tool_session.get()) is not None and tool.writable:
            with tool.connection.lock:
                for put, item in _held(tool).pop(self, ()):
                    put(self, item)
                _own(tool).add(self)
        return get(self, *args, **kwargs)

    return release


def _counting_held(method: Callable[..., Any]) -> Callable[..., Any]:
    def count(self: Any) -> Any:
        tool = current_tool_session.get()
        held = len(_held(tool).get(self, ())) if tool is not None and tool.writable else 0
        return method(self) + held if method.__name__ == "qsize" else method(self) and not held

    return count


def _refuse_if_held(tool: ToolSession, held: _Held) -> None:
    if held:
        gc.collect()  # a queue of the tool's own is gone by now, unless it is in a cycle
    if held:
        _refuse(tool)
