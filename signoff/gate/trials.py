"""Trying a round's database calls and rolling them back, to get their previews.

The calls run twice in one transaction, with a rollback to a savepoint in between. So both trials see the same data,
whatever other writers do, and a value that differs between them was made by the tool or the database.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field

from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.gate.changes import Preview
from signoff.gate.changes.changeset import ChangeSet, capture
from signoff.gate.changes.codes import MOST_COMPARISONS, FixedCharacters
from signoff.gate.changes.declared import Declared, listed_in
from signoff.gate.changes.drawn import draws_to_tell_apart
from signoff.gate.changes.earlier import EarlierCalls
from signoff.gate.changes.follow_up_rows import with_follow_ups
from signoff.gate.changes.habits import Habits, habits_of, traits
from signoff.gate.changes.marking import Marker, UnrepeatableError
from signoff.gate.changes.recheck import make_preview
from signoff.gate.changes.scratch import Scratch
from signoff.gate.database_tools import run_in
from signoff.gate.receipts import undo_in
from signoff.gate.sandbox import in_sandbox
from signoff.gate.sandbox.interface import Sandbox
from signoff.persistence.database import Database
from signoff.tools.outcome import Outcome
from signoff.tools.tool import BoundTool

Inspect = Callable[[int, Sandbox], object]
"""Called with a call's index when it has run without error, while the sandbox still holds its changes."""

_ATTEMPTS = 3
"""Before a refusal. A hex code may be all digits by chance, and the clock may tick between two trials."""
_PAUSES = (0.023, 0.037, 0.052)
"""Between pairs of trials, so that the clock's tenths and hundredths of a second both move within five pairs."""
_SAVEPOINT = "signoff_trial"


def try_round(
    database: Database,
    jobs: Sequence[BoundTool],
    inspect: Inspect | None = None,
    *,
    ignore: Sequence[str] = (),
    afresh: bool = False,
) -> list[Preview | Outcome]:
    """Run the calls in order and roll them back. Each gives its preview, or its failure.

    `ignore` is the gate's. With `afresh`, nothing is taken from what earlier trials showed about the tools.
    """
    calls = [_Call(job, habits_of(job.tool, afresh=afresh), dumps(job.arguments.shown), afresh) for job in jobs]
    results: dict[_Call, Preview | Outcome] = {}
    attempt, comparisons = 1, 1
    while attempt <= _ATTEMPTS and comparisons <= MOST_COMPARISONS:
        with closing(Scratch()) as scratch:
            # The last attempt leaves the keys alone: on SQLite, `1000 + id` repeats as long as nobody else inserts.
            results = _Trials(database, calls, scratch, inspect).previews(ignore, move_keys=attempt < _ATTEMPTS)
        if any(isinstance(result, Outcome) for result in results.values()):
            attempt += 1
        elif any(call.fixed.in_doubt for call in results):
            if any(call.fixed.may_follow_the_clock for call in results):
                time.sleep(_PAUSES[comparisons % len(_PAUSES)])  # no lock is held meanwhile
            comparisons += 1
        else:
            break
    return [call.failure or results[call] for call in calls]


@dataclass(eq=False)
class _Call:
    job: BoundTool
    habits: Habits
    arguments: str
    afresh: bool
    failure: Outcome | None = None
    """Why its first trial failed. It is then left out of all others."""

    def __post_init__(self) -> None:
        self.fixed = FixedCharacters(self.habits.fixed_characters)

    @property
    def needs_one_trial(self) -> bool:
        """True for an undo that wrote only its receipt's values, in which no further trial could find a hole."""
        undo = undo_in(self.job)
        return undo is not None and undo.is_exact and not self.afresh


_Run = dict[_Call, ChangeSet | Outcome]


