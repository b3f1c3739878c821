"""What a migration's steps are written with: columns, and statements that run on both databases.

This is plain SQL on the driver's connection. Every new database is migrated, and importing Alembic and SQLAlchemy for
that would cost a process more time and memory than all the rest of signoff.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from signoff.persistence.columns import Columns, read_columns
from signoff.persistence.database import Rows, Sql

_TYPES = {
    "SERIAL": ("INTEGER", "BIGSERIAL"),  # SQLite numbers a key only if its type is INTEGER
    "ID": ("INTEGER", "BIGINT"),
    "DOUBLE": ("DOUBLE", "DOUBLE PRECISION"),
    "MONEY": ("TEXT", "NUMERIC(19, 2)"),
    "TIME": ("DATETIME", "TIMESTAMP WITH TIME ZONE"),
    "BYTES": ("BLOB", "BYTEA"),
}
"""The types whose names differ, on SQLite and on PostgreSQL. Any other name is written as it is."""
_IN_SCHEMA = """SELECT relname FROM pg_class
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relnamespace = to_regnamespace(quote_ident(current_schema))"""
_ROWS_AT_ONCE = 500


class Column(NamedTuple):
    name: str
    kind: str
    nullable: bool = False
    default: str | None = None
    """As SQL."""


Definition = Column | str
"""A column, or a constraint as SQL."""


def required(*names: str, kind: str = "TEXT", default: str | None = None) -> list[Column]:
    return [Column(name, kind, default=default) for name in names]


def optional(*names: str, kind: str = "TEXT") -> list[Column]:
    return [Column(name, kind, nullable=True) for name in names]


def flags(*names: str) -> list[Column]:
    return required(*names, kind="INTEGER", default="'0'")


def key(name: str, kind: str = "TEXT") -> tuple[Column, str]:
    return Column(name, kind), f"PRIMARY KEY ({name})"


def reference(name: str, kind: str, target: str, *, nullable: bool = False) -> tuple[Column, str]:
    """A foreign key. `target` is such as `customer (cid)`."""
    return Column(name, kind, nullable), f"FOREIGN KEY({name}) REFERENCES {target}"


def columns_in(definitions: Iterable[Definition]) -> list[Column]:
    return [each for each in definitions if isinstance(each, Column)]


class Operations:
    """The connection that a migration runs on, in its transaction."""

    def __init__(self, sql: Sql, *, sqlite: bool) -> None:
        self._sql, self.sqlite = sql, sqlite

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> Rows:
        return self._sql.execute(statement, parameters)

    def values(self, query: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """The one column of a query's rows."""
        return [value for (value,) in self.execute(query, parameters)]

    def tables(self) -> set[str]:
        """The tables and views in the schema where new ones go. SQLite's names ignore case, and come in lower case."""
        listed = "SELECT lower(name) FROM sqlite_master WHERE type IN ('table', 'view')"
        return set(self.values(listed if self.sqlite else _IN_SCHEMA))

    def columns(self, table: str) -> Columns:
        """The columns of the table that this name finds. Empty if the name is free."""
        return read_columns(self.execute, [table], sqlite=self.sqlite).get(table, {})

    def create_table(self, table: str, *definitions: Definition, rowid: bool = True) -> None:
        lines = [*map(self._column, columns_in(definitions)), *(each for each in definitions if isinstance(each, str))]
        body = ",\n\t".join(lines)
        self.execute(f"CREATE TABLE {table} (\n\t{body}\n)" + ("\nWITHOUT ROWID" if self.sqlite and not rowid else ""))

    def create_or_complete(self, table: str, definitions: Sequence[Definition]) -> None:
        """Make the table, or add the columns that it lacks. The part's `adopt` has checked that those may be null."""
        if present := self.columns(table):
            self.add_columns(table, *(column for column in columns_in(definitions) if column.name not in present))
        else:
            self.create_table(table, *definitions)

    def add_columns(self, table: str, *columns: Column) -> None:
        for column in columns:
            self.execute(f"ALTER TABLE {table} ADD COLUMN {self._column(column)}")

    def index(self, table: str, name: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
        """Make the index `<table>_<name>`."""
        statement = f"CREATE {'UNIQUE ' * unique}INDEX {table}_{name} ON {table} ({', '.join(columns)})"
        self.execute(f"{statement} WHERE {where}" if where else statement)

    def insert(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Insert rows that all have the same columns."""
        rest = iter(rows)
        while batch := list(islice(rest, _ROWS_AT_ONCE)):
            names = list(batch[0])
            marks = ", ".join([f"({', '.join('?' * len(names))})"] * len(batch))
            values = [row[name] for row in batch for name in names]
            self.execute(f"INSERT INTO {table} ({', '.join(names)}) VALUES {marks}", values)

    def _column(self, column: Column) -> str:
        on_sqlite, on_postgres = _TYPES.get(column.kind, (column.kind, column.kind))
        default = f" DEFAULT {column.default}" if column.default else ""
        null = "" if column.nullable else " NOT NULL"
        return f"{column.name} {on_sqlite if self.sqlite else on_postgres}{default}{null}"
