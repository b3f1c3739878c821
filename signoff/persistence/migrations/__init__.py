"""The schema's history. Alembic is imported only when a database is behind."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING

from signoff.errors import DatabaseOpenError

if TYPE_CHECKING:
    from sqlalchemy import Connection

VERSION_TABLE = "signoff_schema_version"
_FOLDER = Path(__file__).parent


@functools.cache
def revisions() -> list[str]:
    """Every revision, oldest first, from the names of the files `versions/NNNN_name.py`."""
    return sorted(name[:4] for name in os.listdir(_FOLDER / "versions") if name[:4].isdigit() and name.endswith(".py"))


def is_at_head(stored: str | None, where: str) -> bool:
    """Whether a database at revision `stored` needs no migration. One that this version does not know is refused."""
    if stored is not None and stored not in revisions():
        raise DatabaseOpenError(
            f"{where} comes from a newer version of signoff (schema {stored}; this one knows up to {revisions()[-1]}). "
            "It was left untouched.",
            hint="Upgrade signoff, or restore the backup from before that migration.",
        )
    return stored == revisions()[-1]


def upgrade(connection: "Connection", where: str) -> None:
    """Run the missing revisions in the caller's transaction. The caller keeps other processes out."""
    from alembic import command
    from alembic.config import Config
    from sqlalchemy.exc import DBAPIError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except DBAPIError as error:
        raise DatabaseOpenError(
            f"Cannot migrate {where}: {error.orig}. It was left as it was.",
            hint="If a table or index of yours has that name, rename it, or give signoff a database of its own.",
        ) from error
