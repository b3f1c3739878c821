"""Making a database ready for workers. The triggers of `signoff_runs` need DBOS's schema to queue a job."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, cast
from weakref import WeakSet

from signoff.errors import AgentPipelineError, DatabaseOpenError, InvalidInputError, install_hint
from signoff.persistence.database import Database

if TYPE_CHECKING:
    from signoff.persistence.postgres.database import PostgresDatabase

# An argument that DBOS added late in its migrations, which commit one by one.
_READY = """SELECT 1 FROM pg_proc WHERE pronamespace = to_regnamespace('dbos') AND proname = 'enqueue_workflow'
    AND 'application_name' = ANY(proargnames)"""
_prepared: "WeakSet[PostgresDatabase]" = WeakSet()


def for_workers(database: Database) -> "PostgresDatabase":
    """The database, if workers can run on it."""
    if database.path is not None:
        raise InvalidInputError(
            f"Workers need PostgreSQL, and {database.path} is a SQLite file.",
            hint="Give a postgresql:// URL (`signoff db copy` moves the data there), or run the turn with `agent.run`.",
        )
    if find_spec("dbos") is None:
        raise AgentPipelineError("Workers need an extra.", hint=install_hint("workers"))
    database.install("workers")
    return cast("PostgresDatabase", database)


def prepare_queue(database: "PostgresDatabase") -> None:
    """Make DBOS's tables unless they are there, so that turns can be submitted before any worker has started."""
    if database in _prepared:
        return
    with database.read() as sql:
        if sql.execute(_READY).fetchall():
            return _prepared.add(database)
    from dbos import DBOS
    from sqlalchemy.exc import DBAPIError

    try:
        DBOS.migrate(database.server.accepted_url())
    except DBAPIError as error:
        raise DatabaseOpenError(
            f"Cannot make the schema `dbos` in {database.server.name}: {' '.join(str(error.orig).split())}.",
            hint="Let this user create schemas in the database.",
        ) from None
