"""What a second question says: how the new preview differs from the approved one, and which option would have helped.

This only explains. Whether a call commits is decided by its digest, which covers more than a preview shows.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from signoff.approvals import Change
from signoff.encoding import dumps
from signoff.gate.changes.digests import step
from signoff.gate.changes.preview import MASK, Preview

_OUTDATED = "It was previewed by an earlier version of signoff, whose previews cannot be rechecked"
_COPIED = "It was previewed before the database was copied, and this one may only spell some values differently"
_MAX_LINES = 20
_MAX_VALUE_CHARS = 80
_DONE = {"insert": "added", "update": "changed", "delete": "deleted"}
_WHEN = {
    "ignore": "others may change these columns while an approval waits",
    "relative": "only the amount by which these columns move matters",
    "generated": "any value will do in these columns",
}


class Difference(BaseModel, defer_build=True):
    """One way in which a call's rows are not those that were approved."""

    kind: Literal[
        "before", "after", "both", "column_new", "column_gone", "row_gone", "row_added",
        "count", "column", "secret", "generated", "outdated", "copied",
    ]  # fmt: skip
    """The first three say which side of a cell differs. `count` and `column` are of a change too large to show."""
    table: str | None = None
    op: str | None = None
    row: int | None = None
    """The row's index in the new approval's `changes`."""
    key: list[Any] = []
    """The values that name the row, unless it is new or they are secret."""
    column: str | None = None
    approved: list[Any] = []
    """The cell's values before and after, as they were approved. For `count`, the one number."""
    now: list[Any] = []


class _Line(NamedTuple):
    text: str
    difference: Difference
    option: str | None = None
    """The tool's option that would have let this pass, if one would."""

    @property
    def column(self) -> str:
        return f"{self.difference.table}.{self.difference.column}"


class _Row(NamedTuple):
    change: Change
    literals: dict[str, str]
    position: int | None = None
    """Among the rows of the new preview."""


def differences(approved: Preview, now: Preview) -> list[Difference]:
    """What `explain` says, as data."""
    return [line.difference for line in _lines(approved, now)]


def _lines(approved: Preview, now: Preview) -> list[_Line]:
    if approved.is_outdated:
        return [_Line(_OUTDATED, Difference(kind="outdated"))]
    positions = chain(range(len(now.changes)), repeat(None))  # a follow-up's row is not among the changes
    approved, now = approved.with_follow_up_rows, now.with_follow_up_rows
    whole = all(len(each.changes) == _total(each) for each in (approved, now))
    found = [*_rows(approved, now, positions, whole=whole)]
    if not whole:
        named = {line.column for line in found}
        found += [*_counts(approved, now)] or [each for each in _columns(approved, now) if each.column not in named]
    if not found and (secret := approved.recheck["secret_columns"]):
        text = f"a secret in {' or '.join(secret)} may not be what it was when approved"
        found = [_Line(text, Difference(kind="secret", column=", ".join(secret)))]
    if not found:
        text = "a generated value, or the row that it belongs to, was not as approved"
        found = [_Line(text, Difference(kind="generated"))]
    copied = approved.recheck["dialect"] != now.recheck["dialect"]
    return [_Line(_COPIED, Difference(kind="copied")), *found] if copied else found


def explain(approved: Preview, now: Preview) -> tuple[list[str], str | None]:
    """A line for each difference, and advice if options of the tool would have let all of them pass."""
    found = _lines(approved, now)
    lines = [line.text for line in found[:_MAX_LINES]]
    if len(found) > _MAX_LINES:
        lines.append(f"and {len(found) - _MAX_LINES:,} more")
    if not all(line.option for line in found):
        return lines, None
    columns = {option: sorted({each.column for each in found if each.option == option}) for option in _WHEN}
    advice = (
        f"If {_WHEN[option]}, give the tool {option}={dumps(names)}." for option, names in columns.items() if names
    )
    return lines, "\n".join(advice)


def _total(preview: Preview) -> int:
    return sum(n for counts in preview.counts.values() for n in counts.values())


def _counts(approved: Preview, now: Preview) -> Iterator[_Line]:
    for table in {**approved.counts, **now.counts}:
        for op, done in _DONE.items():
            old, new = (each.counts.get(table, {}).get(op, 0) for each in (approved, now))
            if old != new:
                text = f"{table}: the number of rows to be {done} was {old:,} when approved and is now {new:,}"
                yield _Line(text, Difference(kind="count", table=table, op=op, approved=[old], now=[new]))


def _columns(approved: Preview, now: Preview) -> Iterator[_Line]:
    old, new = ({tuple(entry[:-1]): entry[-1] for entry in each.recheck["checksums"]} for each in (approved, now))
    differing: dict[tuple[str, ...], set[str]] = defaultdict(set)
    comparable = {place[:3] for place in old} & {place[:3] for place in new}
    for place in old.keys() | new.keys():
        if place[:3] in comparable and old.get(place, 0) != new.get(place, 0):
            differing[place[:3]].add(place[3])
    for (table, op, column), what in sorted(differing.items()):
        option = None
        if column in next((change.key for change in now.changes if change.table == table), []):
            pass
        elif what <= {"before", "steps"}:
            option = "ignore"
        elif what == {"before", "written"} and old.get((table, op, column, "steps")):
            option = "relative"
        elif what <= {"written", "steps"}:
            option = "generated"
        text = f"{table}: {column} is not as approved in some of the rows to be {_DONE[op]}"
        difference = Difference(kind="column", table=table, op=op, column=column)
        yield _Line(text, difference, option)


