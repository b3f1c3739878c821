"""Temporary storage for one round's rows, so that memory does not grow with the size of a change."""

import functools
import itertools
import os
import pickle
import sqlite3
import tempfile
from collections.abc import Iterable
from operator import length_hint
from typing import IO, Any

_BYTES_IN_MEMORY = 2_000_000
_CHARS_IN_MEMORY = 200_000


class Scratch:
    """A file of batches, and a private SQLite database to sort and look up in. Each is made at its first use."""

    def __init__(self) -> None:
        self._tables = itertools.count()

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)

    def write(self, batch: object) -> int:
        """Keep a batch, and return where it is."""
        position = self._file.seek(0, os.SEEK_END)
        self._file.write(pickle.dumps(batch))
        return position

    def read(self, position: int) -> Any:
        self._file.seek(position)
        return pickle.load(self._file)

    @functools.cached_property
    def sql(self) -> sqlite3.Connection:
        return sqlite3.connect("")

    def new_table(self, definition: str) -> str:
        name = f"t{next(self._tables)}"
        self.sql.execute(f"CREATE TABLE {name} {definition}")
        return name

    def close(self) -> None:
        for name in ("_file", "sql"):
            if name in vars(self):
                getattr(self, name).close()


class Lookup:
    """A dict from text to text or numbers, which moves into a `Scratch` as it grows."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._table: str | None = None
        self._newest: dict[str, str | int] = {}
        self._chars = 0

    def get(self, key: str) -> Any:
        if self._table is None or key in self._newest:
            return self._newest.get(key)
        row = self._scratch.sql.execute(f"SELECT value FROM {self._table} WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def update(self, items: Iterable[tuple[str, str | int]]) -> None:
        for key, value in items:
            self._newest[key] = value
            self._chars += len(key) + length_hint(value)
            if self._chars > _CHARS_IN_MEMORY:
                self._table = self._table or self._scratch.new_table("(key TEXT PRIMARY KEY, value) WITHOUT ROWID")
                insert = f"INSERT OR REPLACE INTO {self._table} VALUES (?, ?)"
                self._scratch.sql.executemany(insert, self._newest.items())
                self._newest, self._chars = {}, 0
