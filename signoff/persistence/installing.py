"""Installing a part when it is first used.

That first use may be inside a database tool, whose transaction cannot change the schema and holds the write lock.
Say that a tool calls `CustomerManager()` on a database with no CRM. `install` then notes the part on the tool's session
and raises `MissingPart`. The sandbox reads the note, so it makes no difference if the tool catches the exception. It
rolls back, `retry_after_installing` installs the CRM, and the tool runs again from the start.
"""

from collections.abc import Callable, Collection
from contextvars import Context, ContextVar
from typing import TypeVar

from signoff.errors import DatabaseOpenError
from signoff.persistence.database import Database
from signoff.persistence.parts import in_order, is_up_to_date, versions_in
from signoff.persistence.tool_session import running_tool

T = TypeVar("T")

# A context variable, because the tool's own code stands between the retry loop and `install`.
_failed: ContextVar[dict[str, DatabaseOpenError] | None] = ContextVar("signoff_failed_installs", default=None)


class MissingPart(Exception):
    """A database tool needs the parts in `args`, which can be installed only after its transaction has ended."""


class Installing:
    """The base of both kinds of `Database`. It installs parts, and remembers which are there."""

    location: str
    _installed: frozenset[str] = frozenset()

    def install(self, *parts: str) -> None:
        if self._installed.issuperset(parts):
            return
        missing = [part for part in in_order(parts) if part not in self._installed]
        if self.installed().issuperset(missing):  # another process has installed them
            return
        tool = running_tool()
        if tool is not None and tool.writable and tool.database.location == self.location and not tool.ended():
            for part in parts:
                if error := (_failed.get() or {}).get(part):
                    raise error
            tool.missing_parts.update(parts)
            raise MissingPart(*parts)
        # In an empty context, since a read tool's limits are not meant for our own connection.
        Context().run(self._migrate, missing)
        self.installed()

    def installed(self) -> frozenset[str]:
        self._installed = frozenset(versions_in(Context().run(self._version_rows), self._name()))
        return self._installed

    def _upgrade(self) -> None:
        """Bring the parts that are there up to date, and install no other."""
        rows = self._version_rows()
        if not is_up_to_date(rows, self._name()):
            Context().run(self._migrate, ())
            rows = self._version_rows()
        self._installed = frozenset(versions_in(rows, self._name()))

    def _name(self) -> str:
        """The database as a message may name it."""
        raise NotImplementedError

    def _version_rows(self) -> list[str]:
        """What the version table holds now, if there is one."""
        raise NotImplementedError

    def _migrate(self, parts: Collection[str]) -> None:
        """Run `migrations.migrate` in one transaction, while no other process does."""
        raise NotImplementedError


def retry_after_installing(database: Database, work: Callable[[], T]) -> T:
    """Run a tool's transaction until no part is missing. A part that cannot be installed fails the tool that asked."""
    failed: dict[str, DatabaseOpenError] = {}
    token = _failed.set(failed)
    try:
        while True:
            try:
                return work()
            except MissingPart as missing:
                parts = missing.args
            for part in parts:
                try:
                    Context().run(database.install, part)
                except DatabaseOpenError as error:
                    failed[part] = error
    finally:
        _failed.reset(token)
