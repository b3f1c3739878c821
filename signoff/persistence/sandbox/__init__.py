"""The transactions that tools run in: guarded, so that nothing escapes, and watched, so that every change is seen."""

import contextlib
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar, cast

from signoff.persistence.ambient import ToolSession, current_tool_session
from signoff.persistence.database import Database
from signoff.persistence.sandbox.interface import Backend, Guard, Purpose, Sandbox
from signoff.persistence.sandbox.lease import Lease
from signoff.persistence.sandbox.offspring import follow_threads

if TYPE_CHECKING:
    from types import TracebackType

T = TypeVar("T")


def in_sandbox(database: Database, purpose: Purpose, work: Callable[[Sandbox], T]) -> T:
    """Run `work` in a transaction that is rolled back unless it commits, and again if it loses to another writer."""
    return _backend(database).transact(database, purpose, work)


class reading(contextlib.AbstractContextManager[Lease]):
    """Gives the tool that runs inside a session that cannot write, which is opened on first use.

    If it is `followed`, neither can the threads that it starts, for as long as it runs.
    """

    def __init__(self, database: Database, *, followed: bool = False) -> None:
        self._database, self._followed = database, followed
        self._lease = Lease(database, self._open)

    def __enter__(self) -> Lease:
        if self._followed:
            follow_threads()
        lease = self._lease
        self._token = current_tool_session.set(
            ToolSession(self._database, lease.session, writable=False, followed=self._followed, ended=lease.is_revoked)
        )
        return lease

    def __exit__(self, kind: object, error: object, traceback: "TracebackType | None") -> None:
        current_tool_session.reset(self._token)
        if guard := self._lease.revoke():
            guard.release()

    def _open(self) -> Guard:
        return _backend(self._database).reader(self._database)


def _backend(database: Database) -> Backend:
    kind = "postgres" if database.path is None else "sqlite"
    return cast(Backend, import_module(f"{__name__}.{kind}.transaction"))
