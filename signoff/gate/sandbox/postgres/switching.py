"""Each borrower's own role and settings, on the one connection of a call.

The *shared* settings are what `on_begin` and the tool's session have set. A borrower of the app's has those, under its
engine's settings where the shared one is still our default, under what it has set itself. Say that `on_begin` sets
`app.tenant`, the app's engine logs in as `web`, and its session runs `SET LOCAL lock_timeout`. That session's
statements have all three. After its commit they have the first two, and those of the tool's session only the first.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import psycopg

from signoff.gate.sandbox.borrower import Borrower
from signoff.gate.sandbox.interface import NO_PREVIEW, NOT_THIS_CONNECTION, READ_ONLY, Guard, RefusedError
from signoff.gate.sandbox.postgres.functions import sets_for_the_session, source_of_calls
from signoff.gate.sandbox.postgres.guard import SETVAL
from signoff.gate.sandbox.postgres.joining import PostgresProfile, Settings
from signoff.persistence.database import Database
from signoff.persistence.statements import BLANK, may_write, verb_of

_SET = re.compile(
    rf"""{BLANK}(?P<verb>SET|RESET)\s+(?:(?P<local>LOCAL\s+)|SESSION\s+(?!AUTH))?+
        (?!CONSTRAINTS\b)(?P<rest>(?P<name>TIME\s+ZONE|[\w."]+).*)""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_SPELLINGS = {"time zone": "timezone", "schema": "search_path"}
_ABOUT_SETTINGS = re.compile(r"set_config|current_setting|^\s*SHOW\b", re.IGNORECASE)
_SETS = re.compile(r"\bset(_config)?\b", re.IGNORECASE)
_NAME = re.compile(r"[a-z_]\w*(\.\w+)*", re.IGNORECASE | re.ASCII)
_LITERAL = re.compile(r"(?:\(\s*'|SHOW\s+)([\w.]+)", re.IGNORECASE)


class PostgresSwitcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._shared: Settings = {}
        """The shared value of each setting that some borrower has a value for."""
        self._applied: Settings | None = {}
        """What the connection has in place of the shared values, or `None` if a rollback has left that in doubt."""

    def may_write(self, guard: Guard, borrower: Borrower, statement: str) -> bool:
        source = source_of_calls(self._database, guard, statement, triggers=True)
        if SETVAL.search(source):  # no rollback would move the sequence back
            raise RefusedError(NO_PREVIEW.format(what="a function or trigger that calls setval"))
        if source or may_write(statement):
            return True
        return borrower.profile is None and (verb_of(statement) == "SET" or "set_config" in statement.lower())

    def run(
        self, guard: Guard, borrower: Borrower, method: Callable[..., object], statement: str, *parameters: Any
    ) -> None:
        if isinstance(profile := borrower.profile, PostgresProfile):
            try:
                return self._run_for_app(guard, borrower, profile, method, statement, *parameters)
            except psycopg.Error as error:
                error.pgcode = error.sqlstate  # type: ignore[attr-defined]  # its name in psycopg2 and under asyncpg
                raise
        self._apply(guard, {})
        guard.run(method, statement, *parameters)
        if self._shared and verb_of(statement) == "ROLLBACK":
            self.rolled_back()

    def rolled_back(self) -> None:
        if self._shared:
            self._applied = None

    def end(self, guard: Guard) -> None:
        """The sandbox resets every setting."""

    def _run_for_app(
        self,
        guard: Guard,
        borrower: Borrower,
        profile: PostgresProfile,
        method: Callable[..., object],
        statement: str,
        *parameters: Any,
    ) -> None:
        watched: set[str] = set()
        lasting: set[str] = set()
        if setting := _SET.match(statement):
            name = " ".join(setting["name"].replace('"', "").lower().split())
            name = _SPELLINGS.get(name, name)
            if name in ("session", "session_authorization"):
                raise RefusedError("A tool cannot change the session's user.", hint="Use SET ROLE.")
            if setting["verb"].upper() == "RESET" or re.search(r"\sDEFAULT[\s;]*$", statement, re.IGNORECASE):
                return _reset(borrower, name)
            watched, statement = {name}, f"SET LOCAL {setting['rest']}"
            lasting = set() if setting["local"] else watched
        elif _ABOUT_SETTINGS.search(statement):
            values = list(_values(parameters))
            texts = [*_LITERAL.findall(statement), *(value for value in values if isinstance(value, str))]
            names = {text.lower() for text in texts if _NAME.fullmatch(text)}
            profile.compare(self._database, [name for name in names if "." in name])
            if "set_config" in statement.lower():
                watched = names
                if any(value is False for value in values) or re.search(r"(?i)\bfalse\s*\)", statement):
                    lasting = watched
        elif _SETS.search(source := source_of_calls(self._database, guard, statement)):  # such as CALL set_tenant(7)
            watched = {*profile.dotted, "role", "search_path"}
            lasting = {name for name in watched if sets_for_the_session(source, name)}
        self._switch(guard, borrower, profile, watched)
        if borrower.may_write or not guard.writable:
            guard.run(method, statement, *parameters)
        else:
            _run_read_only(guard, method, statement, *parameters)
        if watched:
            self._note_changes(guard, borrower, profile, watched, lasting=lasting)

    def _switch(self, guard: Guard, borrower: Borrower, profile: PostgresProfile, watched: set[str]) -> None:
        own, engines = dict(borrower.settings), profile.settings
        for level in borrower.levels:
            own |= level.settings
        if not (own or engines or watched):
            return self._apply(guard, {})
        names = {*own, *engines, *watched}
        # While nothing is applied, the tool's session may have changed the shared values.
        stale = names | self._shared.keys() if self._applied == {} else names - self._shared.keys()
        self._shared |= _read(guard, stale)
        wanted = {}
        for name, value in engines.items():
            if name == "role":
                wanted[name] = self._role(guard, profile, value)
            elif self._is_default(name, profile):
                wanted[name] = value
        self._apply(guard, wanted | own)

    def _is_default(self, name: str, profile: PostgresProfile) -> bool:
        return (self._shared[name] or "") == (profile.ours[name] or "")

    def _role(self, guard: Guard, profile: PostgresProfile, role: str | None) -> str | None:
        """A role that `on_begin` took stays, if the engine could have taken it too."""
        shared = self._shared["role"]
        if shared in ("none", role, profile.ours["role"]):
            return role
        if (self._applied or {}).get("role") != shared:
            _require_member(guard, role, shared)
        return shared

    def _apply(self, guard: Guard, wanted: Settings) -> None:
        if wanted == self._applied:
            return
        names = self._shared.keys() if self._applied is None else wanted.keys() | self._applied.keys()
        values = [part for name in names for part in (name, wanted.get(name, self._shared[name]))]
        self._applied = None
        try:
            guard.sql.execute(f"SELECT {', '.join(['set_config(?, ?, true)'] * len(names))}", values)
        except psycopg.errors.InsufficientPrivilege:
            raise RefusedError(
                f"The app's code runs as the role {wanted.get('role')}, which signoff's user may not take.",
                hint=f"Give the gate the app's own engine, or run: GRANT {wanted.get('role')} TO signoff's user.",
            ) from None
        self._applied = wanted

    def _note_changes(
        self, guard: Guard, borrower: Borrower, profile: PostgresProfile, watched: set[str], *, lasting: set[str]
    ) -> None:
        applied = dict(self._applied or {})
        for name, value in _read(guard, watched).items():
            if value != applied.get(name, self._shared[name]):
                self._applied = applied = applied | {name: value}
                if name == "role" and profile.login is not None:  # the server has checked it against our login only
                    value = profile.login if value == "none" else value
                    _require_member(guard, profile.login, value)
                if name in lasting:
                    _reset(borrower, name)
                (borrower.settings if name in lasting else borrower.levels[-1].settings)[name] = value


def _read(guard: Guard, names: Collection[str]) -> Settings:
    if not names:
        return {}
    query = "SELECT name, current_setting(name, true) FROM unnest(?::text[]) AS name"
    return dict(guard.sql.execute(query, [list(names)]).fetchall())


def _reset(borrower: Borrower, name: str) -> None:
    for settings in (borrower.settings, *(level.settings for level in borrower.levels)):
        settings.clear() if name == "all" else settings.pop(name, None)


def _values(parameters: tuple[Any, ...]) -> Iterator[Any]:
    for given in parameters:
        yield from given.values() if isinstance(given, Mapping) else given or ()


def _require_member(guard: Guard, member: str | None, role: str | None) -> None:
    if not guard.sql.execute("SELECT pg_has_role(?::name, ?::name, 'MEMBER')", [member, role]).fetchone()[0]:
        raise RefusedError(f"The app's code connects as {member}, which may not take the role {role}.")


def _run_read_only(guard: Guard, method: Callable[..., object], statement: str, *parameters: Any) -> None:
    """A transaction becomes writable again at the end of the savepoint in which it was made read-only."""
    guard.sql.execute("SAVEPOINT signoff_read_only; SET LOCAL transaction_read_only = on")
    try:
        guard.run(method, statement, *parameters)
    except RefusedError as error:
        raise RefusedError(NOT_THIS_CONNECTION) if error.message == READ_ONLY else error from None
    guard.sql.execute("RELEASE signoff_read_only")
