"""SQLite connections of the app's own. A database tool may have none, and a read tool may not write to our file."""

import os
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from signoff.gate.sandbox.patches.refusing import is_exempt, limited_tool, refuse_driver, refuse_write, replaces, run_as
from signoff.gate.sandbox.patches.temporary import for_limited_tools
from signoff.gate.sandbox.sqlite.registrations import recorder, recording
from signoff.persistence.sqlite.connection import Connection
from signoff.persistence.statements import may_write, verb_of
from signoff.persistence.tool_session import ToolSession, current_tool_session

_FACTORY = 4
"""Its place among the arguments of `connect` that follow the path."""
_CONTROL = {"BEGIN", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE", "ATTACH", "DETACH"}
_ATTACHES = re.compile(r"(?:^|;)\s*ATTACH\b(?!\s+(?:DATABASE\s+)?'(?::memory:)?')", re.IGNORECASE | re.MULTILINE)
_SETS_HEADER = re.compile(r"\b(user_version|application_id)\s*[=(]", re.IGNORECASE)


def guard_sqlite3(_: object) -> None:
    connect: Callable[..., sqlite3.Connection] = sqlite3.connect

    @replaces(sqlite3, "connect")
    @replaces(sqlite3.dbapi2, "connect")
    def guarded(database: Any, *args: Any, **kwargs: Any) -> sqlite3.Connection:
        tool, calls = limited_tool(), recording.get()
        if tool is None and calls is None:
            return connect(database, *args, **kwargs)
        factory = kwargs.get("factory", sqlite3.Connection)
        if calls is not None and isinstance(factory, type) and len(args) <= _FACTORY:
            kwargs["factory"] = recorder(factory, calls)
        is_ours = isinstance(factory, type) and issubclass(factory, Connection)
        if tool is None or is_ours or os.fsdecode(database) in ("", ":memory:") or is_exempt():
            return connect(database, *args, **kwargs)
        if tool.writable:
            refuse_driver(tool, "sqlite3")
        return connect(database, *args, **kwargs)

    for kind in (sqlite3.Connection, sqlite3.Cursor):
        for_limited_tools.add(kind, _checked, "execute", "executemany", "executescript")


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if current_tool_session.get() is not None:
            connection = self.connection if isinstance(self, sqlite3.Cursor) else self
            if not isinstance(connection, Connection) and (tool := limited_tool()) and args and not is_exempt():
                is_script = method.__name__ == "executescript"
                return _run(tool, connection, str(args[0]), partial(method, self, *args, **kwargs), is_script=is_script)
        return method(self, *args, **kwargs)

    return checked


def _run(tool: ToolSession, connection: Any, statement: str, run: Callable[[], Any], *, is_script: bool) -> Any:
    """Run a statement on a connection of the app's, however long that has been open."""
    attaches = bool(_ATTACHES.search(statement))
    if tool.writable:
        if attaches or _files(connection):
            refuse_driver(tool, "sqlite3")
        return run()
    writes = verb_of(statement) not in _CONTROL and (may_write(statement) or _SETS_HEADER.search(statement))
    if tool.database.path is None or not (writes or is_script):
        return run()
    if not attaches and not any(os.path.samefile(file, tool.database.location) for file in _files(connection)):
        return run()
    # Only around what may write, since changing this pragma aborts a query that is half read.
    [(before,)] = _rows(connection, "PRAGMA query_only")
    _rows(connection, "PRAGMA query_only = 1")
    try:
        return run()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY:
            refuse_write(tool)
        raise
    finally:
        _rows(connection, f"PRAGMA query_only = {before}")


def _files(connection: sqlite3.Connection) -> list[str]:
    """Its own and those that it has attached."""
    return [file for _, _, file in _rows(connection, "PRAGMA database_list") if file and os.path.exists(file)]


def _rows(connection: sqlite3.Connection, pragma: str) -> list[Any]:
    with closing(sqlite3.Cursor(connection)) as cursor:  # this has none of the app's row factories
        return list(Context().run(cursor.execute, pragma))


def guard_aiosqlite(aiosqlite: Any) -> None:
    """Each connection has a thread of its own, which may have been running since before the call."""
    connect, execute = aiosqlite.Connection.__await__, aiosqlite.Connection._execute

    @replaces(aiosqlite.Connection, "__await__")
    def guarded_connect(self: Any) -> Any:
        if (tool := limited_tool()) is not None and tool.writable:
            refuse_driver(tool, "aiosqlite")
        if recording.get() is not None:
            self._connector = partial(copy_context().run, self._connector)
        return connect(self)

    @replaces(aiosqlite.Connection, "_execute")
    def guarded(self: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if (tool := limited_tool()) is not None:
            if tool.writable:
                refuse_driver(tool, "aiosqlite")
            func = partial(run_as, tool, func)
        return execute(self, func, *args, **kwargs)
