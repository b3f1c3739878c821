"""What the app's SQLite connections bring to a call: their functions, collations, pragmas and leave to write."""

import os
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from signoff.gate.sandbox.borrower import Borrower
from signoff.gate.sandbox.interface import Ask, RefusedError
from signoff.gate.sandbox.sqlite.guard import GuardedConnection, SqliteGuard
from signoff.gate.sandbox.sqlite.registrations import Registration, recording
from signoff.persistence.database import Database
from signoff.persistence.statements import may_write

_PRAGMAS = {"case_sensitive_like": "SELECT 'a' NOT LIKE 'A'", "recursive_triggers": "PRAGMA recursive_triggers"}
"""The pragmas that change what a statement does, with the query that reads each."""
_TUNING = re.compile(
    r"\s*PRAGMA\s+(foreign_keys\s*=\s*(ON|1|TRUE)|(busy_timeout|journal_mode|synchronous|cache_size)\s*=)", re.I
)
"""Pragmas that apps send before each transaction, and that the call's connection has settled already."""


@dataclass(eq=False)
class SqliteProfile:
    read_only: bool = False
    pragmas: dict[str, int] = field(default_factory=dict)
    registrations: list[Registration] = field(default_factory=list)

    def cursor(self, guard: Any) -> Any:
        return guard.cursor()


own_profile = cache(SqliteProfile)


def is_on(database: Database, connection: Any) -> bool:
    """Whether a DB-API connection is to this database's file."""
    with closing(connection.cursor()) as cursor:
        cursor.execute("PRAGMA database_list")
        row = cursor.fetchone()
    path = row["file"] if isinstance(row, dict) else row[2]
    return bool(path) and os.path.exists(path) and os.path.samefile(path, database.location)


def probe(database: Database, ask: Ask) -> SqliteProfile | None:
    def question(connection: Any) -> SqliteProfile | None:
        if not is_on(database, connection):
            return None
        with closing(connection.cursor()) as cursor:
            pragmas = {name: _value(cursor, query) for name, query in _PRAGMAS.items()}
            return SqliteProfile(_is_read_only(cursor), pragmas)

    calls: list[Registration] = []
    token = recording.set(calls)
    try:
        profile: SqliteProfile | None = ask(question)
    finally:
        recording.reset(token)
    if profile is None:
        return None
    if any(call.method == "set_authorizer" for call in calls):
        raise RefusedError(
            "That connection has an authorizer of its own, which cannot be kept in a tool's transaction.",
            hint="Use ctx.session, or an engine without set_authorizer.",
        )
    profile.registrations = [call for call in calls if not _is_sqlalchemys(call)]
    return profile


def _value(cursor: Any, query: str) -> int:
    cursor.execute(query)
    row = cursor.fetchone()
    return int(next(iter(row.values() if isinstance(row, dict) else row)))


def _is_read_only(cursor: Any) -> bool:
    """SQLite does not tell Python of `mode=ro`, so a write that changes nothing is tried, and rolled back."""
    version = _value(cursor, "PRAGMA user_version")
    cursor.execute("PRAGMA busy_timeout = 0")
    cursor.execute("SAVEPOINT signoff_probe")
    try:
        cursor.execute(f"PRAGMA user_version = {version}")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_READONLY
    finally:
        with suppress(sqlite3.OperationalError):
            cursor.execute("ROLLBACK")
    return False


def _is_sqlalchemys(call: Registration) -> bool:
    """Our connections have its `regexp` and `floor` already."""
    module = getattr(call.args[-1], "__module__", None) if call.args else None
    return call.method == "create_function" and (call.args[0], module) in {
        ("regexp", "sqlalchemy.dialects.sqlite.pysqlite"),
        ("floor", "math"),
    }


@cache
def _built_in() -> set[str]:
    with closing(sqlite3.connect(":memory:")) as scratch:
        names = {name for (name,) in scratch.execute("SELECT name FROM pragma_function_list")}
    return (names | {"binary", "nocase", "rtrim"}) - {"sign"}  # Django replaces `sign` with one that does the same


class SqliteSwitcher:
    def __init__(self) -> None:
        self._profile: SqliteProfile | None = None
        self._ours: dict[str, int] = {}
        self._pragmas: dict[str, int] = {}

    def may_write(self, guard: Any, borrower: Borrower, statement: str) -> bool:
        return may_write(statement)

    def run(
        self, guard: Any, borrower: Borrower, method: Callable[..., object], statement: str, *parameters: Any
    ) -> None:
        profile: Any = borrower.profile
        if profile is not self._profile:
            self._switch(guard.sql, profile)
        if profile is not None and _TUNING.match(statement):
            return
        guard.sql.rules.read_only = not borrower.may_write
        try:
            guard.run(method, statement, *parameters)
        finally:
            guard.sql.rules.read_only = False

    def rolled_back(self) -> None:
        """Pragmas and functions are no part of a transaction."""

    def end(self, guard: Any) -> None:
        assert isinstance(guard, SqliteGuard)
        try:
            self._switch(guard.sql, None)
        except sqlite3.Error:
            guard.sql.reusable = False

    def _switch(self, connection: GuardedConnection, profile: SqliteProfile | None) -> None:
        if profile and profile.pragmas and not self._ours:
            cursor = connection.cursor()
            self._ours = {name: _value(cursor, query) for name, query in _PRAGMAS.items()}
            self._pragmas = dict(self._ours)
        for name, value in ((profile and profile.pragmas) or self._ours).items():
            if self._pragmas[name] != value:
                connection.execute(f"PRAGMA {name} = {value}")
                self._pragmas[name] = value
        for call in profile.registrations if profile else ():
            _register(connection, call)
        self._profile = profile


def _register(connection: GuardedConnection, call: Registration) -> None:
    """A function cannot be removed again, so a connection on which one hides a built-in serves no further call."""
    key = call.method, *(arg for arg in call.args if not callable(arg))
    if connection.functions.get(key) != call:
        getattr(connection, call.method)(*call.args, **call.kwargs)
        connection.functions[key] = call
        if str(call.args[0] if call.args else call.kwargs.get("name")).lower() in _built_in():
            connection.reusable = False


def switcher(database: Database) -> SqliteSwitcher:
    return SqliteSwitcher()
