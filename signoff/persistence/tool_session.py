"""The session of the tool that is running, which managers join so that nothing escapes its transaction."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from signoff.deadlines import Deadline, current_deadline
from signoff.errors import InvalidInputError
from signoff.persistence.database import Database, Location, open_database, resolve_location

if TYPE_CHECKING:
    from sqlmodel import Session

    from signoff.gate.sandbox.connection import RevocableConnection


@dataclass(frozen=True)
class ToolSession:
    """What a running tool may do with the run's database."""

    connection: "RevocableConnection"
    joinable: bool = True
    """Whether managers work in `session`, which ends with the tool."""
    followed: bool = False
    """Whether the app's own code, and threads that the tool starts, are under the same limits as the tool."""
    lapses: bool = False
    """True for a thread that a read tool started. It loses the read-only limit when the call ends."""
    network: bool = False
    """Whether a database tool may open connections."""
    lock: "threading.RLock" = field(default_factory=threading.RLock, compare=False)
    """A session is not thread-safe, so managers that the tool calls from several threads take this first."""
    missing_parts: set[str] = field(default_factory=set, compare=False)
    """The parts that a database tool asked for and the database lacks. See `installing`."""
    deadline: Deadline | None = field(default_factory=current_deadline.get, compare=False)
    """The call's deadline, kept here for the threads that the tool starts."""

    @property
    def database(self) -> Database:
        return self.connection.database

    @property
    def writable(self) -> bool:
        """Whether this is a database tool."""
        return self.connection.writable

    def session(self) -> "Session":
        """The tool's one session, which is made on first use."""
        return self.connection.session()

    def ended(self) -> bool:
        return self.connection.is_revoked()

    def refuse(self, message: str, hint: str) -> Exception:
        """An error to raise, which fails the call even if the tool catches it."""
        return self.connection.refused(InvalidInputError(message, hint=hint))

    def for_background_job(self) -> "ToolSession":
        return replace(self, joinable=False, lapses=False)

    def for_thread(self) -> "ToolSession":
        """A database tool's thread keeps its limits after the call ends, or a late write would escape the approval."""
        return self if self.writable else replace(self, joinable=False, lapses=True)


current_tool_session: ContextVar[ToolSession | None] = ContextVar("current_tool_session", default=None)


def running_tool() -> ToolSession | None:
    """The tool that this code is part of, if any."""
    tool = current_tool_session.get()
    return None if tool is not None and tool.lapses and tool.ended() else tool


def running_deadline() -> Deadline | None:
    """The deadline of the tool that this code is part of, if any."""
    tool = current_tool_session.get()
    return current_deadline.get() or (tool.deadline if tool else None)


def database_in_use(location: Location = None) -> Database:
    """The database at `location`. With none it is the running tool's, else the default."""
    tool = running_tool()
    if tool is None:
        return open_database(location)
    if location is None or resolve_location(location) == tool.database.location:
        return tool.database
    if tool.writable:
        raise tool.refuse(
            "A database tool may use only the run's database: changes to another cannot be previewed or rolled back.",
            hint="Make the manager with no path, or declare the tool with effect='external'.",
        )
    return open_database(location)


@contextmanager
def session_for(database: Database, *, write: bool = False) -> Iterator["Session"]:
    """A session on a database from `database_in_use`: the running tool's, or one that commits on success."""
    from sqlmodel import Session

    tool = running_tool()
    if tool is not None and write and not tool.writable:
        raise tool.refuse(
            "This tool may only read, and a manager tried to write.", hint="Declare it with effect='database'."
        )
    outlived = tool is not None and tool.ended()
    if tool is not None and outlived and write:
        raise tool.refuse(
            "This thread belongs to a database tool's call that has ended or timed out, so it can no longer write.",
            hint="Start long-lived threads and pools before the tool runs, or use a ThreadPoolExecutor.",
        )
    if tool is not None and tool.joinable and tool.database is database and not outlived:
        with tool.lock:
            session = tool.session()
            session.flush()
            # A tool may catch a manager's error and go on, and must not keep half of that call.
            with session.begin_nested() if write else nullcontext():
                yield session
            if write:
                session.expire_all()  # managers write past the objects that the tool has loaded
        return
    with Session(database.engine, expire_on_commit=False) as session, session.begin():
        if write:
            database.lock_for_writing(session.connection())
        yield session


def refuse_second_transaction(location: str, *, readers_may: bool = False) -> None:
    """Raise if a tool is running on `location`. With `readers_may`, allow a read tool, since it may run an agent."""
    tool = running_tool()
    if tool is None or tool.database.location != location:
        return
    if tool.writable:
        raise tool.refuse(
            "A database tool cannot open a second transaction: its write would escape the approval.",
            hint="Use ctx.session or a manager.",
        )
    if not readers_may:
        raise tool.refuse("This tool may only read.", hint="Declare it with effect='database'.")
