"""What a sandbox offers, whichever database it is on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from signoff.errors import AgentPipelineError, DatabaseBusyError
from signoff.persistence.database import Sql
from signoff.persistence.statements import quote as quote

if TYPE_CHECKING:
    from signoff.gate.sandbox.borrower import Borrower

T = TypeVar("T")
Values = tuple[Any, ...]
Purpose = Literal["trial", "commit"]
"""A `trial` is always rolled back. A `commit` is the real run."""

JSON_ARRAYS = ("_json", "_jsonb")
"""Their elements are read as text. Otherwise a JSON null would pass for SQL's, and a JSON list for a dimension."""
_NATIVE = {"bool", "int2", "int4", "int8", "float4", "float8", "numeric", "bytea"}
MAX_MOVES = 10_000
"""Past this many changed keys in a table, each counts as a delete and an insert."""
LOCK_SECONDS = 20.0
"""How long a tool waits for someone else's lock on a server."""


def still_locked() -> DatabaseBusyError:
    return DatabaseBusyError(
        "Another transaction holds a lock that a tool needs. Nothing was written, and any approval stands.",
        hint="Resume the call when that transaction has ended.",
    )


class RefusedError(AgentPipelineError):
    """A tool tried something that its transaction does not allow."""


class ConstraintError(AgentPipelineError):
    """A tool's changes break a constraint that is checked at commit."""


@dataclass(frozen=True, eq=False)
class Table:
    """A table whose rows are watched."""

    name: str
    columns: list[str]
    key: list[str]
    """The primary key, if it has one."""
    references: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The table and column that each foreign key column points to."""
    kinds: dict[str, Literal["json", "bool"]] = field(default_factory=dict)
    """Columns whose values are stored as one type and read as another."""
    computed: list[str] = field(default_factory=list)
    """Columns that the database works out from the rest of the row."""
    numbered: dict[str, int | None] = field(default_factory=dict)
    """Columns in which the database can number a new row, each with its sequence's oid if it has one."""


class InvalidText(bytes):
    """A SQLite text that is not valid UTF-8. Its bytes are kept, so that it can be compared and restored exactly."""

    def __repr__(self) -> str:
        return f"InvalidText({bytes(self)!r})"

    def __str__(self) -> str:
        return self.decode(errors="backslashreplace")


def any_text(data: bytes) -> str | InvalidText:
    """A `text_factory`. One badly encoded cell must not make its row impossible to approve."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return InvalidText(data)


class NetChange(NamedTuple):
    """The net change of one row."""

    before: Values | None
    after: Values | None
    numbered: bool | None = None
    """Whether the database numbered this new row, and not the tool. `None` where the database does not say."""


class Counters(NamedTuple):
    """The numbers that a server has given a transaction so far."""

    transaction: int | None
    sequences: dict[str, int]
    """The last value of each sequence that it has used and may read."""
    used: dict[int, str]
    """The name of each sequence that it has used, readable or not, by the oid that `Table.numbered` has."""


class Draw(NamedTuple):
    """The numbers that a trial drew for one column."""

    table: str
    sequence: int | None
    lowest: int
    highest: int


def cell_reader(kind: str, *, array: bool) -> str:
    """The SQL in which PostgreSQL gives a cell of this base type, with `{0}` for the cell.

    An array is JSON, unless it does not start at index 1. Then it is the server's own text, such as `[0:1]={7,8}`.
    """
    if not array:
        return "{0}" if kind in _NATIVE else "{0}::text"
    elements = "{0}::text[]" if kind in JSON_ARRAYS else "{0}"
    return f"CASE left({{0}}::text, 1) WHEN '[' THEN {{0}}::text ELSE to_json({elements})::text END"


class Guard(Protocol):
    """A connection that runs a tool's statements under the rules."""

    @property
    def sql(self) -> Sql:
        """The same connection without the rules, for signoff's own statements."""

    @property
    def writable(self) -> bool: ...

    def cursor(self) -> Any:
        """A driver cursor, to be used only through `run`."""

    def run(self, method: Callable[..., object], statement: str, *parameters: Any) -> None:
        """Call a cursor's `execute` or `executemany` for the tool, or raise `RefusedError`."""

    def require_transaction(self) -> None:
        """Raise `RefusedError` if a statement of the tool's has ended the transaction."""

    def is_fatal(self, error: Exception) -> bool:
        """Whether the database, and not the tool, is the cause of an error."""

    def undo(self) -> None:
        """Roll back a connection that only reads, when the tool asks for it."""

    def set_savepoint(self, savepoint: str, *, again: bool) -> None:
        """Set one of our savepoints. With `again`, first release the one that has its name."""

    def roll_back_to(self, savepoint: str) -> None:
        """Roll back to one of our savepoints, leaving the tool's open queries readable."""

    def interrupt(self) -> None:
        """Stop the running statement, from another thread."""

    def keep_alive(self) -> None:
        """Keep a server from closing the transaction as idle while the tool works."""

    def release(self) -> None:
        """Roll back whatever is uncommitted, and give the connection up."""


