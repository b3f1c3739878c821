"""The triggers that log a tool's changes to users' tables, and refuse its changes to ours.

PostgreSQL has no temporary triggers, and making one locks its table. So a table gets its trigger when a tool first
writes to it, and keeps it. It does nothing outside a tool's transaction, which alone sets `signoff.tool`.
"""

import time
from typing import NamedTuple

import psycopg

from signoff.errors import AgentPipelineError, DatabaseBusyError
from signoff.persistence.database import Database
from signoff.persistence.parts import is_protected
from signoff.persistence.postgres.triggers import always_statement, trigger_statement

LOG = """CREATE TEMP TABLE signoff_log (seq bigint GENERATED ALWAYS AS IDENTITY, relation oid, old text, new text)
    ON COMMIT DELETE ROWS; GRANT INSERT ON signoff_log TO PUBLIC"""
"""Only its own connection sees it. The grant is for a tool that takes another role."""

_LOCK_MILLISECONDS = 100
_WAIT_SECONDS = 600.0
_STANDING = """SELECT pg_has_role(relowner, 'USAGE'), current_setting('session_replication_role') = 'replica'
    FROM pg_class WHERE oid = ?::regclass"""


class Relation(NamedTuple):
    """A table that the transaction has written to, by any route."""

    sql_name: str
    name: str
    schema: str
    foreign: bool
    has_trigger: bool

    @property
    def is_ours(self) -> bool:
        return is_protected(self.name) or self.schema == "dbos"


def install(database: Database, relation: Relation) -> None:
    """Give a table its trigger. It waits in short spells, since other writers queue behind a waiting lock."""
    trigger = trigger_statement(relation.sql_name, refuse=relation.is_ours)
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            with database.write() as sql:
                sql.execute(f"SET LOCAL lock_timeout = {_LOCK_MILLISECONDS}; {trigger}")
                [(is_owner, skips_triggers)] = sql.execute(_STANDING, (relation.sql_name,))
                if is_owner:  # or a function that sets `session_replication_role` would write unseen
                    sql.execute(always_statement(relation.sql_name))
            if skips_triggers and not is_owner:
                raise AgentPipelineError(
                    f"Changes to {relation.sql_name} cannot be previewed, since session_replication_role is 'replica'.",
                    hint=f"As its owner, run: {always_statement(relation.sql_name)};",
                )
            return
        except psycopg.errors.InsufficientPrivilege:
            with database.read() as sql:
                [(role,)] = sql.execute("SELECT quote_ident(current_user)")
            raise AgentPipelineError(
                f"Changes to {relation.sql_name} cannot be previewed, since this user may not add a trigger to it.",
                hint=f"As its owner, run: GRANT USAGE ON SCHEMA {relation.schema} TO {role}; "
                f"GRANT TRIGGER ON {relation.sql_name} TO {role};",
            ) from None
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            if time.monotonic() > deadline:
                raise DatabaseBusyError(
                    f"Another transaction has kept writing to {relation.sql_name} for {_WAIT_SECONDS:g} seconds.",
                    hint="Look for a session that began a transaction and never ended it.",
                ) from None
            time.sleep(2 * _LOCK_MILLISECONDS / 1000)
