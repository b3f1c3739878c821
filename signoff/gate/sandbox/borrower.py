"""What the tool's code holds in place of a driver's connection."""

import operator
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from signoff.gate.sandbox.cursor import Cursor
from signoff.gate.sandbox.interface import ENDED, STATEMENT_FAILED, Guard, Profile, RefusedError
from signoff.gate.sandbox.savepoints import Level
from signoff.persistence.statements import BLANK

if TYPE_CHECKING:
    import sqlite3

    from signoff.gate.sandbox.connection import RevocableConnection

T = TypeVar("T")

_CONTROL = re.compile(
    rf"""{BLANK}(?:
        (?P<verb>SAVEPOINT|RELEASE|ROLLBACK(?:\s+(?:TRANSACTION|WORK))?\s+TO)(?:\s+SAVEPOINT)?\s+(?P<name>\w+|"[^"]+")
        | (?P<begin>BEGIN|START\s+TRANSACTION|SET\s+TRANSACTION)\b(?P<modes>[a-z\s,]*+)
        | (?P<end>COMMIT|END|ROLLBACK)(?:\s+(?:TRANSACTION|WORK))?
    )(?:[\s;]|--[^\n]*|/\*.*?\*/)*+""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


class Borrower:
    """One session's connection. It commits and rolls back as usual, but only within the call's transaction."""

    is_valid = True
    closed = broken = False

    def __init__(self, lender: "RevocableConnection", profile: Profile | None = None) -> None:
        self.lender = lender
        lender.borrowers.add(self)
        self.profile = profile
        """How the app's own connection would behave. The tool's session has none."""
        self.levels = [Level()]
        self.settings: dict[str, str | None] = {}
        """What a plain `SET` has set, which outlasts a commit."""
        self.info: dict[Any, Any] = {}
        self.autocommit = False
        self.read_only = False
        self.is_late = False
        """True in a thread that has outlived its database tool."""
        self.perform: Callable[[Callable[[], Any]], Any] = operator.call
        """Runs what may block. An async session has its own way."""
        self.on_close: Callable[[], object] | None = None
        self._modes: str | None = None
        """What followed its `BEGIN` or `SET TRANSACTION`, if it sent one."""
        self._failed = False
        """True from an error on PostgreSQL until the rollback."""

    @property
    def may_write(self) -> bool:
        return not (self.read_only or "READ ONLY" in (self._modes or "") or (self.profile and self.profile.read_only))

    def use(self, action: Callable[[Guard], T]) -> T:
        result: T = self.perform(partial(self.lender.use, action))
        return result

    def run(self, method: Callable[..., object], statement: str, *parameters: Any) -> None:
        try:
            self.use(lambda guard: self._run(guard, method, statement, *parameters))
        except RefusedError:
            if self.is_late:
                raise RefusedError(ENDED) from None
            raise

    def _run(self, guard: Guard, method: Callable[..., object], statement: str, *parameters: Any) -> None:
        lender = self.lender
        if not isinstance(statement, str):
            raise RefusedError("A tool's SQL must be a string.")
        if (control := _CONTROL.fullmatch(statement)) and self._control(guard, control):
            return
        if guard.writable:
            self._protect(guard, statement)
        alone = self.autocommit and self._modes is None
        try:
            lender.switcher.run(guard, self, method, statement, *parameters)
        except Exception as error:
            if guard.writable and getattr(error, "sqlstate", None) and not guard.is_fatal(error):
                lender.savepoints.note_write(self)
                self._failed = True
                if alone:
                    self._roll_back(guard, 0)
            raise
        finally:
            if alone and not self._failed:
                self.commit()

    def _protect(self, guard: Guard, statement: str) -> None:
        savepoints = self.lender.savepoints
        if (last := savepoints.last) and last is not self and last._failed:
            # On a connection of its own, its error would not have stopped this borrower.
            last._undo(guard, last.levels[-1])
        if self._failed and (last is not self or not self.levels[-1].wrote):
            raise RefusedError(STATEMENT_FAILED)
        writes = self.lender.switcher.may_write(guard, self, statement)
        savepoints.protect(guard, self)
        if writes:
            savepoints.note_write(self)

    def _control(self, guard: Guard, control: re.Match[str]) -> bool:
        """Obey a statement that begins or ends a transaction or a savepoint. False leaves it to the guard."""
        if self.profile is None and not (guard.writable and control["verb"]):
            return False
        if control["begin"]:
            self._modes = " ".join(f"{self._modes or ''} {control['modes']}".upper().split())
        elif control["end"]:
            self._roll_back(guard, 0) if control["end"].upper() == "ROLLBACK" else self.commit()
        else:
            verb, name = control["verb"].upper(), control["name"].strip('"').lower()
            if verb == "SAVEPOINT":
                self.levels.append(Level(name))
                return True
            index = next((n for n in range(len(self.levels) - 1, 0, -1) if self.levels[n].name == name), None)
            if index is None or (verb == "RELEASE" and self._failed):
                return False
            self._release(index) if verb == "RELEASE" else self._roll_back(guard, index)
        return True

    def _release(self, index: int) -> None:
        for level in self.levels[index:]:
            self.levels[index - 1].settings.update(level.settings)
            level.give_up_savepoint()
        del self.levels[index:]

    def _roll_back(self, guard: Guard, index: int) -> None:
        self._undo(guard, self.levels[index])
        self._release(index + 1)
        self.levels[index].settings.clear()
        self._failed = False
        if index == 0:
            self._modes = None

    def _undo(self, guard: Guard, level: Level) -> None:
        while level.on_rollback and (level.wrote or level.name):
            level.on_rollback.pop()()
        if level.wrote:
            self.lender.savepoints.roll_back(guard, self, level)
            self.lender.switcher.rolled_back()
        level.give_up_savepoint()

    def abandon(self) -> None:
        """Undo its uncommitted writes. Its savepoints keep their names, which closing its session will still send."""
        with suppress(RefusedError):  # as in `rollback`
            if self.lender.fatal is None:
                self.lender.use(lambda guard: self._undo(guard, self.levels[0]))
        for level in self.levels:
            level.give_up_savepoint()

    # The methods of a driver's connection, for SQLAlchemy, Django and a tool that asks them for the raw connection.

    @property
    def dbapi_connection(self) -> Self:
        return self

    driver_connection = connection = dbapi_connection

    def cursor(self, *_: object, kind: type[Cursor] = Cursor) -> Cursor:
        """A named cursor is an ordinary one here."""

        def make(guard: Guard) -> Cursor:
            cursor = kind(self, self.profile.cursor(guard) if self.profile else guard.cursor())
            self.lender.cursors.add(cursor)
            return cursor

        return self.use(make)

    def execute(self, statement: str, *parameters: Any) -> Cursor:
        return self.cursor().execute(statement, *parameters)

    def executemany(self, statement: str, parameters: Iterable[Any]) -> Cursor:
        return self.cursor().executemany(statement, parameters)

    def executescript(self, script: str) -> None:
        message = "executescript would commit the tool's transaction."
        raise self.lender.refused(RefusedError(message, hint="Run one statement at a time."))

    def getlimit(self, category: int) -> int:
        """One of SQLite's limits, by which Django sizes its batches."""
        return self.use(lambda guard: cast("sqlite3.Connection", guard.sql).getlimit(category))

    def commit(self) -> None:
        with self.lender.lock if self.lender.writable else nullcontext():  # a reader shares no savepoint
            if self._failed:
                raise self.lender.refused(RefusedError(STATEMENT_FAILED))
            self._release(1)
            self.levels[0].give_up_savepoint()
            self.levels[0].settings.clear()
            self.levels[0].on_rollback.clear()
            self._modes = None

    def rollback(self) -> None:
        def action(guard: Guard) -> None:
            if self.profile is None and not guard.writable:
                guard.undo()
            self._roll_back(guard, 0)

        with suppress(RefusedError):  # the call is over, or fails for this refusal
            if self.lender.fatal is None and (self.lender.writable or self.profile is None):
                self.use(action)
            elif not self.lender.writable:
                self.commit()  # a reader has only its settings to forget

    def close(self, **_: object) -> None:
        if self.profile is not None:
            self.rollback()
        if self.on_close is not None:
            self.on_close()

    _close_special = close

    def invalidate(self, *_: object) -> None:
        """The sandbox notices a lost connection by itself."""
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
