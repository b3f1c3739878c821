"""A whole database as the bytes of one gzip file: the SQLite file itself, or PostgreSQL's SQL."""

import gzip
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests import postgres


def is_postgres(location):
    return location.startswith("postgresql://")


def file_name(name, location):
    return f"{name}.postgres.sql.gz" if is_postgres(location) else f"{name}.sqlite.gz"


def dump(location):
    """Nobody may have the database open."""
    if is_postgres(location):
        sql = subprocess.check_output([postgres.find_programs() / "pg_dump", "--inserts", "--no-owner", location])
        # Without psql's own commands and the settings of one server version, any driver can load it.
        content = re.sub(rb"(?m)^(\\|--|SET transaction_timeout).*\n", b"", sql)
    else:
        with closing(sqlite3.connect(location)) as connection:
            connection.execute("VACUUM")
        content = Path(location).read_bytes()
    return gzip.compress(content, mtime=0)


def load(dumped, location):
    """Fill an empty database, without signoff's opening it."""
    if is_postgres(location):
        import psycopg

        with psycopg.connect(location) as connection:
            connection.execute(gzip.decompress(dumped))
    else:
        Path(location).write_bytes(gzip.decompress(dumped))