def _rows(approved: Preview, now: Preview, positions: Iterator[int | None], *, whole: bool) -> Iterator[_Line]:
    unmatched: dict[tuple[str, str], list[_Row]] = defaultdict(list)
    for row in map(_Row, now.changes, now.recheck["literals"], positions):
        unmatched[row.change.table, row.change.op].append(row)
    missing = []
    for old in map(_Row, approved.changes, approved.recheck["literals"]):  # equal rows first, in whatever order
        rows = unmatched[old.change.table, old.change.op]
        if equal := next((row for row in rows if _is_same_row(old, row) and not any(_cells(old, row))), None):
            rows.remove(equal)
        else:
            missing.append(old)
    for old in missing:
        rows = unmatched[old.change.table, old.change.op]
        if partners := [row for row in rows if _is_same_row(old, row)]:
            closest = min(partners[:_MAX_LINES], key=lambda row: len([*_cells(old, row)]))
            rows.remove(closest)
            yield from (each._replace(text=f"{_name(old.change)}: {each.text}") for each in _cells(old, closest))
        elif whole:
            text = f"{_name(old.change)}: was to be {_DONE[old.change.op]} when approved, and now would not be"
            yield _Line(text, _of_row(old, kind="row_gone"))
    for rows in unmatched.values() if whole else ():
        for row in rows:
            text = f"{_name(row.change)}: would now be {_DONE[row.change.op]}, which was not approved"
            yield _Line(text, _of_row(row, kind="row_added"))


def _is_same_row(old: _Row, new: _Row) -> bool:
    one, other = old.change.before or {}, new.change.before or {}
    return all(one.get(name) == other.get(name) for name in old.change.key if name not in old.change.generated)


def _cells(old_row: _Row, new_row: _Row) -> Iterator[_Line]:
    old, new = old_row.change, new_row.change
    columns, new_columns = (each.before or each.after or {} for each in (old, new))
    for name in new_columns:
        if name not in columns:
            yield _Line(f"the column {name} is new", _of_row(new_row, kind="column_new", column=name))
    for name in columns:
        if name not in new_columns:
            yield _Line(f"the column {name} is gone", _of_row(new_row, kind="column_gone", column=name))
            continue
        was, would_be, before, after = (side and side[name] for side in (old.before, old.after, new.before, new.after))
        generated = name in old.generated and name in new.generated
        untouched = old.op == "delete" or (old.op == "update" and _alike([was, before], [would_be, after]))
        moves_alike = old.op == "update" and step(was, would_be) == step(before, after) is not None
        may_overdraw = moves_alike and float(would_be or 0) < 0
        moves_alike = moves_alike and step(before, after, may_overdraw=may_overdraw) is not None
        if (untouched and (generated or name in old.ignored)) or (name in old.relative and moves_alike):
            continue
        same_after = _alike(would_be, after) or (generated and old_row.literals.get(name) == new_row.literals.get(name))
        same_before = _alike(was, before) or (name in old.ignored and same_after)
        if same_before and same_after:
            continue
        if same_before:
            text = f"{name} was to be {_text(would_be)} when approved and would now be {_text(after)}"
            option = "generated" if old.op == "insert" or not _alike(was, would_be) else None
        elif untouched or same_after:
            text = f"{name} was {_text(was)} when approved and is now {_text(before)}"
            # To overwrite what someone has filled in meanwhile is how a refund is paid twice, so that is not advised.
            option = "ignore" if name not in old.key and (untouched or was is not None) else None
        else:
            text = (
                f"{name} was to go from {_text(was)} to {_text(would_be)} when approved, "
                f"and would now go from {_text(before)} to {_text(after)}"
            )
            option = "relative" if moves_alike else None
        kind = "after" if same_before else "before" if untouched or same_after else "both"
        yield _Line(
            text, _of_row(new_row, kind=kind, column=name, approved=[was, would_be], now=[before, after]), option
        )


def _alike(one: Any, other: Any) -> bool:
    """As JSON, because in Python 1 equals 1.0 and `True`."""
    return bool(one == other) and dumps(one) == dumps(other)


def _of_row(row: _Row, **facts: Any) -> Difference:
    return Difference(table=row.change.table, op=row.change.op, row=row.position, key=_key(row.change), **facts)


def _key(change: Change) -> list[Any]:
    key = [change.before[column] for column in change.key] if change.before else []
    return [] if MASK in key else key


def _name(change: Change) -> str:
    if change.before is None:
        return f"a new row of {change.table}"
    key = _key(change)
    return f"{change.table} {', '.join(map(_text, key))}" if key else f"a row of {change.table}"


def _text(value: Any) -> str:
    text = dumps(value)
    return text if len(text) <= _MAX_VALUE_CHARS else f"{text[:_MAX_VALUE_CHARS]}…"
