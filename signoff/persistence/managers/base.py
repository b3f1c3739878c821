"""The one implementation under every manager's named methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from sqlalchemy import Connection, Engine

from signoff.errors import InvalidInputError, NotFoundError
from signoff.persistence.ambient import ambient_database, current_tool_session, session_for
from signoff.persistence.columns import Row
from signoff.persistence.database import Database, Location, resolve_location
from signoff.persistence.managers.store import Store, Values, store_of

R = TypeVar("R", bound=Row)


class Manager(Generic[R]):
    """Reads and writes one table. Each call is one transaction, or part of the running tool's."""

    model: ClassVar[type[Row]]

    def __init__(self, database_path: Location = None) -> None:
        self._named = database_path is not None
        self._location = resolve_location(database_path)
        self._store: Store = store_of(self.model)
        if self._named:
            ambient_database(self._location)  # a bad path fails here, not at some later call

    @property
    def database(self) -> Database:
        """The manager's database. Inside a tool, a manager that was given none has the run's."""
        return ambient_database(self._location if self._named or current_tool_session.get() is None else None)

    @property
    def database_path(self) -> Path | str:
        """The file, or a server's URL."""
        database = self.database
        return database.path or database.location

    @property
    def engine(self) -> Engine:
        return self.database.engine

    @contextmanager
    def _connect(self, *, write: bool = False) -> Iterator[Connection]:
        with session_for(self.database, write=write) as session:
            yield session.connection()

    def _add(self, row: R) -> R:
        values = self._values(row)
        with self._connect(write=True) as connection:
            stored = self._store.insert(connection, values)
        return self._fill(row, stored)

    def _upsert(self, row: R) -> R:
        store, values = self._store, self._values(row)
        key = values[store.key]
        with self._connect(write=True) as connection:
            old = store.find_twin(connection, values) if key is None else store.get(connection, key)
            if old is not None:
                stored = store.update(connection, old, values)
            elif key is not None and store.generates_keys:
                raise self._missing(key, hint=f"Leave {store.key} unset to add a new row.")
            else:
                stored = store.insert(connection, values)
        return self._fill(row, stored)

    def _edit(self, key: object, row: R) -> R:
        values = self._values(row)
        with self._connect(write=True) as connection:
            return self._row(self._store.update(connection, self._require(connection, key), values))

    def _delete(self, key: object) -> None:
        with self._connect(write=True) as connection:
            self._store.delete(connection, key)

    def _get(self, key: object) -> R | None:
        with self._connect() as connection:
            values = self._store.get(connection, key)
        return None if values is None else self._row(values)

    def _list(self) -> list[R]:
        return self._select(self._store.in_key_order)

    def _select(self, query: Any) -> list[R]:
        with self._connect() as connection:
            return [self._row(values) for values in self._store.fetch(connection, query)]

    def _require(self, connection: Connection, key: object) -> Values:
        values = self._store.get(connection, key)
        if values is None:
            raise self._missing(key, hint="Check the key, or add the row first.")
        return values

    def _missing(self, key: object, *, hint: str) -> NotFoundError:
        return NotFoundError(f"{self.model.__name__} with {self._store.key}={key!r} not found.", hint=hint)

    def _values(self, row: R) -> Values:
        if not isinstance(row, self.model):
            raise InvalidInputError(f"{type(self).__name__} takes a {self.model.__name__}, not a {type(row).__name__}.")
        return self._store.validate(row)

    def _row(self, values: Values) -> R:
        row: R = self._store.instance(values)
        return row

    def _fill(self, row: R, stored: Values) -> R:
        for name in self._store.generated:
            if getattr(row, name) != stored[name]:
                setattr(row, name, stored[name])
        return row
