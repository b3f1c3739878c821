"""Patches that act only while a tool's code is running somewhere in the process.

A wrapper around a socket's `send` or a cursor's `execute` would slow the whole app. So these go in when a tool starts,
and each takes itself out once it has been called a hundred times with no tool running. Until then it stays for the
next tool, because changing a class makes CPython forget how it had sped up all code that uses the class.

Work that outlives its call keeps the patches in: say a trial leaves a task on the app's event loop, which sends a mail
a minute later. That task holds them until it is done.
"""

import ctypes
import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from signoff.persistence.tool_session import ToolSession

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Makes the replacement of a method from the method."""

_IMMUTABLE = 1 << 8
"""The flag of a class that is written in C and refuses `setattr`."""
_IDLE_CALLS = 100
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class _Patch:
    """One method of one class."""

    def __init__(self, group: "Patches", owner: type, name: str, wrap: Wrap) -> None:
        self._group, self._owner, self._name, self._wrap = group, owner, name, wrap
        self._attributes = vars(owner)
        self._applied: Callable[..., Any] | None = None
        self._idle_calls = 0
        self._replacements: dict[Callable[..., Any], Callable[..., Any]] = {}
        """By the method that each replaces. This also keeps both alive for good, which `_set` relies on."""

    def apply(self) -> None:
        """It may still be in place, or someone else may have replaced it since."""
        self._idle_calls = 0
        if self._applied is None or self._attributes.get(self._name) is not self._applied:
            method = getattr(self._owner, self._name)
            if method in self._replacements.values():  # as when `mock.patch` has ended
                self._applied = method
                return
            if method not in self._replacements:
                self._replacements[method] = self._replacement(method, is_inherited=self._name not in self._attributes)
            self._applied = self._replacements[method]
            _set(self._owner, self._name, self._applied)

    def _replacement(self, method: Callable[..., Any], *, is_inherited: bool) -> Callable[..., Any]:
        group, name, wrapped = self._group, self._name, self._wrap(method)

        @wraps(method)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if group.holders:
                return wrapped(*args, **kwargs)
            self._idle_calls += 1
            if self._idle_calls >= _IDLE_CALLS and self._attributes.get(name) is replacement:  # else someone wrapped it
                with _lock:
                    if not group.holders and self._attributes.get(name) is replacement:
                        delattr(self._owner, name) if is_inherited else _set(self._owner, name, method)
            return method(*args, **kwargs)

        return replacement


class Patches:
    """Those for one kind of tool."""

    def __init__(self) -> None:
        self.holders = 0
        """How many tools, and pieces of work that they have left behind, need the patches now."""
        self._patches: list[_Patch] = []

    def add(self, owner: type, wrap: Wrap, *names: str) -> None:
        with _lock:
            for name in names:
                if hasattr(owner, name):
                    self._patches.append(_Patch(self, owner, name, wrap))
                    if self.holders:
                        self._patches[-1].apply()

    def hold(self) -> None:
        with _lock:
            self.holders += 1
            for patch in self._patches if self.holders == 1 else ():
                patch.apply()

    def release(self) -> None:
        with _lock:
            self.holders -= 1


for_limited_tools = Patches()
"""In place for read and database tools."""
for_database_tools = Patches()


def hold_patches(tool: ToolSession | None) -> Callable[..., None]:
    """Keep the patches in for some work of this tool's. Returns the function to call when that work has ended."""
    held = []
    if tool is not None and tool.followed and not tool.lapses:  # a thread that lapses is covered by its call
        held = [for_limited_tools, for_database_tools] if tool.writable else [for_limited_tools]
    for patches in held:
        patches.hold()

    def release(*_: object) -> None:
        while held:
            held.pop().release()

    return release


@contextmanager
def patched_for(tool: ToolSession | None) -> Iterator[None]:
    release = hold_patches(tool)
    try:
        yield
    finally:
        release()


def _set(owner: type, name: str, method: object) -> None:
    if not owner.__flags__ & _IMMUTABLE:
        return setattr(owner, name, method)
    # The classes of sqlite3 and psycopg2 have no other way in. Their dict is changed, and CPython is told to forget its
    # cached look-ups. Until it has, another thread may still get the earlier method.
    gc.get_referents(vars(owner))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
