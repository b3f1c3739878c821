"""The network, which a database tool may use only with `network=True`.

Refusing `connect` is not enough, since an HTTP client keeps its connections open. But a wrapper around `send` would
slow every socket of the app, so that one is there only while a database tool's code is running.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from signoff.gate.sandbox.patches.refusing import calling_frame, refuse, replaces
from signoff.gate.sandbox.patches.temporary import for_database_tools
from signoff.persistence.tool_session import ToolSession, current_tool_session

_HINT = "Pass network=True if it only looks something up. Send from a commit hook, or from an external tool."
_LOCAL = {"socketpair", "_fallback_socketpair", "_write_to_self"}
"""The functions by which an event loop wakes itself."""


def guard_sockets(_: object) -> None:
    for name in ("connect", "connect_ex"):
        replaces(socket.socket, name)(_checked(getattr(socket.socket, name)))
    for_database_tools.add(socket.socket, _checked, "send", "sendall", "sendto", "sendmsg", "sendfile")


def guard_ssl(ssl: Any) -> None:
    for_database_tools.add(ssl.SSLSocket, _checked, "send", "write")


def guard_grpc(channel: Any) -> None:
    """It sends from C, so its calls are refused as a whole. This serves its sync and its async channels."""
    for name, kind in vars(channel).items():
        if name.endswith("MultiCallable") and isinstance(kind, type):
            ways = [way for way in ("__call__", "with_call", "future") if way in vars(kind)]
            for_database_tools.add(kind, refusing_network, *ways)


def is_offline(tool: ToolSession) -> bool:
    return tool.writable and not tool.network


def refuse_network(tool: ToolSession, what: str = "use the network") -> None:
    refuse(tool, what, _HINT)


def refusing_network(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if (tool := current_tool_session.get()) and is_offline(tool):
            refuse_network(tool)
        return method(*args, **kwargs)

    return checked


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: socket.socket, *args: Any, **kwargs: Any) -> Any:
        tool = current_tool_session.get()
        if tool is not None and is_offline(tool) and not _stays_in_process(self):
            refuse_network(tool)
        return method(self, *args, **kwargs)

    return checked


def _stays_in_process(link: socket.socket) -> bool:
    with suppress(OSError):
        if not link.getpeername() and not link.getsockname():  # one of a pair
            return True
    return calling_frame().f_code.co_name in _LOCAL
