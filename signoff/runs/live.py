"""What workers tell servers by NOTIFY: the parts of a run that the journal does not have yet. Nothing is stored."""

from contextlib import suppress

import psycopg
from pydantic import BaseModel, ValidationError

from signoff.events import Reasoning, StepStart, Text, ToolStart
from signoff.persistence.database import Database

CHANNEL = "'signoff_live_' || md5(current_schema)"
"""SQL for the channel's name. Channels span a database, and a signoff in another schema may use the same thread ids."""
_MAX_BYTES = 7_999


class News(BaseModel, defer_build=True):
    """News of a thread. With no `event` it says that the journal has more."""

    thread_id: str
    after: int = 0
    """The journal entry that the event follows."""
    event: StepStart | Text | Reasoning | ToolStart | None = None
    ended: str | None = None
    """The id of the call whose result is the entry `after`. Any other call that has started is still running."""

    @classmethod
    def parse(cls, payload: str) -> "News | None":
        """`None` for one that another version sent."""
        try:
            return cls.model_validate_json(payload)
        except ValidationError:
            return None

    def send(self, database: Database) -> None:
        """One that is too long, or lost, only means that its event comes later, from the journal."""
        payload = self.model_dump_json()
        if len(payload.encode()) <= _MAX_BYTES:
            with suppress(psycopg.Error), database.read() as sql:
                sql.execute(f"SELECT pg_notify({CHANNEL}, ?)", (payload,))
