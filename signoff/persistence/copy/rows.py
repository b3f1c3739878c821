"""One table's rows: sent to PostgreSQL, then read back and compared."""

import json
import sqlite3
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

from signoff.errors import InvalidInputError
from signoff.persistence.postgres.connection import Statements
from signoff.persistence.statements import quote

_ROWS_A_REPORT = 2_000
_COLUMNS = """SELECT attname, typname, attgenerated != '', pg_get_serial_sequence(attrelid::regclass::text, attname)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = ?::regclass AND attnum > 0 AND NOT attisdropped"""


def _instant(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


# For each PostgreSQL type, a parser that gives equal values for the two databases' spellings.
_MEANINGS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("int2", "int4", "int8", "numeric"), lambda text: Decimal(text).as_integer_ratio()),
    **dict.fromkeys(("float4", "float8"), float),
    **dict.fromkeys(("timestamp", "timestamptz"), _instant),
    "bool": lambda text: text.lower() in ("1", "t", "true"),
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "uuid": lambda text: text.replace("-", "").lower(),
    "jsonb": lambda text: json.dumps(json.loads(text), sort_keys=True),
}


class _Column(NamedTuple):
    """A column on the server: a row of `_COLUMNS`."""

    name: str
    type: str
    computed: bool
    sequence: str | None


class TableCopy:
    """A table of the file, and the one on the server that takes its rows."""

    def __init__(
        self, source: sqlite3.Connection, target: Statements, name: str, to: str, renamed: dict[str, str]
    ) -> None:
        self.name, self.to = name, to
        self._source, self._target = source, target
        [(self.rows,)] = source.execute(f"SELECT count(*) FROM {quote(name)}")
        on_server = {row[0].lower(): _Column(*row) for row in target.execute(_COLUMNS, (to,))}
        self._columns: dict[str, _Column] = {}
        """The server's column for each of the file's that is copied."""
        for row in source.execute(f"PRAGMA table_xinfo({quote(name)})"):
            if (column := on_server.get(renamed.get(row[1], row[1]).lower())) is None:
                raise InvalidInputError(f"The table {to} on the server has no column {row[1]}.", hint="Add it there.")
            if not column.computed:
                self._columns[row[1]] = column
        self._listed = ", ".join(quote(column.name) for column in self._columns.values())
        self._types = [column.type for column in self._columns.values()]
        self._fingerprints: list[int] = []

    def send(self, advance: Callable[[int], None]) -> None:
        rows = self._source.execute(f"SELECT {', '.join(map(quote, self._columns))} FROM {quote(self.name)}")
        self._fingerprints = [0] * len(self._columns)
        with self._target.connection.cursor().copy(f"COPY {self.to} ({self._listed}) FROM STDIN".encode()) as copy:
            while batch := rows.fetchmany(_ROWS_A_REPORT):
                for row in batch:
                    copy.write_row([_as_utc(value, kind) for value, kind in zip(row, self._types, strict=True)])
                    self._add(row, 1)
                advance(len(batch))
        self._move_sequences()

    def check(self, advance: Callable[[int], None]) -> None:
        """Raise unless the server has as many rows, with the same values."""
        count = 0
        with self._target.connection.cursor().copy(f"COPY {self.to} ({self._listed}) TO STDOUT".encode()) as copy:
            copy.set_types(["bytea" if kind == "bytea" else "text" for kind in self._types])
            for count, row in enumerate(copy.rows(), 1):
                self._add(row, -1)
                if count % _ROWS_A_REPORT == 0:
                    advance(_ROWS_A_REPORT)
        advance(count % _ROWS_A_REPORT)
        unlike = [name for name, left in zip(self._columns, self._fingerprints, strict=True) if left]
        if count != self.rows or unlike:
            fault = f"{count:,} rows of {self.rows:,}" if count != self.rows else f"other values in {', '.join(unlike)}"
            raise InvalidInputError(
                f"The copy of {self.name} has {fault}, so nothing was copied.",
                hint="Make that table on the server first, with types that hold its values, or correct the values.",
            )

    def _add(self, row: Iterable[Any], sign: int) -> None:
        """Add the hashes of a row that is sent, and subtract those of one read back. Equal columns sum to zero."""
        for position, (value, kind) in enumerate(zip(row, self._types, strict=True)):
            self._fingerprints[position] += sign * hash(repr(_meaning(value, kind)))

    def _move_sequences(self) -> None:
        # AUTOINCREMENT promises never to use a deleted row's number again.
        counted = self._source.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'").fetchall()
        used = (
            counted and self._source.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (self.name,)).fetchall()
        )
        for column, _, _, sequence in self._columns.values():
            if sequence:
                self._target.execute(
                    f"SELECT setval(?, highest) FROM (SELECT greatest(max({quote(column)}), ?::bigint) AS highest "
                    f"FROM {self.to}) AS keys WHERE highest > 0",
                    (sequence, used[0][0] if used else 0),
                )


def _as_utc(value: Any, kind: str) -> Any:
    """A `timestamp` would drop a time's zone without converting it."""
    if kind == "timestamp" and isinstance(instant := _meaning(value, kind), datetime):
        return instant.replace(tzinfo=None)
    return value


def _meaning(value: Any, kind: str) -> Any:
    if value is None or isinstance(value, bytes):
        return value
    try:
        return _MEANINGS.get(kind, str)(str(value))
    except (ValueError, ArithmeticError):
        return str(value)
