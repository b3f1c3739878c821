"""Every change that signoff makes to other people's code. Outside a running tool, each leaves that code as it was.

A tool calls the functions that the app already has, and those reach the database and the world by their own ways. In a
trial that would take effect before anyone has approved. So whatever they touch either *joins* the call's transaction or
is *refused*, and no library has a hook for that. The patches go in when the first tool runs, and that of a library
which is imported later goes in then. Those that would slow the app come and go with the tools: see `temporary`.
"""

import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from signoff.errors import AgentPipelineError

PATCHES = {
    # Threads and greenlets that a tool starts count as that tool.
    "threading": "threads.follow_threads",
    "concurrent.futures.thread": "threads.follow_executors",
    "concurrent.futures._base": "threads.follow_futures",
    "multiprocessing.pool": "threads.follow_pools",
    "gevent": "threads.follow_greenlets",
    "asyncio": "loops.follow_asyncio",
    "uvloop": "loops.follow_uvloop",
    # These join.
    "sqlalchemy": "engines.join_engines",
    "sqlalchemy.orm": "sessions.follow_sessions",
    "django.db": "django.join_django",
    # These are refused.
    "sqlite3": "sqlite_drivers.guard_sqlite3",
    "aiosqlite": "sqlite_drivers.guard_aiosqlite",
    "psycopg": "postgres_drivers.guard_psycopg",
    "psycopg2": "postgres_drivers.guard_psycopg2",
    "asyncpg": "postgres_drivers.guard_asyncpg",
    "socket": "network.guard_sockets",
    "ssl": "network.guard_ssl",
    "grpc._channel": "network.guard_grpc",
    "grpc.aio._channel": "network.guard_grpc",
    "queue": "queues.guard_queues",
    "asyncio.queues": "queues.guard_async_queues",
    "multiprocessing.queues": "queues.guard_process_queues",
    "multiprocessing.connection": "queues.guard_pipes",
    "os": "processes.guard_os",
    "subprocess": "processes.guard_subprocess",
    "multiprocessing.process": "processes.guard_multiprocessing",
    "concurrent.futures.process": "processes.guard_executors",
}
"""For each module that is patched, the function in this package that is called with it."""

_waiting = dict(PATCHES)
_failed: dict[str, Exception] = {}
_installing = threading.RLock()
_installed = False


def install() -> None:
    """Called before each tool. It raises if a library could not be patched, since a write might then escape."""
    global _installed
    if not _installed:
        with _installing:
            if _Finder not in sys.meta_path:
                sys.meta_path.insert(0, _Finder)
            for name in PATCHES:
                if name in _waiting and sys.modules.get(name):
                    _patch(name, import_module(name))  # it waits, if another thread is still importing that
            _installed = True
    for name, error in _failed.items():
        raise AgentPipelineError(
            f"No tool can run, because signoff cannot follow a tool into this version of {name}: {error}.",
            hint="Install a version that docs/guides/app-code.md names.",
        )


def _patch(name: str, module: ModuleType) -> None:
    if patch := _waiting.pop(name, None):
        file, function = patch.split(".")
        try:
            getattr(import_module(f"{__name__}.{file}"), function)(module)
        except (AttributeError, ImportError) as error:  # the app's own import of that library must not fail
            _failed[name] = error


class _Finder:
    """Finds a module as it would be found anyway, and has it patched once it has run."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(module.__name__, module)
