"""Making SQLite number new rows differently in a second trial.

After a rollback SQLite gives out the same rowids again, so nothing would show which values follow a new key. Only an
`AUTOINCREMENT` table can be told to skip numbers, through `sqlite_sequence`. So a table without that word gets it for
the length of the trial, by an edit of its stored definition. The word changes nothing in how rows are stored, no other
connection sees the edit, and the transaction is always rolled back.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from signoff.gate.sandbox.interface import Draw
from signoff.persistence.statements import QUOTED

_PRIMARY_KEY = re.compile(
    rf"{QUOTED}|(?P<has>\bAUTOINCREMENT\b)"
    rf"|(?P<key>\bPRIMARY\s+KEY\b(?:\s*\((?:{QUOTED}|[^)])*?(?=\s*(?:AUTOINCREMENT\s*)?\))"
    r"|(?:\s+ASC\b)?(?:\s+ON\s+CONFLICT\s+\w+)?))",
    re.IGNORECASE | re.DOTALL,
)


@contextmanager
def moving_keys(sql: sqlite3.Connection, draws: Sequence[Draw]) -> Iterator[None]:
    """In this block each table's numbers start further on, each by another amount. It ends the transaction."""
    try:
        sql.execute("SAVEPOINT signoff_numbering")
        try:
            _move(sql, draws)
        except sqlite3.DatabaseError:  # a build that forbids the edit: only declared foreign keys are followed then
            sql.execute("ROLLBACK TO signoff_numbering")
            sql.execute("PRAGMA writable_schema = RESET")
        yield
    finally:
        with suppress(sqlite3.OperationalError):  # only after an interrupt, and that connection is closed
            sql.rollback()
            sql.execute("PRAGMA writable_schema = RESET")


def _move(sql: sqlite3.Connection, draws: Sequence[Draw]) -> None:
    edits = []
    for draw in draws:
        [(definition,)] = sql.execute("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?", (draw.table,))
        found = [match for match in _PRIMARY_KEY.finditer(definition) if match.lastgroup]
        if [match.lastgroup for match in found] == ["key"]:
            edits.append((f"{definition[: found[0].end()]} AUTOINCREMENT {definition[found[0].end() :]}", draw.table))
    if edits:
        sql.execute("CREATE TABLE signoff_numbering (id INTEGER PRIMARY KEY AUTOINCREMENT)")  # makes sqlite_sequence
        sql.execute("PRAGMA writable_schema = ON")
        sql.executemany("UPDATE sqlite_master SET sql = ? WHERE type = 'table' AND name = ?", edits)
        sql.execute("PRAGMA writable_schema = RESET")  # turns it off, and reads the definitions again
    for amount, draw in enumerate(draws, 1):
        sql.execute("DELETE FROM sqlite_sequence WHERE name = ?", (draw.table,))
        sql.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (draw.table, draw.lowest - 1 + amount))
