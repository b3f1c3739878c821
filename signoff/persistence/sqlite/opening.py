"""Creating a database file, migrating it, and who may read it."""

import os
import sqlite3
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from signoff.errors import DatabaseOpenError
from signoff.logs import get_logger
from signoff.persistence.parts import VERSION_TABLE
from signoff.persistence.settings_tables import LEVELS, find_table, holds_api_key
from signoff.persistence.sqlite.connection import Connection
from signoff.persistence.sqlite.write_queue import WAIT_SECONDS, is_busy

if TYPE_CHECKING:
    from signoff.persistence.sqlite.database import SqliteDatabase

_READERS_SECONDS = 15.0
"""How long the first install waits for a file's readers, outside WAL mode. New readers are kept out meanwhile."""

_log = get_logger("signoff")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Raise `DatabaseOpenError` in place of the errors of the driver and the file system."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise _not_a_database(path) from error
        hint = "Check that you may write to the file and to its folder."
        if isinstance(error, sqlite3.Error) and is_busy(error):
            hint = "Look for a connection with an open transaction, or a query that was not read to its end."
        raise DatabaseOpenError(f"Cannot open {path}: {error}.", hint=hint) from error


def create_file(path: Path) -> None:
    """Make an empty file that only its owner may read, unless there is one. SQLite gives the WAL the same mode."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    elif not path.is_file():
        raise DatabaseOpenError(f"{path} is not a file.", hint=f"Name a file, such as {path / 'crm.sqlite'}.")
    elif path.stat().st_size == 1:  # SQLite would take it for an empty database, and write over it
        raise _not_a_database(path)


def make_private(path: Path) -> None:
    """Take away other users' access to the file. A group that may write to it keeps its access."""
    for file in (path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        try:
            mode = stat.S_IMODE(file.stat().st_mode)
            if loose := mode & (stat.S_IRWXO if mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG):
                file.chmod(mode & ~loose)
        except FileNotFoundError:
            continue
        except OSError as error:  # it is another user's, or on a volume that has no modes
            _log.warning("Other users can read %s, which holds API keys: %s", file, error.strerror)


def version_rows(database: "SqliteDatabase") -> list[str]:
    try:
        with database.read() as sql:
            return _version_rows(sql)
    except sqlite3.OperationalError as error:
        if not is_busy(error):
            raise
    with _connect(database, WAIT_SECONDS) as connection:  # outside WAL mode, a reader waits for a writer's commit
        return _version_rows(connection)


def migrate(database: "SqliteDatabase", parts: Collection[str]) -> None:
    from signoff.persistence import migrations
    from signoff.persistence.migrations.operations import Operations
    from signoff.persistence.sqlite.snapshot import write_snapshot

    path = database.path
    backup = Path(f"{path}.{datetime.now(UTC):%Y%m%dT%H%M%S%f}.bak")
    with explained(path), _connect(database, _READERS_SECONDS) as connection:
        try:
            connection.begin()  # with the write lock held, a backup is exactly what gets migrated
            first, op = not _version_rows(connection), Operations(connection, sqlite=True)
            migrations.migrate(op, parts, str(path), sqlite3.Error, lambda: write_snapshot(path, backup))
            connection.commit()
        except Exception:
            connection.rollback()
            backup.unlink(missing_ok=True)  # nothing changed, and each further attempt would leave another copy
            raise
        # Only this once, so that a mode which the owner sets later stands.
        if first and (levels := find_table(database, LEVELS)) and holds_api_key(connection, levels):
            make_private(path)
        use_wal(database)  # last, because it rewrites the header of a file that a migration may refuse


def use_wal(database: "SqliteDatabase") -> None:
    """Switch the file to WAL mode, in which readers and the writer do not wait for each other."""
    with database.read() as sql:
        if os.path.exists(f"{database.path}-wal") and sql.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            return
    deadline = time.monotonic() + _READERS_SECONDS
    with _connect(database, _READERS_SECONDS) as connection:
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL").fetchall()
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
                # This pragma does not wait for a writer by itself.
                connection.begin()
                connection.rollback()


def _connect(database: "SqliteDatabase", wait_seconds: float) -> "closing[Connection]":
    connection = database.connect()
    connection.execute(f"PRAGMA busy_timeout={int(wait_seconds * 1000)}")
    return closing(connection)


def _version_rows(sql: sqlite3.Connection) -> list[str]:
    if not sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (VERSION_TABLE,)).fetchall():
        return []
    return [row for (row,) in sql.execute(f"SELECT {VERSION_TABLE}.version_num FROM {VERSION_TABLE}").fetchall()]


def _not_a_database(path: Path) -> DatabaseOpenError:
    return DatabaseOpenError(
        f"{path} is not a SQLite database, or is damaged. It was left untouched.",
        hint="Check the path, restore a backup, or name a new file.",
    )
