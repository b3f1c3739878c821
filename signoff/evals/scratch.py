"""Throwaway databases. The user's own is opened read-only, and never by `open_database`, which migrates."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from signoff.crm.managers.settings import stored_shape
from signoff.crm.managers.shape import shape_of
from signoff.crm.models import AgentPreset, LLMApiConfig
from signoff.errors import DatabaseOpenError, InvalidInputError
from signoff.evals.cases import Start
from signoff.persistence.columns import read_columns
from signoff.persistence.database import Database, Location, open_database, resolve_location, unsupported
from signoff.persistence.settings_tables import choose_table
from signoff.persistence.sqlite.snapshot import write_snapshot

_OTHER_STARTS = 'With start = "empty" or "sample-shop" in the file, the cases bring their own rows.'


@contextmanager
def scratch(source: Path | None) -> Iterator[Database]:
    """A copy of a SQLite file as it is at one moment, or a new database, in a folder that only its owner can enter."""
    with tempfile.TemporaryDirectory(prefix="signoff-eval-") as folder:
        path = Path(folder, "scratch.sqlite")
        if source is not None:
            try:
                write_snapshot(source, path, durable=False)
            except sqlite3.Error as error:
                raise DatabaseOpenError(f"Cannot copy {source} to {folder}: {error}.") from None
        with closing(open_database(path)) as database:
            yield database


@contextmanager
def starting_point(location: Location, start: Start) -> Iterator[Database]:
    """The scratch database that every attempt gets a copy of."""
    name = resolve_location(location)
    path = None if "://" in name else Path(name)
    missing = path is not None and not path.is_file()
    if missing and (start == "copy" or location is not None):
        raise DatabaseOpenError(f"There is no database at {path}.", hint=_OTHER_STARTS if start == "copy" else None)
    if path is None and start == "copy":
        raise InvalidInputError(
            "Evals can copy only a SQLite file, and never run on a live server.", hint=_OTHER_STARTS
        )
    with scratch(path if start == "copy" else None) as database:
        if start != "copy":
            database.install("crm")  # a case's setup may fill its tables
        if start != "copy" and not missing:
            _copy_settings(_engine(name, path), database)
        if start == "sample-shop":
            from signoff.toolkits.shop import seed_shop

            seed_shop(database)
        database.install("runs", "checkpoints")  # once, and not in each copy
        yield database


@contextmanager
def connected(database: Database) -> Iterator[sqlite3.Connection]:
    """A connection to a scratch database, from which no statement reaches another file."""
    with closing(sqlite3.connect(database.location, isolation_level=None)) as sql:
        sql.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        sql.executescript("PRAGMA foreign_keys=ON; PRAGMA synchronous=OFF")
        yield sql


def run_setup(database: Database, script: str, owner: str) -> None:
    if script:
        with connected(database) as sql:
            try:
                sql.executescript(script)
                sql.commit()
            except (sqlite3.Error, ValueError) as error:
                raise InvalidInputError(f"{owner} has a setup that fails: {error}.") from None


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)


def _engine(name: str, path: Path | None) -> sa.Engine:
    if path is not None:
        return sa.create_engine("sqlite://", creator=lambda: _read_only(path), poolclass=sa.NullPool)
    url = sa.make_url(name)
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise unsupported(url.get_backend_name())
    options = {"postgresql_readonly": True}
    return sa.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sa.NullPool, execution_options=options)


def _copy_settings(source: sa.Engine, database: Database) -> None:
    """Copy the stored presets and levels into a scratch database that does not start as a copy."""
    sqlite = source.dialect.name == "sqlite"
    try:
        with source.connect() as original:
            for shape in (shape_of(AgentPreset), shape_of(LLMApiConfig)):
                kind, target = shape.table.name, stored_shape(database, shape).table
                present = read_columns(original.exec_driver_sql, [f"signoff_{kind}", kind], sqlite=sqlite)
                if found := choose_table(kind, present):
                    columns = [c for c in shape_of(shape.model, found.name).table.c if c.name not in found.lacks]
                    with database.engine.begin() as copy:
                        for row in original.execute(sa.select(*columns)):
                            copy.execute(target.insert(), row._asdict())
    except sa.exc.DBAPIError as error:
        raise DatabaseOpenError(f"Cannot read the stored presets and levels: {error.orig}") from None
