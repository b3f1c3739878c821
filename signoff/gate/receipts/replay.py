"""Carrying out an undo's steps, in an order that the constraints allow.

Deleted rows come back first, parents before children. Then updates are reversed, and last new rows are deleted,
children first. A step that the database refuses or skips is rolled back to a savepoint, and tried again after the rest.
If two rows have swapped a unique value, neither can go first, so the rows that are stuck get a spare value in between.

The user's triggers fire again meanwhile. If one adds a restored line to its invoice's total, and the total has been
restored already, it ends too high. So at the end every row is read once more, and corrected where it differs.
What a trigger overrides even then is told to the approver, and an undo that has restored nothing is refused.
"""

import graphlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import Any

from signoff.gate.changes.changeset import identical
from signoff.gate.changes.scratch import Scratch
from signoff.gate.receipts.batches import Cells, equal
from signoff.gate.receipts.live_tables import LiveRow, Statement, Transaction, cells_at
from signoff.gate.receipts.steps import UNDO_LATER_OR_KEEP, CannotUndoError, Findings, Step, StepBatch, Survey
from signoff.gate.sandbox.interface import Table
from signoff.secrets import Secrets

_CORRECTIONS = 3
_SPARE_NUMBERS = (2_000_000_000, 32_000)
"""Near the top of an integer and of a small integer, where real values seldom are."""


class Replay:
    """Writes the steps of a `Survey`."""

    def __init__(self, transaction: Transaction, survey: Survey, scratch: Scratch, secrets: Secrets) -> None:
        self.differing: Counter[str] = Counter()
        """By `table.column`, how many rows do not end with the value that they had."""
        self._transaction, self._survey, self._scratch, self._secrets = transaction, survey, scratch, secrets
        self._failures = Findings(secrets)
        self._restored_any = False
        self._spares = itertools.count(1)

    def run(self) -> None:
        """Raises `CannotUndoError` if a row cannot be written."""
        ordered = _in_order(self._survey.batches)
        self._write_all(ordered)
        self._transaction.fire_deferred_triggers()
        restored = [batch for batch in ordered if batch.op != "delete"]
        for corrections_left in reversed(range(_CORRECTIONS + 1)):
            self.differing, self._failures = Counter(), Findings(self._secrets)
            if not sum(self._check(batch, correct=bool(corrections_left)) for batch in restored):
                break
        self._failures.refuse("Some rows could not be restored", UNDO_LATER_OR_KEEP)
        if not self._restored_any and len(restored) == len(ordered):
            why = f"Triggers override {', '.join(self.differing)}" if self.differing else "Its cells have changed since"
            raise CannotUndoError(f"Undoing this would restore nothing. {why}.")

    def _write_all(self, pending: list[StepBatch]) -> None:
        left, parked = None, False
        while pending:
            self._failures, failed = Findings(self._secrets), []
            for batch in pending:
                if steps := self._write(batch):
                    # Reversed, since steps that each wait for the next then all succeed in one more pass.
                    failed.append(batch._replace(position=self._scratch.write([*map(tuple, steps[::-1])])))
            pending = failed[::-1]
            if self._failures.count == left:
                if parked:
                    self._failures.refuse("The database refuses the undo")
                parked = True
                for batch in pending:
                    self._park(batch)
            left = self._failures.count

    def _write(self, batch: StepBatch) -> list[Step]:
        """Take these steps, and return those that failed."""
        live, planned = self._survey.tables[batch.table.name], []
        for step, row in self._with_rows(batch):
            if step.op == "insert" and (row is None or not live.has_key):
                planned.append((step, live.insert(step.target)))
            elif row is None:
                continue  # a cascade or a trigger has got there first
            elif step.op == "delete":
                planned.append((step, live.delete(row)))
            elif cells := self._to_set(batch.table, step, row, identical):
                planned.append((step, live.update(row, cells)))
        if not self._attempt([statement for _, statement in planned]):
            return []
        failed = []
        for step, statement in planned:
            if error := self._attempt([statement]):
                failed.append(step)
                self._failures.add(batch.table, _key_cells(batch.table, step), f"fails with: {error}")
        return failed

    def _check(self, batch: StepBatch, *, correct: bool) -> bool:
        """Note the cells that are not as they should be. Returns whether it wrote to any."""
        table, live, statements = batch.table, self._survey.tables[batch.table.name], []
        for step, row in self._with_rows(batch, afterwards=True):
            self._restored_any = self._restored_any or (row is not None and _has_restored(table, step, row))
            if row is None and not live.has_key:
                self.differing[table.name] += 1
            elif row is None and step.op == "insert" and correct:
                statements.append(live.insert(step.target))
            elif row is None:
                self._failures.add(table, step.target, "is deleted by a cascade or a trigger")
            elif not step.target.items() <= row.cells.items() and (cells := self._to_set(table, step, row)):
                self.differing.update(f"{table.name}.{column}" for column in cells)
                ours = {c: v for c, v in cells.items() if not self._survey.is_kept_by_database(table, row, c, v)}
                statements += [live.update(row, ours)] if ours and correct else []
        if self._attempt(statements):
            for statement in statements:
                self._attempt([statement])
        return bool(statements)

    def _park(self, batch: StepBatch) -> None:
        """Move the cells that are about to be restored out of the way, where the constraints allow it."""
        table, live = batch.table, self._survey.tables[batch.table.name]
        for step, row in self._with_rows(batch) if live.has_key and batch.op != "delete" else ():
            if row is not None:
                for column in self._to_set(table, step, row):
                    for spare in () if column in table.key else _spare_values(row.cells[column], next(self._spares)):
                        if not self._attempt([live.update(row, {column: spare})]):
                            break

    def _with_rows(self, batch: StepBatch, *, afterwards: bool = False) -> Iterator[tuple[Step, LiveRow | None]]:
        """Each step with its row as it is now. Identical rows of a table with no key are shared out among them."""
        steps = [*map(Step._make, self._scratch.read(batch.position))]
        names = batch.table.key or batch.table.columns
        key_of = cells_at(names)
        keys = [key_of(step.target) if afterwards else step.key for step in steps]
        live = self._survey.tables[batch.table.name]
        rows = [matches.pop() if matches else None for matches in live.find(names, keys)]
        if batch.op != "insert" and batch.table.references and not afterwards:
            missing = [number for number, row in enumerate(rows) if row is None]
            moved = live.find(names, [self._survey.after_cascade(batch.table, keys[number]) for number in missing])
            for number, matches in zip(missing, moved, strict=True):
                rows[number] = matches.pop() if matches else None
        return zip(steps, rows, strict=True)

    def _to_set(self, table: Table, step: Step, row: LiveRow, alike: Callable[[Any, Any], bool] = equal) -> Cells:
        computed = self._survey.tables[table.name].computed
        return {c: v for c, v in step.target.items() if not alike(row.cells[c], v) and c not in computed}

    def _attempt(self, statements: Sequence[Statement]) -> str | None:
        """Run all of them or none, and return the error if there is one."""
        if not statements:
            return None
        try:
            with self._transaction.savepoint():
                for text, alike in itertools.groupby(statements, key=attrgetter("text")):
                    self._transaction.write(text, [statement.values for statement in alike])
        except Exception as error:
            self._transaction.query("SELECT 1")  # raises if the database has failed, or the call has timed out
            return str(error).partition("\n")[0].rstrip(".")
        return None


