"""A run ends in the journal first, so its last checkpoint may never come, or come after a newer run's."""

from typing import Any

from langgraph.types import StateSnapshot

from signoff.persistence.checkpoints import delete_checkpoints
from signoff.persistence.database import Database
from signoff.persistence.pointers import Places
from signoff.runs.journal import history, runs
from signoff.runs.journal.log import RunLog
from signoff.runs.window import Window

_LATE_STEPS = 8
"""More than a run takes between the end in the journal and its last checkpoint."""


def caught_up(database: Database, thread_id: str, saved: StateSnapshot) -> StateSnapshot:
    """The thread's latest snapshot with the ending that it lacks, or else that same snapshot. Nothing is written."""
    settings, cursor = saved.config["configurable"], _cursor(saved.values)
    with database.read() as sql:
        run = None if settings.get("checkpoint_ns") else runs.latest(sql, thread_id)
        if run is None or run.checkpoint_ns:
            return saved
        log = runs.load(sql, run.id)
        if log.end is None or (log.end.seq <= cursor and saved.next != ("approval",)):
            return saved
        past = history.past(sql, thread_id, checkpoint_ns="", after=cursor)
    window = Window(saved.values, past, log, Places())
    values = {**saved.values, "messages": window.messages, "journal": window.update()["journal"], "status": log.ending}
    ending = {"pause": None, "structured_response": log.end.record.output}
    values |= {key: value for key, value in ending.items() if values.get(key) != value}
    return saved._replace(values=values, next=(), tasks=(), interrupts=())


def withdraw_late_checkpoints(database: Database, log: RunLog) -> None:
    """Delete an ended run's checkpoints that hide a newer run's, as when a cancelled run's model answers at last."""
    assert log.end is not None
    thread_id = log.run.thread_id
    with database.read() as sql:
        if not runs.is_followed(sql, log.run):
            return
    late: list[str] = []
    for saved in database.checkpointer.list(
        {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}, limit=_LATE_STEPS
    ):
        if _cursor(saved.checkpoint["channel_values"]) > log.end.seq:
            return delete_checkpoints(database, thread_id, late)
        late.append(saved.checkpoint["id"])


def _cursor(values: dict[str, Any]) -> int:
    return int((values.get("journal") or {}).get("cursor", 0))
