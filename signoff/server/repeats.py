"""Recognising a message that is sent again, by its `Idempotency-Key` header.

The key becomes the run's `input_key`, which a unique index keeps to one run in a thread. So of two requests that race,
in any servers, one begins the run. The other finds the thread busy, looks again, and finds that run.
"""

from typing import NamedTuple

from signoff.errors import InvalidInputError
from signoff.identifiers import fingerprint, new_id
from signoff.limits import check_message
from signoff.persistence.database import Database
from signoff.runs.journal import queued, runs
from signoff.runs.journal.owners import SERVED
from signoff.server.schemas import Message


class Sent(NamedTuple):
    """A message's run, and a journal entry that comes before all of that run's."""

    run_id: str
    after: int


def input_key(header: str | None) -> str:
    return SERVED + (fingerprint(["idempotency-key", header]) if header else new_id())


def find(database: Database, thread_id: str, key: str, message: Message) -> Sent | None:
    with database.read() as sql:
        last = queued.last_entry(sql, thread_id)  # first, since a queued run may begin at any moment
        if (run := runs.with_input(sql, thread_id, key)) is None:
            return None
        [(first,)] = sql.execute("SELECT min(seq) FROM signoff_journal WHERE run_id = ?", (run.id,)).fetchall()
    if (run.apid, run.input) != (message.apid, check_message(message.text)):
        hint = "Give each message a key of its own."
        raise InvalidInputError("This Idempotency-Key was used for another message in this thread.", hint=hint)
    return Sent(run.id, first - 1 if first else last)
