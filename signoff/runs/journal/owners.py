"""Whether a thread's conversation is that of its owner in the server's table `signoff_threads`.

That row outlives the conversation: after Sam deletes the thread `42`, he still sees its approvals and its cost, and may
begin again under that id. But Python code may use the id first, and then what is stored under it is not Sam's. So the
server marks each run that it begins, and a row counts only while the thread's first run has the mark, or the thread is
empty. If a conversation of someone else's is deleted in its turn, the row loses its owner, since approvals stay.
"""

from signoff.persistence.database import Sql

SERVED = "served:"
"""How the `input_key` starts of a run that the server began."""


def is_owners(thread_id: str, schema: str = "") -> str:
    """A condition on the thread whose id is this SQL expression."""
    return f"""coalesce(
        (SELECT substr(input_key, 1, {len(SERVED)}) = '{SERVED}' FROM {schema}signoff_runs
            WHERE thread_id = {thread_id} ORDER BY seq LIMIT 1),
        NOT EXISTS (SELECT 1 FROM {schema}signoff_journal WHERE thread_id = {thread_id}))"""


def drop_displaced(sql: Sql, thread_id: str) -> None:
    """Before a thread is erased, take its id from an owner whose conversation it is not. No login has an empty name."""
    displaced = f"thread_id = ? AND NOT {is_owners('signoff_threads.thread_id')}"
    sql.execute(f"UPDATE signoff_threads SET owner = '' WHERE {displaced}", (thread_id,))