@dataclass
class _Trials:
    database: Database
    calls: list[_Call]
    scratch: Scratch
    inspect: Inspect | None
    first: dict[_Call, ChangeSet] = field(default_factory=dict)
    second: _Run = field(default_factory=dict)
    traits: dict[_Call, set[int]] = field(default_factory=dict)
    overtaken: bool = False

    def previews(self, ignore: Sequence[str], *, move_keys: bool) -> dict[_Call, Preview | Outcome]:
        """A preview for each call that passed its first trial, or why it cannot have one."""
        while any(call.failure is None for call in self.calls):
            if in_sandbox(self.database, "trial", lambda sandbox: self._run_twice(sandbox, move_keys)):
                break
        else:
            return {}
        self._examine_suspects()
        marker, earlier = Marker(self.scratch), EarlierCalls(self.scratch)
        results: dict[_Call, Preview | Outcome] = {}
        for call, first in self.first.items():
            tool, second = call.job.tool, self.second.get(call, first)
            declared = Declared(tool.generated, tool.relative, (*tool.ignore, *ignore))
            try:
                if isinstance(second, Outcome):
                    results[call] = second
                    continue
                last = len(results) + 1 == len(self.first)
                marked = marker.mark(first, second, declared, call.habits, call.fixed, last=last)
            except UnrepeatableError as error:
                results[call] = Outcome.raised(error)
            else:
                results[call] = make_preview(first, marked, earlier, self.scratch, call.job.ctx.secrets)
                if second is not first and all(marks.is_steady for marks in marked.values()):
                    call.habits.note_steady(self.traits[call])
            finally:
                earlier.calls.append(first)
        return results

    def _run_twice(self, sandbox: Sandbox, move_keys: bool) -> bool:
        """False if the calls must start again: one that failed took the earlier ones with it, or a writer got in."""
        self.first, self.second = {}, {}
        sandbox.sql.execute(f"SAVEPOINT {_SAVEPOINT}")
        for index, call in enumerate(self.calls):
            if call.failure is None:
                if isinstance(result := self._run(sandbox, call), ChangeSet):
                    self.first[call] = result
                    if self.inspect:
                        self.inspect(index, sandbox)
                    continue
                call.failure = result
                if len(self.calls) == 1 or not sandbox.undo_call():
                    return False
        if all(call.needs_one_trial for call in self.first):
            return True
        self.traits = {call: traits(changes, call.arguments) for call, changes in self.first.items()}
        draws = draws_to_tell_apart(list(self.first.values())) if move_keys else []
        if draws or not all(found <= call.habits.steady for call, found in self.traits.items()):
            if not sandbox.rewind(_SAVEPOINT, may_fail=not self.overtaken):
                self.overtaken = True
                return False
            with sandbox.moving_keys(draws) if draws else nullcontext():
                self.second = self._run_again(sandbox)
        return True

    def _run_again(self, sandbox: Sandbox) -> _Run:
        """The calls that passed their first trial, as far as the first that now fails."""
        results: _Run = {}
        for call in self.first:
            results[call] = self._run(sandbox, call)
            if isinstance(results[call], Outcome):
                break
        return results

    def _run(self, sandbox: Sandbox, call: _Call) -> ChangeSet | Outcome:
        outcome = run_in(self.database, sandbox, call.job)
        if not outcome.ok:
            return outcome
        try:
            return with_follow_ups(capture(sandbox, self.scratch), outcome.follow_ups, self.scratch)
        except InvalidInputError as error:
            return Outcome.raised(error)

    def _examine_suspects(self) -> None:
        """Try the calls once more if a time may follow the clock, as `habits` explains."""
        suspects = {}
        for call, changes in self.first.items():
            if call.needs_one_trial:
                continue
            tables = [group.table for group in changes.groups.values()]
            listed = {(table.name, column) for table in tables for column in listed_in(call.job.tool.generated, table)}
            if found := call.habits.suspects(changes, call.arguments, listed):
                suspects[call] = found
        if not suspects:
            return
        if any(suspect.time and suspect.time.step == 1 for found in suspects.values() for suspect in found):
            ended = max(changes.window[1] for changes in self.first.values())
            time.sleep(min(max(ended + 1 - time.time(), 0), 1))  # no lock is held meanwhile
        later = in_sandbox(self.database, "trial", self._run_again)
        for call, found in suspects.items():
            if isinstance(changes_later := later.get(call), ChangeSet):
                call.habits.learn(found, self.first[call], changes_later)