class Sandbox(Guard, Protocol):
    """A write transaction for tools. What it reports covers the changes since the last `start_call`."""

    after_commit: list[Callable[[], object]]
    """The commit hooks of the app's code in its tools."""
    committed: bool

    @property
    def dialect(self) -> str:
        """Which database this is. Each spells times and amounts in its own way."""

    @property
    def began(self) -> float:
        """When the transaction began. No clock reading in it is earlier, not even PostgreSQL's `now()`."""

    @property
    def checks(self) -> Sql:
        """For the gate's checks before a call. It writes in this transaction, and reads the latest committed rows."""

    def start_call(self) -> None:
        """Begin the log of the next call's changes."""

    def end_call(self) -> None:
        """Raise `RefusedError` or `ConstraintError` if what the tool did could not be committed."""

    def undo_call(self) -> bool:
        """In a trial, roll the last call back. False if the whole transaction has to start again instead."""

    def rewind(self, savepoint: str, *, may_fail: bool) -> bool:
        """Go back to the savepoint that was set before the first call. False if the data may no longer be the same."""

    def touched(self) -> Sequence[Table]:
        """The tables that the last call wrote to, in the order of their first write."""

    def altered(self, table: Table) -> Iterator[NetChange]:
        """The rows that were there before and were written to, in key order."""

    def inserted(self, table: Table) -> Iterator[NetChange]:
        """The new rows, in the order in which they were inserted."""

    def moves(self, table: Table) -> list[tuple[Values, Values]]:
        """The old and new key of each update that changed one, in order, or none if there are over `MAX_MOVES`."""

    def row_writes(self) -> int:
        """How often the last call wrote to a row. This is known without reading the rows."""

    def counters(self) -> Counters: ...

    def moving_keys(self, draws: Sequence[Draw]) -> AbstractContextManager[None]:
        """A block for a second trial, in which no two of these columns are numbered in step. Nothing may follow it."""

    def commit(self) -> None:
        """Commit to disk, or raise `ConstraintError`."""


class Backend(Protocol):
    """The module that makes one kind of database's sandboxes."""

    def reader(self, database: Any) -> Guard: ...
    def transact(self, database: Any, purpose: Purpose, work: Callable[[Sandbox], T]) -> T: ...


Ask = Callable[[Callable[[Any], Any]], Any]
"""Calls a function with a new DB-API connection of the app's, on which its connect hooks have run."""


class Profile(Protocol):
    """How an app's connections differ from ours, which its code keeps when it joins a call."""

    read_only: bool

    def cursor(self, guard: Guard) -> Any:
        """A driver cursor that converts values as the app's would."""


class Switcher(Protocol):
    """Gives each borrower's statements that borrower's settings, on the one connection of a call."""

    def may_write(self, guard: Guard, borrower: "Borrower", statement: str) -> bool:
        """Whether a rollback would have anything of this statement's to undo."""

    def run(
        self, guard: Guard, borrower: "Borrower", method: Callable[..., object], statement: str, *parameters: Any
    ) -> None: ...

    def rolled_back(self) -> None:
        """A savepoint was rolled back, and settings may have gone with it."""

    def end(self, guard: Guard) -> None:
        """Take back what would outlast the call."""


class Joining(Protocol):
    """The module that lets an app's code join a call on one kind of database."""

    def own_profile(self) -> Profile:
        """That of signoff's own engine."""

    def probe(self, database: Any, ask: Ask) -> Profile | None:
        """The profile of the app's connections, or `None` if they lead to another database."""

    def switcher(self, database: Any) -> Switcher: ...


ENDED = "This thread belongs to a database tool's call that has ended or timed out, so it can no longer write."
STATEMENT_FAILED = (
    "A statement failed and the tool went on, so none of its changes were kept. "
    "On PostgreSQL, put a statement that may fail inside `with session.begin_nested():`."
)
NOT_THIS_CONNECTION = "This connection of the app's is read-only, and stays so in a tool."
READ_ONLY = "This tool may only read. Declare it with effect='database' to let it write."
NO_COMMIT = "A tool cannot begin or end its transaction: it commits when the tool returns."
NO_PREVIEW = "A database tool may only insert, update and delete rows, since a preview cannot show {what}."
NOT_YOURS = "A tool cannot write to {table}, which holds signoff's own records."
