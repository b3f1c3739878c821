"""The connection of one tool call, which can be taken away from the tool.

Python cannot stop a thread, so a tool that has timed out may go on running. It must not reach the real connection,
which by then may serve another call. So the tool only ever holds a `Borrower` of this wrapper. Every use takes a lock
and checks that it has not been revoked, and `revoke` interrupts the running statement until it has that lock.
"""

import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, cast

from signoff.gate.sandbox.borrower import Borrower
from signoff.gate.sandbox.cursor import Cursor
from signoff.gate.sandbox.interface import Backend, Guard, Joining, Profile, RefusedError, Switcher
from signoff.gate.sandbox.savepoints import Savepoints
from signoff.persistence.database import Database
from signoff.persistence.tool_session import ToolSession, current_tool_session

if TYPE_CHECKING:
    from sqlmodel import Session

T = TypeVar("T")

_INTERRUPT_SECONDS = 0.02


def backend(database: Database) -> Backend:
    return cast(Backend, _module(database.path is not None, "transaction"))


def joining(database: Database) -> Joining:
    return cast(Joining, _module(database.path is not None, "joining"))


@cache
def _module(is_file: bool, name: str) -> object:
    return import_module(f"{__package__}.{'sqlite' if is_file else 'postgres'}.{name}")


class RevocableConnection:
    """Lent to the tool's session, and to each of the app's own sessions. With no sandbox it opens a reader."""

    def __init__(
        self, database: Database, sandbox: Guard | None = None, on_begin: Callable[[], object] | None = None
    ) -> None:
        self.database = database
        self.writable = sandbox is not None
        self.fatal: Exception | None = None
        """A failure of the database itself, such as a full disk. It is raised even if the tool caught it."""
        self.refusal: Exception | None = None
        """The first thing that the tool was refused. It fails the call even if the tool caught it."""
        self.after_commit: list[Callable[[], object]] = []
        """The app's commit hooks, held back until the call really commits."""
        self.closing = ExitStack()
        """Closes what the app's code left open, when the tool's function has returned."""
        self.kept: dict[object, Any] = {}
        """What each patch keeps for the length of the call."""
        self.savepoints = Savepoints()
        self.borrowers: weakref.WeakSet[Borrower] = weakref.WeakSet()
        self.cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self.lock = threading.RLock()
        self._guard = sandbox
        self._on_begin = on_begin
        self._begun = False
        self._begin_error: BaseException | None = None
        self._session: Session | None = None
        self._revoked = False

    @cached_property
    def switcher(self) -> Switcher:
        return joining(self.database).switcher(self.database)

    def begin(self) -> None:
        """Run the gate's `on_begin`, once. No rollback of the tool's undoes it, and if it fails nothing else runs."""
        if self._begin_error is not None:
            raise self._begin_error
        if self._begun or self._on_begin is None:
            return
        self._begun = True
        running = current_tool_session.get()
        token = current_tool_session.set(running if running and running.connection is self else ToolSession(self))
        try:
            self._on_begin()
            self.flush()
        except BaseException as error:
            self._begin_error = error
            raise
        finally:
            current_tool_session.reset(token)

    def session(self) -> "Session":
        """The tool's one session."""
        self.begin()
        if self._session is None:
            from signoff.gate.sandbox.session import session_on

            self._session = session_on(self.database.engine, Borrower(self))
        return self._session

    def lend(self, profile: Profile, *, alone: bool = False) -> Borrower:
        """A connection for the app's own code. After the call, or with `alone`, it is a new one that only reads."""
        lender = RevocableConnection(self.database, on_begin=self._on_begin) if alone or self._revoked else self
        borrower = Borrower(lender, profile)
        if lender is not self:
            borrower.on_close = weakref.finalize(borrower, lender.release)
            borrower.is_late = self.writable
        lender.begin()
        return borrower

    def flush(self) -> bool:
        """Write the session's pending rows. True if there were any new or changed ones."""
        if self._session is None:
            return False
        held = bool(self._session.new or self._session.dirty)
        self._session.commit()
        return held

    def roll_back_borrowers(self) -> None:
        """Roll back what the app's code has not committed, as closing its connections would."""
        for borrower in self.savepoints.with_writes():
            if borrower.profile is not None:
                borrower.abandon()

    def on_rollback(self, action: Callable[[], object]) -> None:
        """Call `action` if the savepoints that are open now, or the writes that are not yet committed, are undone."""
        if self._session is not None and self._session.in_transaction():
            self._session.flush()
            self._session.connection()  # until its first use, SQLAlchemy sends no SAVEPOINT
        with self.lock:
            for borrower in self.borrowers:
                if borrower.levels[0].wrote or len(borrower.levels) > 1:
                    for level in borrower.levels:
                        level.on_rollback.append(action)

    def holds_changes(self) -> bool:
        """Whether the session has rows that a flush would write."""
        if (session := self._session) is None:
            return False
        return bool(session.new or session.deleted) or any(map(session.is_modified, session.dirty))

    def is_revoked(self) -> bool:
        return self._revoked

    def refused(self, error: Exception) -> Exception:
        """Note a refusal, and give it back to be raised."""
        self.refusal = self.refusal or error
        return error

    def keep_alive(self) -> None:
        if self.lock.acquire(blocking=False):  # otherwise a statement is running, so the connection is not idle
            try:
                self.use(lambda guard: guard.keep_alive())
            finally:
                self.lock.release()

    def interrupt(self) -> None:
        if (guard := self._guard) is not None:
            guard.interrupt()

    def revoke(self) -> Guard | None:
        """Refuse all further use, and wait until no statement is running. Returns the guard, if one was opened."""
        self._revoked = True
        while not self.lock.acquire(timeout=_INTERRUPT_SECONDS):
            self.interrupt()
        try:
            for cursor in list(self.cursors):
                cursor.close_now()
            guard, self._guard = self._guard, None
            if guard is not None and "switcher" in vars(self):
                self.switcher.end(guard)
            return guard
        finally:
            self.lock.release()

    def release(self) -> None:
        """Revoke a reader, and give its real connection up."""
        if guard := self.revoke():
            guard.release()

    def use(self, action: Callable[[Guard], T]) -> T:
        """Do something with the real connection, unless it has been revoked or has failed."""
        with self.lock:
            if self._revoked:
                raise RefusedError("This session belongs to a tool call that has ended or timed out.")
            if self._guard is None:
                self._guard = backend(self.database).reader(self.database)
            if self.fatal is not None:
                raise self.fatal
            try:
                return action(self._guard)
            except RefusedError as error:
                self.refused(error)
                raise
            except Exception as error:
                if not self._revoked and self._guard.is_fatal(error):
                    self.fatal = error
                raise
