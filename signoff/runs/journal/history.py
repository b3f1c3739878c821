"""A thread as a whole: its conversation, and erasing it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from signoff.gate import store as rounds
from signoff.gate.claims import is_live
from signoff.gate.records import LateResult
from signoff.identifiers import new_id
from signoff.persistence.database import Database, Sql
from signoff.persistence.parts import VERSION_TABLE
from signoff.runs.journal import entries, lifecycle, owners, runs, spending
from signoff.runs.journal.entries import Entry
from signoff.runs.journal.log import RunLog
from signoff.runs.journal.records import Note

if TYPE_CHECKING:
    from signoff.persistence.pointers import Place

_ROLES = {"human": "user", "ai": "assistant"}


class Past(NamedTuple):
    """A stretch of a thread's history."""

    messages: list[dict[str, Any]]
    logs: list[RunLog]
    places: dict[str, "Place | None"]
    """By message id."""


class Chapter(NamedTuple):
    """A run, or a note between runs."""

    entries: list[Entry[object]]
    log: RunLog | None

    def messages(self) -> list[dict[str, Any]]:
        return [*self.log.transcript()] if self.log else cast(Note, self.entries[0].record).messages

    def places(self) -> Iterator["Place | None"]:
        """Those of its messages. A run with a late result has none, since that changed a message in its place."""
        first = self.entries[0]
        if any(type(entry.record) is LateResult for entry in self.entries):
            return repeat(None)
        return zip(repeat(first.seq), count(), repeat(first.run_id))


def chapters(sql: Sql, thread_id: str, condition: str, *parameters: object) -> Iterator[Chapter]:
    """The whole of each run or note that has an entry which meets the condition. Pruned runs are left out."""
    touched = f"IN (SELECT run_id FROM signoff_journal WHERE thread_id = ? AND {condition})"
    grouped: dict[str, list[Entry[object]]] = defaultdict(list)
    for entry in entries.select(sql, f"run_id {touched}", (thread_id, *parameters)):
        grouped[entry.run_id].append(entry)
    found = runs.select(sql, f"WHERE id {touched}", (thread_id, *parameters)) if grouped else []
    rows = {run.id: run for run in found}
    for run_id, group in grouped.items():
        if isinstance(group[0].record, Note):
            yield Chapter(group, None)
        elif run_id in rows and not (log := RunLog(rows[run_id], group)).start.pruned:
            yield Chapter(group, log)


def past(sql: Sql, thread_id: str, *, checkpoint_ns: str | None, after: int = 0, without: str = "") -> Past:
    """The whole of each run but `without` that has an entry after `after`, and the messages added between runs.

    A `checkpoint_ns` narrows it to what that graph's model may see, and `None` gives everything but inner runs.
    """
    messages: dict[str, dict[str, Any]] = {}
    places: dict[str, Place | None] = {}
    logs = []
    for chapter in chapters(sql, thread_id, "seq > ? AND run_id != ?", after, without):
        if log := chapter.log:
            if log.run.parent_id or checkpoint_ns not in (None, log.run.checkpoint_ns):
                continue
            logs.append(log)
            if log.start.forgets and checkpoint_ns is not None:
                messages, logs, places = {}, [log], {}
        for message, place in zip(chapter.messages(), chapter.places(), strict=False):
            messages[message["id"]], places[message["id"]] = message, place
    return Past(list(messages.values()), logs, places)


def conversation(database: Database, thread_id: str) -> list[dict[str, Any]]:
    """Every message of a thread as a dict of `role` and `content`, with any `tool_calls` or `tool_call_id`."""
    return as_roles(messages(database, thread_id))


def messages(database: Database, thread_id: str) -> list[dict[str, Any]]:
    """Every message of a thread as the fields of LangChain's messages."""
    with database.read() as sql:
        return past(sql, thread_id, checkpoint_ns=None).messages


def as_roles(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """System messages come first, as the model sees them. An empty one stands for one that was taken away."""
    return [
        {"role": _ROLES.get(message["type"], message["type"]), "content": message["content"]}
        | {key: message[key] for key in ("tool_calls", "tool_call_id") if message.get(key)}
        for message in sorted(messages, key=lambda message: message["type"] != "system")
        if message["content"] or message["type"] != "system"
    ]


def add_messages(database: Database, thread_id: str, messages: list[dict[str, Any]]) -> None:
    """Put messages into a thread between runs. One with a known id replaces that message."""
    with database.write(durable=True) as sql:
        for run in runs.unfinished(sql, thread_id):
            raise run.busy()
        entries.append(sql, thread_id, new_id(), Note(messages))


def erase_thread(database: Database, sql: Sql, thread_id: str, *, with_approvals: bool = False) -> bool:
    """Erase a thread's runs and entries. Its approvals, decisions and bills stay, except in a throwaway database.

    Returns whether there were any.
    """
    has_owners = sql.execute(f"SELECT 1 FROM {VERSION_TABLE} WHERE version_num LIKE 'server.%'").fetchall()
    for run in runs.unfinished(sql, thread_id):
        if is_live(database, run.owner):
            raise run.busy()
        lifecycle.cancel(sql, run.id)
    if not with_approvals:
        spending.keep_bills(sql, thread_id)
    if has_owners:
        owners.drop_displaced(sql, thread_id)
    # The runs go first. Every writer locks its run's row, so after this statement nobody can add an entry.
    deleted = sql.execute("DELETE FROM signoff_runs WHERE thread_id = ?", (thread_id,)).rowcount
    deleted += sql.execute("DELETE FROM signoff_journal WHERE thread_id = ?", (thread_id,)).rowcount
    rounds.delete_thread(sql, thread_id, with_approvals=with_approvals)
    return bool(deleted)