def _in_order(batches: Sequence[StepBatch]) -> list[StepBatch]:
    parents: dict[str, set[str]] = {}
    for table, _, _ in batches:
        parents.setdefault(table.name, set()).update(p for p, _ in table.references.values() if p != table.name)
    try:
        depth = {name: number for number, name in enumerate(graphlib.TopologicalSorter(parents).static_order())}
    except graphlib.CycleError:
        depth = dict.fromkeys(parents, 0)  # the retries find an order

    def rank(batch: StepBatch) -> tuple[int, int]:
        # A row with no key cannot be found again to correct it, so it waits until the triggers have all fired.
        late = not batch.table.key and (batch.op == "insert" or (batch.op == "update" and not batch.table.references))
        stage = 3 if late else ("insert", "update", "delete").index(batch.op)
        return stage, depth[batch.table.name] * (-1 if batch.op == "delete" else 1)

    return sorted(batches, key=rank)


def _has_restored(table: Table, step: Step, row: LiveRow) -> bool:
    """Whether a row that was found under its old key has got anything back."""
    old_key = (step.target[name] for name in table.key or table.columns)
    if step.op == "insert" or not all(map(identical, old_key, step.key)):
        return True
    return any(identical(row.cells[name], value) for name, value in step.target.items() if name not in table.key)


def _spare_values(value: Any, number: int) -> Iterable[Any]:
    if isinstance(value, str):
        return None, f"~{number}", f"~{number}{value}"
    if type(value) in (int, float, Decimal):
        return None, -number, *(top - number for top in _SPARE_NUMBERS)
    return (None,)


def _key_cells(table: Table, step: Step) -> Cells:
    return dict(zip(table.key or table.columns, step.key, strict=True))
