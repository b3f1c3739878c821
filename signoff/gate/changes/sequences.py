"""Whether a PostgreSQL sequence gave a number to the real run, or the tool chose that number.

The server does not say where a value came from. But a sequence's numbers for one call lie after the last that it gave
anyone before the call, and no further than the last that it gave this transaction. If it stood at 40 and `currval` is
now 42, then a new row with the key 3 or 90 was numbered by the tool, whatever else the call drew from that sequence.

A role with no right on a sequence can read neither bound. Its keys must at least lie beyond the trial's.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from signoff.gate.changes.changeset import ChangeSet, Group
from signoff.gate.changes.preview import Preview
from signoff.gate.sandbox.interface import Counters
from signoff.persistence.database import Sql

_POSITIONS = """SELECT seqrelid::regclass::text, seqincrement, seqcache,
        CASE WHEN has_sequence_privilege(seqrelid, 'USAGE, SELECT')
        THEN coalesce(pg_sequence_last_value(seqrelid), seqstart - seqincrement::numeric) END
    FROM pg_sequence WHERE seqrelid::regclass::text = ANY(?)"""


class Position(NamedTuple):
    """Where a sequence stood before the real run."""

    last: int | None
    increment: int
    cache: int


def to_store(changes: ChangeSet) -> dict[str, int | None]:
    """The sequences that a trial used. One that the role cannot read has a key that it gave the trial."""
    used = changes.counters.used
    stored: dict[str, int | None] = dict.fromkeys(used.values())
    for group in changes.groups.values():
        for column, oid in group.table.numbered.items() if group.op == "insert" else ():
            if oid in used and used[oid] not in changes.counters.sequences:
                keys = (row[group.columns.index(column)] for row in next(group.batches()))
                stored[used[oid]] = min((int(key) for key in keys if _is_number(key)), default=None)
    return stored


def read_positions(sql: Sql, approved: Preview | None, dialect: str) -> dict[str, Position]:
    """Where the sequences of an approved call stand. Read this just before the call runs."""
    if approved is None or not (stored := approved.recheck.get("sequences")) or approved.recheck["dialect"] != dialect:
        return {}
    return {
        name: Position(stored[name] if last is None else int(last), increment, cache)
        for name, increment, cache, last in sql.execute(_POSITIONS, (list(stored),)).fetchall()
    }


def sequences_for(group: Group, slot: int) -> list[str]:
    """Those that may have numbered a column: its own, or if the transaction left that alone, any that it used."""
    used, own = group.counters.used, group.table.numbered.get(group.columns[slot])
    return [used[own]] if own in used else [*used.values()]


def gave_both(name: str, one: Any, other: Any, first: Counters, second: Counters) -> bool:
    """Whether two trials' values lie as a sequence's would: up to its last number in the first, and after it."""
    if not (_is_number(one) and _is_number(other)) or one == other:
        return False
    if name not in first.sequences or name not in second.sequences:
        return True
    middle, end = first.sequences[name], second.sequences[name]
    return bool(one <= middle < other <= end or one >= middle > other >= end)


def gave(name: str, number: Any, positions: Mapping[str, Position], counters: Counters) -> bool:
    """Whether a number is among those that a sequence gave the real run."""
    if name not in positions or name not in counters.used.values() or not _is_number(number):
        return False
    (before, increment, cache), last = positions[name], counters.sequences.get(name)
    if last is not None and (number - last) * increment > 0:
        return False
    if before is None or (number - before) * increment > 0:
        return True
    # With a cache, the connection may have set its numbers aside before the call.
    return cache > 1 and (last is None or min(abs(last - number), abs(before - number)) < cache * abs(increment))


def _is_number(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, Decimal) and value.is_finite())
