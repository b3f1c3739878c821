"""Other processes, which a database tool may neither start nor hand work to."""

import os
from collections.abc import Callable
from typing import Any

from signoff.gate.sandbox.patches.refusing import refuse, replaces
from signoff.persistence.tool_session import current_tool_session


def refuse_process() -> None:
    if (tool := current_tool_session.get()) is not None and tool.writable:
        hint = "Do that work in a read or external tool, in a commit hook, or on a thread."
        refuse(tool, "start or use another process", hint)


def guard_os(_: object) -> None:
    for name in ("fork", "forkpty", "system", "posix_spawn", "posix_spawnp", "startfile"):
        if hasattr(os, name):
            _guard(os, name)
    if hasattr(os, "register_at_fork"):
        # The child of a read or external tool may serve a pool for ever, and must not touch its parent's connection.
        os.register_at_fork(after_in_child=lambda: current_tool_session.set(None))


def guard_subprocess(subprocess: Any) -> None:
    _guard(subprocess.Popen, "_execute_child")

    def stdin(process: Any) -> Any:
        """The way to a process that was already running. `communicate` takes it too."""
        if (pipe := vars(process).get("stdin")) is not None:
            refuse_process()
        return pipe

    subprocess.Popen.stdin = property(stdin, lambda process, pipe: vars(process).update(stdin=pipe))


def guard_multiprocessing(process: Any) -> None:
    _guard(process.BaseProcess, "start")


def guard_executors(futures: Any) -> None:
    """A pool queues a job before it forks, so a job whose fork was refused would run later."""
    _guard(futures.ProcessPoolExecutor, "submit")


def refusing_processes(original: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **kwargs: Any) -> Any:
        refuse_process()
        return original(*args, **kwargs)

    return guarded


def _guard(owner: Any, name: str) -> None:
    replaces(owner, name)(refusing_processes(getattr(owner, name)))
