"""What the patches share: which tool is running, and how it is refused something."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from signoff.gate.sandbox.interface import READ_ONLY, RefusedError
from signoff.gate.sandbox.patches.temporary import patched_for
from signoff.persistence.tool_session import ToolSession, current_tool_session

F = TypeVar("F", bound=Callable[..., Any])

_EXEMPT = (
    *("logging.", "loguru._handler.", "sentry_sdk.transport.", "sentry_sdk.worker."),
    *("statsd.client.udp.", "statsd.client.stream.", "datadog.dogstatsd.base."),
    *("opentelemetry.exporter.", "opentelemetry.sdk.trace.export.", "opentelemetry.sdk._shared_internal."),
    *("langsmith.client.", "langsmith._internal._background_thread.", "ddtrace.internal.writer."),
    *("ctypes.util.", "platform.", "uuid."),  # these start a program to learn about the machine, often on an import
)
"""Modules that report what happens. Not the instrumentations and decorators, which run the app's own code."""
_STREAMING = ("langchain_core.tracers.", "langchain_core.callbacks.manager.")


replaced: list[tuple[Any, str, Any, Any]] = []
"""The owner, name, original and replacement of each patched function."""


def replaces(owner: Any, name: str) -> Callable[[F], F]:
    """Put the decorated function in the place of a class's or a module's."""

    def replace(function: F) -> F:
        replaced.append((owner, name, getattr(owner, name), function))
        setattr(owner, name, functools.wraps(getattr(owner, name))(function))
        return function

    return replace


def limited_tool() -> ToolSession | None:
    """The read or database tool that this code is part of. An external tool may do as it likes."""
    tool = current_tool_session.get()
    return None if tool is None or not tool.followed or (tool.lapses and tool.ended()) else tool


def is_exempt() -> bool:
    """Whether the caller is logging or tracing."""
    return any(module_of(frame).startswith(_EXEMPT) for frame in _frames())


def is_reporting() -> bool:
    """Whether it is doing that, or passing an event to whoever streams a LangChain or LangGraph run."""
    return any(module_of(f).startswith(_EXEMPT + _STREAMING) or f.f_code.co_name == "stream_writer" for f in _frames())


def calling_frame(*skipped: str) -> FrameType:
    """The code that called a patched function: the nearest outside this package and the `skipped` modules."""
    frame = sys._getframe(1)
    while frame.f_back is not None and module_of(frame).startswith((f"{__package__}.", *skipped)):
        frame = frame.f_back
    return frame


def module_of(frame: FrameType) -> str:
    """Its name with a dot after it, so that the prefix "queue." matches that module and not `queuelib`."""
    return f"{frame.f_globals.get('__name__')}."


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def run_as(tool: ToolSession | None, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function as part of that tool, or of none."""
    token = current_tool_session.set(tool)
    try:
        with patched_for(tool):
            return func(*args, **kwargs)
    finally:
        current_tool_session.reset(token)


def refuse(tool: ToolSession, what: str, hint: str) -> None:
    """Raise, unless the caller is exempt. The call then fails even if the tool catches the error."""
    if not is_exempt():
        message = f"A database tool cannot {what}: it also runs as a trial, and this could not be rolled back."
        raise tool.connection.refused(RefusedError(message, hint=hint))


def refuse_driver(tool: ToolSession, driver: str) -> None:
    hint = "Use ctx.session, a SQLAlchemy engine or Django's ORM, or declare the tool with effect='external'."
    refuse(tool, f"use its own {driver} connection", hint)


def refuse_other_database(tool: ToolSession) -> None:
    refuse(tool, "use another database", "Read that one in a read tool, and write to it in an external one.")


def refuse_open_connection(tool: ToolSession) -> None:
    hint = "Open the session or connection inside the tool, or close it before the tool runs."
    refuse(tool, "use a connection that was opened before the call", hint)


def refuse_write(tool: ToolSession) -> None:
    raise tool.connection.refused(RefusedError(READ_ONLY)) from None
