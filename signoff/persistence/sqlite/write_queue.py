"""The writers' queue. SQLite's own lock has no order, so a busy writer can keep the others out for ever.

A process's threads wait in order of arrival. The first of them takes the file lock `writers`, holds it while it waits
for SQLite's lock, and then releases it. Say that process A is writing and B is waiting, with that file lock. When A
commits and wants to write again, it needs the file lock first, so B writes next.
"""

import sqlite3
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from signoff.errors import DatabaseBusyError
from signoff.persistence.sqlite.locks import LockFile
from signoff.throttle import queueing

WAIT_SECONDS = 600.0
"""How long a writer waits. Well past a tool's timeout, since a database tool holds the write lock while it runs."""

_POLL_SECONDS = 0.001


class WriteQueue:
    """One database's queue in this process."""

    def __init__(self, database: Path, folder: Path) -> None:
        self.holder: int | None = None
        """The thread that is first in the queue, and may write."""
        self._database = database
        self._file_lock = LockFile(folder / "writers")
        # The first ticket's thread may write. Each operation on a deque is atomic, so the line needs no mutex, which
        # the garbage collector could deadlock on when it ends a forgotten transaction.
        self._line: deque[threading.Lock] = deque()

    def begin(self, connection: sqlite3.Connection) -> threading.Lock:
        """Start a write transaction on `connection`. Hand the returned ticket to `leave` once it has ended."""
        if self.holder == threading.get_ident():
            raise DatabaseBusyError(
                f"This thread is already writing to {self._database} on another connection, and would wait for itself.",
                hint="Commit or close the open session first, or do both writes in it.",
            )
        deadline = time.monotonic() + WAIT_SECONDS
        ticket = self.join(WAIT_SECONDS)
        if ticket is None:
            raise self._timed_out()
        try:
            self._lock(connection, deadline)
        except BaseException:
            self.leave(ticket)
            raise
        return ticket

    def join(self, seconds: float) -> "threading.Lock | None":
        """Wait to be first among this process's threads. `None` means that the time ran out."""
        ticket = threading.Lock()
        ticket.acquire()
        first = False
        try:
            self._line.append(ticket)
            if not (first := self._line[0] is ticket):
                with queueing():
                    first = ticket.acquire(timeout=seconds)
        finally:
            if not first:
                self.leave(ticket)
        if not first:
            return None
        self.holder = threading.get_ident()
        return ticket

    def leave(self, ticket: threading.Lock) -> None:
        """Leave the queue, from any thread, and wake the thread that is now first."""
        # The queue may now be empty, its first thread may be awake already, or the ticket may predate a fork.
        with suppress(IndexError, RuntimeError, ValueError):
            if self._line[0] is ticket:
                self.holder = None
            self._line.remove(ticket)
            self._line[0].release()

    def rest(self) -> None:
        """Close the lock's file, unless a writer needs it."""
        if ticket := self.join(0):
            self._file_lock.close()
            self.leave(ticket)

    def reset_in_child(self) -> None:
        self.holder = None
        self._line.clear()

    def _lock(self, connection: sqlite3.Connection, deadline: float) -> None:
        while not self._file_lock.try_lock():
            if time.monotonic() > deadline:
                raise self._timed_out()
            time.sleep(_POLL_SECONDS)
        try:
            while True:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    if not is_busy(error):
                        raise
                    if time.monotonic() > deadline:
                        raise self._timed_out() from None
        finally:
            self._file_lock.unlock()

    def _timed_out(self) -> DatabaseBusyError:
        return DatabaseBusyError(
            f"Another writer has kept {self._database} to itself for {WAIT_SECONDS:g} seconds.",
            hint="Look for a session or a program that began a transaction and never ended it.",
        )


def is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
