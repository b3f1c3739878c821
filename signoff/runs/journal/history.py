"""A thread as a whole: its conversation, and erasing it."""

from collections import defaultdict
from typing import Any, NamedTuple

from signoff.gate import store as rounds
from signoff.gate.claims import is_live
from signoff.identifiers import new_id
from signoff.persistence.database import Database, Sql
from signoff.persistence.parts import VERSION_TABLE
from signoff.runs.journal import entries, lifecycle, owners, runs, spending
from signoff.runs.journal.entries import Entry
from signoff.runs.journal.log import RunLog
from signoff.runs.journal.records import Note

_ROLES = {"human": "user", "ai": "assistant"}


class Past(NamedTuple):
    """A stretch of a thread's history."""

    messages: list[dict[str, Any]]
    logs: list[RunLog]


def past(sql: Sql, thread_id: str, *, checkpoint_ns: str | None, after: int = 0, without: str = "") -> Past:
    """The whole of each run but `without` that has an entry after `after`, and the messages added between runs.

    A `checkpoint_ns` narrows it to what that graph's model may see, and `None` gives everything but inner runs.
    """
    touched = "IN (SELECT run_id FROM signoff_journal WHERE thread_id = ? AND seq > ? AND run_id != ?)"
    parameters = (thread_id, after, without)
    grouped: dict[str, list[Entry[object]]] = defaultdict(list)
    for entry in entries.select(sql, f"run_id {touched}", parameters):
        grouped[entry.run_id].append(entry)
    rows = {run.id: run for run in runs.select(sql, f"WHERE id {touched}", parameters)} if grouped else {}
    messages: dict[str, dict[str, Any]] = {}
    logs = []
    for run_id, group in grouped.items():
        if isinstance(note := group[0].record, Note):
            messages.update((message["id"], message) for message in note.messages)
        elif run_id in rows and checkpoint_ns in (None, rows[run_id].checkpoint_ns) and not rows[run_id].parent_id:
            if (log := RunLog(rows[run_id], group)).start.pruned:
                continue
            logs.append(log)
            if logs[-1].start.forgets and checkpoint_ns is not None:
                messages, logs = {}, logs[-1:]
            messages.update((message["id"], message) for message in logs[-1].transcript())
    return Past(list(messages.values()), logs)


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
