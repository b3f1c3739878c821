"""Checking a server, and migrating a database on it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import psycopg

from signoff.errors import DatabaseOpenError
from signoff.persistence.database import Sql
from signoff.persistence.parts import VERSION_TABLE
from signoff.persistence.postgres.connection import Connection, Server, Statements
from signoff.persistence.postgres.locks import MIGRATION

_OLDEST_SERVER = 14


@contextmanager
def explained(server: Server) -> Iterator[None]:
    """Raise `DatabaseOpenError` in place of the driver's errors."""
    try:
        yield
    except psycopg.Error as error:
        raise DatabaseOpenError(
            f"Cannot open {server.name}: {' '.join(str(error).split())}.",
            hint="Check that the server is running, that the database exists, and that this role may use its tables.",
        ) from None


def require_recent_server(sql: Sql, name: str) -> None:
    [(version,)] = sql.execute("SELECT current_setting('server_version_num')::int / 10000")
    if version < _OLDEST_SERVER:
        raise DatabaseOpenError(f"{name} is on PostgreSQL {version}.", hint=f"Use {_OLDEST_SERVER} or later.")


def version_rows(sql: Sql) -> list[str]:
    # Only in the schema where new tables go: a later one on the search path may have a signoff of its own.
    listed = "SELECT 1 FROM pg_class WHERE relname = ? AND relnamespace = to_regnamespace(quote_ident(current_schema))"
    if not sql.execute(listed, (VERSION_TABLE,)).fetchall():
        return []
    return [row for (row,) in sql.execute(f"SELECT version_num FROM {VERSION_TABLE}")]


def migrate(connection: Connection, parts: Collection[str], name: str) -> None:
    from signoff.persistence import migrations
    from signoff.persistence.migrations.operations import Operations

    # Before the transaction begins, so that it sees what the process that it waited for has made.
    connection.execute("SELECT pg_advisory_lock(%s)", (MIGRATION,))
    with connection.transaction():
        migrations.migrate(Operations(Statements(connection), sqlite=False), parts, name, psycopg.Error)
