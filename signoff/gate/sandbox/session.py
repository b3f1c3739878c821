"""The session that a tool gets as `ctx.session`."""

from typing import Any

from signoff.gate.sandbox.borrower import Borrower
from signoff.imports import without_collections

with without_collections():
    from sqlalchemy import Connection, Engine
    from sqlmodel import Session


class CallSession(Session):
    """Keeps its changes at the end of `with ctx.session:`, where a plain session drops them. A tool need not commit."""

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            if kind is None:
                self.commit()
        finally:
            self.close()


def session_on(engine: Engine, borrower: Borrower) -> CallSession:
    connection = Connection(engine, borrower, _allow_revalidate=False)  # type: ignore[arg-type]
    session = CallSession(connection, expire_on_commit=False)
    # Ending the connection's transaction under the session would make the session's own commit fail.
    commit = connection.commit
    connection.commit = lambda: borrower.commit() if session.in_transaction() else commit()  # type: ignore[method-assign]
    return session
