"""Locks that the operating system releases when their process dies, in a folder beside the database."""

import os
import re
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_OWNER = re.compile(r"\d+-[0-9a-f]{12}")
_files: "weakref.WeakSet[LockFile]" = weakref.WeakSet()

if sys.platform == "win32":
    from filelock import lock_descriptor, unlock_descriptor as _unlock

    def _try_lock(descriptor: int) -> bool:
        return lock_descriptor(descriptor, blocking=False)

else:  # filelock would make these same two calls, and is slow to import
    import fcntl

    def _try_lock(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):  # some file systems give the second for a lock that is held
            return False
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class LockFile:
    """An exclusive lock on a file that is made on first use and stays open, so that locking is one system call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None
        _files.add(self)

    def try_lock(self, *, wait: bool = False) -> bool:
        if self._descriptor is None:
            self.path.parent.mkdir(exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        while not (locked := _try_lock(self._descriptor)) and wait:
            time.sleep(0.005)
        return locked

    def unlock(self) -> None:
        if self._descriptor is not None:
            _unlock(self._descriptor)

    def close(self) -> None:
        """Close the file. In a forked child this keeps the parent's lock, which `unlock` would release."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def __getstate__(self) -> None:
        # A copy would close our descriptor when it is collected.
        raise TypeError("An open database cannot be copied or pickled. Open it again by its path.")

    def __del__(self) -> None:
        self.close()


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Wait for the lock on `path`, against other threads and processes alike."""
    lock = LockFile(path)
    try:
        lock.try_lock(wait=True)
        yield
    finally:
        lock.close()


class Owners:
    """One locked file for each live process that has claimed something in the database."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # Testing a lock takes it for a moment, and a second tester would then think its owner alive. So tests queue.
        self._mutex = folder / "owners"
        self._mine: LockFile | None = None
        self._name: str | None = None

    def mine(self) -> str:
        if self._name is None:
            with holding(self._mutex):
                if self._name is None:
                    for name in os.listdir(self._folder):
                        self._probe(name)
                    self._mine = LockFile(self._folder / f"{os.getpid()}-{os.urandom(6).hex()}")
                    self._mine.try_lock()
                    self._name = self._mine.path.name
        return self._name

    def is_alive(self, name: str) -> bool:
        if name == self._name:
            return True
        with holding(self._mutex):
            return self._probe(name)

    def close(self) -> None:
        if mine := self._mine:
            self.forget()
            _remove(mine)

    def forget(self) -> None:
        self._mine = self._name = None

    def _probe(self, name: str) -> bool:
        """Whether the owner lives. A dead one's file is removed."""
        lock = LockFile(self._folder / name)
        if not (_OWNER.fullmatch(name) and lock.path.exists()):
            return False
        if lock.try_lock():
            _remove(lock)
            return False
        lock.close()
        return True


def _remove(lock: LockFile) -> None:
    lock.close()
    with suppress(OSError):
        lock.path.unlink()


def _close_inherited() -> None:
    # A child that kept these open would keep its dead parent's locks alive.
    for lock in list(_files):
        lock.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
