"""Finding the database that an app's SQLAlchemy engine really uses.

An engine's URL may not say: `create_engine("sqlite://", creator=...)` can open any file, and `connect_args` or a
`connect` listener can choose another server, schema or role. So one of its connections is asked, once. signoff then
makes connections of its own to the same place, since it needs locks and settings that a shared pool must not get.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine
from sqlalchemy.util import greenlet_spawn

from signoff.errors import DatabaseOpenError
from signoff.persistence.database import require_postgres_extra, unsupported
from signoff.threads import spawn

T = TypeVar("T")

_locations: WeakKeyDictionary[Engine, str] = WeakKeyDictionary()


def locate(engine: Engine) -> str:
    """The path or URL at which signoff reaches the engine's database."""
    if engine not in _locations:
        _locations[engine] = Context().run(_locate, engine)  # an empty context, in case a tool is running
    return _locations[engine]


def remember(engine: Engine, location: str) -> None:
    """Record where our own engine leads. Asking it would give its connections' settings as part of the location."""
    _locations[engine] = location


def _locate(engine: Engine) -> str:
    if engine.dialect.name == "postgresql":
        require_postgres_extra()
        from signoff.persistence.postgres.locating import describe, url_for

        return url_for(engine.url, _ask(engine, describe))
    if engine.dialect.name != "sqlite":
        raise unsupported(engine.dialect.name)
    files = _ask(engine, lambda connection: connection.exec_driver_sql("PRAGMA database_list").all())
    if not (path := next(str(file or "") for _, name, file in files if name == "main")):
        raise DatabaseOpenError(
            "That engine's database is in memory, and approvals must outlive their process.",
            hint="Give an engine on a file, such as create_engine('sqlite:///app.sqlite').",
        )
    return path


def _ask(engine: Engine, question: Callable[[Connection], T]) -> T:
    def ask_async_driver() -> T:
        # An async connection belongs to one event loop, so it comes from a pool of ours that has the same listeners.
        pool = engine.pool.recreate()
        try:
            with Connection(engine, pool.connect()) as connection:
                return question(connection)
        finally:
            pool.dispose()

    try:
        if engine.dialect.is_async:
            return spawn(lambda: asyncio.run(greenlet_spawn(ask_async_driver))).result()
        with engine.connect() as connection:
            return question(connection)
    except Exception as error:  # each driver has errors of its own
        cause = " ".join(str(getattr(error, "orig", None) or error).split())
        raise DatabaseOpenError(f"That engine cannot connect: {cause}.", hint="Check its URL and its server.") from None
