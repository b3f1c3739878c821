"""The one implementation under every manager's named methods."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel

from signoff.crm import search
from signoff.crm.columns import Row
from signoff.crm.managers.bulk import Bulk, Counts
from signoff.crm.managers.pages import PAGE_SIZE, Page, check_limit, numeric_position, page_of
from signoff.crm.managers.shape import Values, shape_of
from signoff.crm.managers.store import Store
from signoff.errors import InvalidInputError, NotFoundError
from signoff.persistence.database import Database, Location, resolve_location
from signoff.persistence.tool_session import database_in_use, running_tool, session_for

R = TypeVar("R", bound=BaseModel)


class Manager(Generic[R]):
    """Reads and writes one table. Each call is one transaction, or part of the running tool's."""

    model: ClassVar[type[Row]]
    _parts: ClassVar[tuple[str, ...]] = ("crm",)
    """What any use of the manager installs."""

    def __init__(self, database_path: Location = None) -> None:
        self._named = database_path is not None
        self._location = resolve_location(database_path)
        self._shape = shape_of(self.model)
        if self._named:
            self.database  # noqa: B018  (a bad path or a clashing table fails here, not at some later call)

    @property
    def database(self) -> Database:
        """The manager's database. Inside a tool, a manager that was given none has the run's."""
        database = database_in_use(self._location if self._named or running_tool() is None else None)
        database.install(*self._parts)
        return database

    @property
    def _table(self) -> sa.FromClause:
        """What queries select from."""
        return self._shape.table

    @property
    def database_path(self) -> Path | str:
        """The file, or a server's URL."""
        database = self.database
        return database.path or database.location

    @property
    def engine(self) -> sa.Engine:
        return self.database.engine

    def page(self, *, limit: int = PAGE_SIZE, after: str | int | None = None, **equal: object) -> Page[R]:
        """Rows in key order, narrowed to those whose columns have the given values."""
        check_limit(limit)
        query = self._where(equal)
        key = query.selected_columns[self._shape.key]
        query = query.order_by(key).limit(limit + 1)
        if after is not None:
            query = query.where(key > (numeric_position(after) if isinstance(key.type, sa.Integer) else after))
        return page_of([(getattr(row, key.name), row) for row in self._select(query)], limit)

    def count(self, **equal: object) -> int:
        """How many rows have the given values."""
        with self._open() as store:
            return store.connection.execute(
                sa.select(sa.func.count()).select_from(self._where(equal).subquery())
            ).scalar_one()

    def bulk_upsert(self, rows: Iterable[R | Mapping[str, Any]]) -> Counts:
        """Upsert every row or none. A dict changes only the fields that it holds, and an unused key is inserted."""
        with self._open(write=True) as store:
            bulk = Bulk(store)
            for number, row in enumerate(rows, 1):
                try:
                    bulk.upsert(row)
                except InvalidInputError as error:
                    raise InvalidInputError(f"Row {number}: {error}", hint="Nothing was written.") from None
        return bulk.counts

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[Store]:
        with session_for(self.database, write=write) as session:
            yield Store(self._shape, session.connection(), write=write)

    def _add(self, row: R) -> R:
        values = self._values(row)
        with self._open(write=True) as store:
            stored = store.insert(values)
        return self._fill(row, stored)

    def _upsert(self, row: R) -> R:
        shape, values = self._shape, self._values(row)
        with self._open(write=True) as store:
            if (old := store.find(values)) is not None:
                stored = store.update(old, values)
            elif shape.generates_keys and values[shape.key] is not None:
                raise self._missing(values[shape.key], hint=f"Leave {shape.key} unset to add a new row.")
            else:
                stored = store.insert(values)
        return self._fill(row, stored)

    def _edit(self, key: object, row: R) -> R:
        values = self._values(row)
        with self._open(write=True) as store:
            return self._row(store.update(self._require(store, key), values))

    def _delete(self, key: object) -> None:
        with self._open(write=True) as store:
            if (old := store.get(key)) is not None:
                store.delete(old)

    def _get(self, key: object) -> R | None:
        with self._open() as store:
            values = store.get(key)
        return None if values is None else self._row(values)

    def _list(self) -> list[R]:
        table = self._table
        return self._select(table.select().order_by(table.c[self._shape.key]))

    def _select(self, query: sa.Executable, parameters: Values | None = None) -> list[R]:
        with self._open() as store:
            rows = store.connection.execute(query, parameters).all()
        return [self._shape.instance(zip(self._shape.names, row, strict=True)) for row in rows]

    def _search(self, corpus: search.Corpus, query: search.Query, limit: int, after: str | None) -> Page[R]:
        check_limit(limit)
        start = None if after is None else numeric_position(after)
        database = self.database
        search.catch_up(database, corpus, leave=search.SMALL_BACKLOG)
        with self._open() as store:
            hits = search.find(database, store.connection, corpus, query, after=start, limit=limit + 1)
            keys = page_of(hits, limit)
            rows = [store.get(key) for key in keys]
        return Page([self._row(values) for values in rows if values], keys.next)

    def _where(self, equal: Mapping[str, object]) -> sa.Select[Any]:
        known = [name for name in self._shape.names if name not in self._shape.json]
        if unknown := equal.keys() - known:
            raise InvalidInputError(
                f"Cannot filter {self._shape.table.name} by {', '.join(sorted(unknown))}.",
                hint=f"Use {', '.join(known)}.",
            )
        table = self._table
        tests = [table.c[name] == self._shape.validate_one(name, value) for name, value in equal.items()]
        return sa.select(table).where(*tests)

    def _require(self, store: Store, key: object) -> Values:
        values = store.get(key)
        if values is None:
            raise self._missing(key, hint="Check the key, or add the row first.")
        return values

    def _missing(self, key: object, *, hint: str) -> NotFoundError:
        return NotFoundError(f"{self.model.__name__} with {self._shape.key}={key!r} not found.", hint=hint)

    def _values(self, row: R) -> Values:
        if not isinstance(row, self._shape.accepted):
            raise InvalidInputError(f"{type(self).__name__} takes a {self.model.__name__}, not a {type(row).__name__}.")
        return self._shape.validate(row)

    def _row(self, values: Values) -> R:
        row: R = self._shape.instance(values.items())
        return row

    def _fill(self, row: R, stored: Values) -> R:
        for name in (self._shape.key, *self._shape.times):
            if getattr(row, name) != stored[name]:
                setattr(row, name, stored[name])
        return row
