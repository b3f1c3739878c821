"""A database tool cannot write through the application's own SQLAlchemy engines.

Existing code opens `Session(engine)` out of habit. That write would commit during the trial, before anyone approved.
"""

import functools
from typing import TYPE_CHECKING

from signoff.persistence.ambient import running_tool
from signoff.persistence.sandbox.interface import RefusedError
from signoff.persistence.verbs import CHANGES, verb_of

if TYPE_CHECKING:
    from sqlalchemy import Connection


@functools.cache
def watch_engines() -> None:
    """Listen to every engine, once. Outside a running database tool they do as before."""
    from sqlalchemy import Engine, event

    event.listen(Engine, "before_cursor_execute", _refuse_write)


def _refuse_write(connection: "Connection", cursor: object, statement: str, *_: object) -> None:
    tool = running_tool()
    if tool is None or not tool.writable or tool.ended() or connection.engine.pool is tool.database.engine.pool:
        return
    if verb_of(statement) in CHANGES:
        raise RefusedError(
            "A database tool cannot write through an engine of its own: that write would escape the approval.",
            hint="Use ctx.session or a manager, or declare the tool with effect='external'.",
        )
