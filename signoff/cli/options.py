"""The global options, and the database and pipeline that they lead to."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from signoff.cli import app
from signoff.cli.streams import streams
from signoff.errors import InvalidInputError, NotFoundError
from signoff.secrets import url_has_password

if TYPE_CHECKING:
    from signoff.gate.approvals.rules import AnyRule
    from signoff.gate.gate import Gate
    from signoff.persistence.database import Database
    from signoff.pipeline.pipeline import AgentPipeline


@dataclass
class Options:
    """What was given before or after the command's name."""

    db: str | None = None
    app: str | None = None
    rules: str | None = None
    json: bool = False
    app_loaded: bool = False
    made: "AgentPipeline | Gate | None" = None
    """The gate or pipeline that the `--app` module made."""


options = Options()


def location() -> str | None:
    """`--db`, else `$SIGNOFF_DATABASE`, else the database of the `--app` module's gate or pipeline."""
    if _given_location() is None and options.app:
        load_app()
    return _given_location() or (options.made.database.location if options.made else None)


def require_database() -> None:
    """For a command that sets nothing up: a mistyped path must not become an empty database in which nothing waits."""
    from signoff.persistence.database import refuse_missing

    refuse_missing(location())


def missing_database() -> str | None:
    """What `require_database` would say, for a command that has loaded the app and can do without a database."""
    try:
        require_database()
    except InvalidInputError as error:
        return error.message
    return None


def pipeline(*, with_app: bool = True) -> "AgentPipeline":
    """The app's pipeline, or else a new one. A command that runs no tool and no model need not import the app."""
    from signoff.pipeline.pipeline import AgentPipeline

    if with_app:
        load_app()
    where = location()
    opened = options.made if isinstance(options.made, AgentPipeline) else AgentPipeline(options.made or where)
    _add_rules(opened.gate)
    return opened


def has_runs() -> bool:
    """Whether the database has the tables of runs. Making a pipeline adds them, which a mere look must not do."""
    require_database()
    return "runs" in database().installed()


def past_runs() -> "AgentPipeline":
    """The pipeline, for a command that names a run or a thread and runs nothing."""
    if not has_runs():
        raise NotFoundError(f"No run or thread is recorded in {database_name()}.", hint="Check --db.")
    return pipeline(with_app=False)


def gate(*, with_app: bool = True) -> "Gate":
    """The gate of `pipeline`, without bringing the tables of runs into a database that has none."""
    from signoff.gate.gate import Gate
    from signoff.gate.toolbox import Toolbox

    require_database()
    if with_app:
        load_app()
    opened = database()
    made = options.made or Gate(opened, Toolbox(opened))
    return _add_rules(made if isinstance(made, Gate) else made.gate)


def _add_rules(gate: "Gate") -> "Gate":
    """`--rules` adds to those of the app's gate."""
    gate.config.rules.extend(rule for rule in given_rules() if rule not in gate.config.rules)
    return gate


def given_rules() -> "Sequence[AnyRule]":
    """Those in the file that `--rules` or `$SIGNOFF_RULES` names."""
    from signoff.gate.approvals.rules import load_rules

    path = options.rules or os.environ.get("SIGNOFF_RULES")
    return load_rules(path) if path else []


def database() -> "Database":
    """The database at `location`, opened and migrated."""
    from signoff.persistence.database import open_database

    return open_database(location())


def _given_location() -> str | None:
    return options.db or os.environ.get("SIGNOFF_DATABASE") or None


def database_name() -> str:
    """The database as a message may name it. A URL could hold a password."""
    return str(database().path or "the database")


def command_line(*words: str, with_app: bool = True) -> str:
    """A command to copy, with this one's `--db` and `--app`. A URL with a password is left to fill in."""
    db = "URL" if url_has_password(options.db or "") else options.db
    given = [*(["--db", db] if db else []), *(["--app", options.app] if with_app and options.app else [])]
    given += ["--rules", options.rules] if with_app and options.rules else []
    return shlex.join(["signoff", *given, *words])


def load_app() -> None:
    """Get ready to run agents, once: import what registers the user's tools and levels, and start any telemetry."""
    if options.app_loaded:
        return
    from signoff.cli.monitoring import start_monitoring

    if options.app:
        with streams.diverted(), _db_as_default():
            options.made = app.load(options.app, _given_location())
    options.app_loaded = True
    start_monitoring()


@contextmanager
def _db_as_default() -> Iterator[None]:
    """So that a module's managers and `register_default_llms()` open `--db`, and not another file."""
    name = "SIGNOFF_DATABASE"
    before = os.environ.get(name)
    if options.db:
        os.environ[name] = options.db
    try:
        yield
    finally:
        if options.db and before is None:
            os.environ.pop(name, None)
        elif options.db and before is not None:
            os.environ[name] = before
