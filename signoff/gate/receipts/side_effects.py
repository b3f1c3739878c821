"""Comparing what an undo really changed with the receipt that it reverses.

Its own statements touch only the receipt's rows, but cascades and triggers may reach further. Deleting a customer whom
the call had added would also delete the orders placed since. So the undo's captured rows are read back: it is refused
if it deletes or changes a row that the receipt does not name, and whatever else differs is told to the approver.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing

from signoff.gate.approvals.notes import NOTES
from signoff.gate.changes.changeset import Op, net_changes
from signoff.gate.changes.scratch import Lookup, Scratch
from signoff.gate.receipts.batches import Cells, equal
from signoff.gate.receipts.steps import CannotUndoError, Findings
from signoff.gate.receipts.store import StoredRows
from signoff.gate.sandbox.interface import Sandbox, Table

_GROWTH: dict[Op, int] = {"insert": 1, "update": 0, "delete": -1}


def check_side_effects(sandbox: Sandbox, rows: StoredRows, undone: Collection[str], keep: Collection[str]) -> list[str]:
    """Sentences on what the undo does beyond reversing the rows of the tables `undone`, or `CannotUndoError`."""
    lost, surplus, moved = Findings(rows.secrets), Counter[str](), Counter[str]()
    with closing(Scratch()) as scratch:
        named = Lookup(scratch)
        for table, op, stored in (batch for batch in rows.batches() if batch.table.name in undone):
            surplus[table.name] += _GROWTH[op] * len(stored)
            name_of = _naming(table)
            named.update((name_of(row.after), "\0".join(row.after)) for row in stored if row.after)
        for table, op, (old, new, _) in net_changes(sandbox):
            surplus[table.name] += _GROWTH[op]
            if old is None:
                continue
            before = dict(zip(table.columns, old, strict=True))
            columns = named.get(_naming(table)(before))
            if new is None:
                if columns is None:
                    lost.add(table, before, "would be deleted")
                continue
            others = [table.columns[n] for n in _unnamed(table, columns) if not equal(old[n], new[n])]
            if columns is not None and not others:
                continue
            # The triggers may go on keeping a table in `keep`, but a cascade may not cut its links.
            if any(c in table.references for c in others) or (columns is None and table.name not in keep):
                lost.add(table, before, f"would change in {', '.join(others)}")
            else:
                moved.update(f"{table.name}.{column}" for column in others)
    lost.refuse("Undoing this would lose later work, through a cascade or a trigger", "Undo the later changes first.")
    if short := Counter({name: -count for name, count in surplus.items() if count < 0}):  # copies of a row with no key
        raise CannotUndoError(f"Undoing this would also delete later rows of {in_rows(short)}.")
    notes = [NOTES["undo_triggers_change"].format(in_rows(moved))] if moved else []
    if added := Counter({name: count for name, count in surplus.items() if count > 0}):
        notes.append(NOTES["undo_triggers_add"].format(in_rows(added)))
    return notes


def in_rows(counts: Counter[str]) -> str:
    """Such as `film.last_update (57 rows)`."""
    return ", ".join(f"{name} ({count:,} {'row' if count == 1 else 'rows'})" for name, count in counts.items())


@functools.lru_cache(16)
def _naming(table: Table) -> Callable[[Cells], str]:
    """A function that gives a row one name, in the receipt and in the undo's own changes."""
    columns = table.key or sorted(table.columns)
    return lambda cells: f"{table.name} {[*map(cells.get, columns)]!a}"


@functools.lru_cache(64)
def _unnamed(table: Table, columns: str | None) -> list[int]:
    """The positions of the columns that an undo has no reason to change, given those that the receipt's row has."""
    expected = {*(columns or "").split("\0"), *table.computed}
    return [n for n, column in enumerate(table.columns) if column not in expected]
