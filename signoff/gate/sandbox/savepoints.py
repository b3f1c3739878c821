"""Several transactions of the tool's code inside the one real transaction, by a savepoint for each.

A borrower's commit does nothing, and its rollback returns to the savepoint that was set before its first write. So
after "insert A, commit, insert B, rollback" the real transaction holds A, and all of it can still be rolled back.

Savepoints nest, while sessions need not. Say a service opens a session and reads an invoice, a helper opens a second
one, writes an audit row and commits, and the service then closes its own. A savepoint from before the read would take
the audit row with it. So a borrower that has not written gives its savepoint up as soon as another borrower runs, and
gets a new one at its next statement. Only if the service had written first is there no way to undo its rows and keep
the helper's, and then the call fails.

The borrowers' own savepoints are kept here too, as further levels: their names collide, and releasing one for real
would release those of other borrowers.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from signoff.gate.sandbox.interface import Guard, RefusedError

if TYPE_CHECKING:
    from signoff.gate.sandbox.borrower import Borrower


@dataclass(eq=False)
class _Savepoint:
    depth: int
    levels: int = 0
    """How many levels may still return to it."""
    writers: "set[Borrower]" = field(default_factory=set)
    """Who has written between this savepoint and the next."""

    @property
    def name(self) -> str:
        return f"signoff_{self.depth}"


@dataclass(eq=False)
class Level:
    """A borrower's transaction, or a savepoint that it has asked for."""

    name: str | None = None
    savepoint: _Savepoint | None = None
    wrote: bool = False
    settings: dict[str, str | None] = field(default_factory=dict)
    """What `SET LOCAL` has set in it."""
    on_rollback: list[Callable[[], object]] = field(default_factory=list)

    def give_up_savepoint(self) -> None:
        if self.savepoint is not None:
            self.savepoint.levels -= 1
        self.savepoint, self.wrote = None, False


class Savepoints:
    """The real savepoints of one call."""

    def __init__(self) -> None:
        self._stack: list[_Savepoint] = []
        self.last: Borrower | None = None
        """Who ran the last statement."""

    def protect(self, guard: Guard, borrower: "Borrower") -> None:
        """See that each of the borrower's levels can undo the statement that it is about to run."""
        if self.last is not borrower:
            for level in self.last.levels if self.last else ():
                if not level.wrote:
                    level.give_up_savepoint()
            self.last = borrower
        if lacking := [level for level in borrower.levels if level.savepoint is None]:
            savepoint = self._next(guard)
            savepoint.levels += len(lacking)
            for level in lacking:
                level.savepoint = savepoint

    def note_write(self, borrower: "Borrower") -> None:
        self._stack[-1].writers.add(borrower)
        for level in borrower.levels:
            level.wrote = True

    def roll_back(self, guard: Guard, borrower: "Borrower", level: Level) -> None:
        """Undo what the borrower has written in a level."""
        if not level.wrote or (savepoint := level.savepoint) is None:
            return
        if any(later.writers - {borrower} for later in self._stack[savepoint.depth :]):
            raise RefusedError(
                "A session rolled back its writes after another session had written. In a tool both are in one "
                "transaction, so the first cannot be undone without the second, and nothing was kept.",
                hint="Commit or roll back one session before the other writes, or use the same session for both.",
            )
        guard.require_transaction()
        guard.roll_back_to(savepoint.name)
        del self._stack[savepoint.depth + 1 :]
        savepoint.writers.clear()
        for sharing in borrower.levels:  # an outer level that began at the same point has nothing left to undo either
            if sharing.savepoint is savepoint:
                sharing.give_up_savepoint()

    def with_writes(self) -> "list[Borrower]":
        """The borrowers that have uncommitted writes, the latest first."""
        writers = (writer for savepoint in reversed(self._stack) for writer in list(savepoint.writers))
        return [writer for writer in dict.fromkeys(writers) if writer.levels[0].wrote]

    def _next(self, guard: Guard) -> _Savepoint:
        """A savepoint with no write after it. Unused ones are released, since each costs the database memory."""
        stack = self._stack
        if stack and not stack[-1].writers:
            return stack[-1]
        guard.require_transaction()
        depth = len(stack)
        while depth and not stack[depth - 1].levels:
            depth -= 1
        savepoint = _Savepoint(depth)
        guard.set_savepoint(savepoint.name, again=depth < len(stack))
        if depth:
            stack[depth - 1].writers.update(*(released.writers for released in stack[depth:]))
        stack[depth:] = [savepoint]
        return savepoint
