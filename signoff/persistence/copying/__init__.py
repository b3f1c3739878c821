"""Copies of a SQLite database: to another file, and to PostgreSQL."""

import os
from pathlib import Path

from signoff.errors import InvalidInputError
from signoff.persistence.database import Location, resolve_location


def existing_file(location: Location) -> Path:
    """The SQLite file at a location. Opening it would make an empty one in place of a mistyped name."""
    name = resolve_location(location)
    if not os.path.isabs(name):
        raise InvalidInputError("The source must be a SQLite file.", hint="Copy a PostgreSQL database with pg_dump.")
    if not os.path.isfile(name):
        raise InvalidInputError(f"There is no database at {name}.", hint="Check the path.")
    return Path(name)
