"""Making a call's preview from its marked trial, and checking its real run against that preview."""

import functools
import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from signoff.gate.changes import sequences
from signoff.gate.changes.changeset import ChangeSet, Group, Op, identical
from signoff.gate.changes.copies import KnownSecrets, columns_with_copies, secrets_of
from signoff.gate.changes.digests import Columns, Digester
from signoff.gate.changes.earlier import EarlierCalls
from signoff.gate.changes.follow_up_rows import as_shown, table_of
from signoff.gate.changes.marks import Marks
from signoff.gate.changes.patterns import Pattern
from signoff.gate.changes.preview import Preview
from signoff.gate.changes.sample import Sample
from signoff.gate.changes.scratch import Scratch
from signoff.gate.changes.values import (
    holds_secret,
    is_secret,
    may_hide_secrets,
    with_named_secrets,
)
from signoff.secrets import Secrets

MAX_SHOWN_ROWS = 250
"""Of a larger change, an approval shows a sample."""
_SAMPLE_ROWS = 20


def make_preview(
    changes: ChangeSet,
    marked: Mapping[tuple[str, Op], Marks],
    earlier: EarlierCalls,
    scratch: Scratch,
    secrets: Secrets,
) -> Preview:
    made_up = set(map(table_of, changes.follow_ups))
    whole = sum(group.count for group in changes.groups.values()) - len(changes.follow_ups) <= MAX_SHOWN_ROWS
    patterns = {name: marks.pattern() for name, marks in marked.items()}
    scan = _ColumnScan(secrets, checksums=not whole)
    digest = Digester(changes, earlier, scratch, changes.window).digest(patterns, scan.add)
    salt = os.urandom(16).hex() if scan.secret else None
    is_new = scan.writes_secret or bool(earlier.calls)  # an earlier call may have written it
    stretched = bool(salt) and (is_new or changes.dialect != "sqlite")
    digest = _sealed(digest, salt, stretched)
    known = KnownSecrets(secrets_of(changes, secrets), scratch) if scan.secret else None
    guessable = scan.secret | (columns_with_copies(changes, known, secrets) if known and not whole else set())
    sample = Sample(secrets, known)
    for name, marks in marked.items():
        for number, row in enumerate(islice(marks.group.rows(), None if whole or name[0] in made_up else _SAMPLE_ROWS)):
            sample.add(marks.group, row, dict(patterns[name].shapes[marks.numbers[number]]))
    recheck: dict[str, Any] = {
        "secrets": list(secrets.columns),
        "salt": salt,
        "stretched": stretched,
        "window": list(changes.window),
        "sequences": sequences.to_store(changes),
        "patterns": [
            [*name, changes.groups[name].table.columns, pattern.to_json()] for name, pattern in patterns.items()
        ],
        # The rest only serves to say what differs, in a second question.
        "dialect": changes.dialect,
        "literals": sample.literals,
        "checksums": [[*place, total] for place, total in scan.totals.items() if (place[0], place[2]) not in guessable],
        "secret_columns": sorted(f"{table}.{column}" for table, column in scan.secret),
    }
    rows, counts = sample.changes, changes.counts
    if not made_up:
        return Preview(rows, counts, digest, recheck)
    rows, queued = rows[: -len(changes.follow_ups)], rows[-len(changes.follow_ups) :]
    recheck["follow_up_rows"] = [[*map(dict, queued)], {table: counts.pop(table) for table in sorted(made_up)}]
    return Preview(rows, counts, digest, recheck, as_shown(changes.follow_ups, queued, secrets, sample.copied))


def is_as_approved(
    approved: Preview,
    changes: ChangeSet,
    earlier: EarlierCalls,
    scratch: Scratch,
    positions: Mapping[str, sequences.Position],
) -> bool:
    """Whether a real run changed what was shown, but for the holes that were shown."""
    if approved.is_outdated or approved.with_follow_up_rows.counts != changes.counts:
        return False
    patterns = {}
    for table, op, columns, stored in approved.recheck["patterns"]:
        if columns != changes.groups[table, op].table.columns:
            return False
        patterns[table, op] = Pattern.from_json(stored)
    digest = Digester(changes, earlier, scratch, tuple(approved.recheck["window"]), positions).digest(patterns)
    return _sealed(digest, approved.salt, approved.recheck["stretched"]) == approved.digest


@functools.lru_cache(256)  # the process that made the preview often commits it too
def _sealed(digest: str, salt: str | None, stretched: bool) -> str:
    """A digest that covers a secret would let it be guessed, since all else that went into the digest is on show.

    So it is keyed with a salt, which never leaves the database. That is enough for a secret that the same SQLite file
    holds in its own row. A new secret is nowhere else yet, and a PostgreSQL role may read approvals but not the
    secret's column, so then the digest is stretched like a password.
    There is one for the whole call, so whoever wants to guess one secret must guess them all at once.
    """
    if salt is None:
        return digest
    if not stretched:
        return hashlib.blake2b(digest.encode(), key=salt.encode(), digest_size=16).hexdigest()
    return hashlib.scrypt(digest.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()


class _ColumnScan:
    """Finds the columns that hold secrets, and sums up each column so that a difference can be traced to it."""

    def __init__(self, secrets: Secrets, *, checksums: bool) -> None:
        self.secret: set[tuple[str, str]] = set()
        self.writes_secret = False
        self._secrets, self._checksums = secrets, checksums
        self.totals: Counter[tuple[str, Op, str, str]] = Counter()

    def add(self, group: Group, stored: Columns, fixed: Columns) -> None:
        table = group.table
        secrets = with_named_secrets(table, zip(*stored, strict=True), self._secrets)
        for slot, column in enumerate(group.columns):
            before = slot - group.first_after
            untouched = group.op == "update" and before >= 0 and _are_identical(stored[slot], stored[before])
            is_written = before >= 0 and not untouched
            if not untouched and ((table.name, column) not in self.secret or (is_written and not self.writes_secret)):
                values = stored[slot]
                if not is_secret(table, column, secrets):
                    values = may_hide_secrets(values)
                if any(holds_secret(table, column, value, secrets) for value in values):
                    self.secret.add((table.name, column))
                    self.writes_secret |= is_written
            if self._checksums:
                for what, values in _to_sum(group, slot, stored, fixed, untouched=untouched):
                    self.totals[table.name, group.op, column, what] += _checksum(values)


def _are_identical(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    if ones != others:
        return False
    kinds = [*map(type, ones)]
    return kinds == [*map(type, others)] and ({float, Decimal}.isdisjoint(kinds) or repr(ones) == repr(others))


def _to_sum(group: Group, slot: int, stored: Columns, fixed: Columns, *, untouched: bool) -> Iterator[tuple[str, Any]]:
    """What of a column is summed up: its cells before, those that the call writes, and by how much they move."""
    before = slot - group.first_after
    if before < 0:
        yield "before", fixed[slot]
    elif group.op == "insert":
        yield "written", fixed[slot]
    elif not untouched:
        written = [n for n, kept in enumerate(map(identical, stored[before], stored[slot])) if not kept]
        yield "written", [fixed[slot][n] for n in written]
        yield "filled", [None for n in written if stored[before][n] is None]
        with suppress(TypeError, ArithmeticError):  # they are not all numbers
            yield "steps", [round(stored[slot][n] - stored[before][n], 6) for n in written]


def _checksum(values: Any) -> int:
    return sum(map(zlib.crc32, map(str.encode, map(repr, values))))
