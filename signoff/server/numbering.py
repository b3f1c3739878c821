"""The `seq` that a client gets: an entry's position in its own thread.

The journal numbers its entries across all threads. If a tenant got those numbers, 40 and then 9,040 would tell it how
much the others did in between. So the server sends 1 and 2, and works with the journal's numbers only inside.
"""

from bisect import bisect_right

from signoff.events import Event, RunStart
from signoff.persistence.database import Sql


class Numbering:
    """Numbers one thread's events, which must come in the journal's order."""

    def __init__(self) -> None:
        self._seq = self._position = 0

    def apply(self, sql: Sql, events: list[Event]) -> list[Event]:
        stored = [event.seq for event in events if event.seq]
        if not stored:
            return events
        thread_id, between = events[0].thread_id, "FROM signoff_journal WHERE thread_id = ? AND seq > ? AND seq <= ?"
        # Each run counts afresh, since a prune between two runs deletes entries.
        if not self._seq or any(isinstance(event, RunStart) for event in events):
            self._seq = stored[0] - 1
            [(self._position,)] = sql.execute(f"SELECT count(*) {between}", (thread_id, 0, self._seq)).fetchall()
        rows = sql.execute(f"SELECT seq {between} ORDER BY seq", (thread_id, self._seq, stored[-1])).fetchall()
        entries, before = [seq for (seq,) in rows], self._position
        numbered = []
        for event in events:
            if event.seq and event.seq > self._seq:
                # It grows even if the entry is gone, as when the thread has just been deleted.
                self._position = max(self._position + 1, before + bisect_right(entries, event.seq))
                self._seq = event.seq
            numbered.append(event.model_copy(update={"seq": self._position}) if event.seq else event)
        return numbered


def entry_at(sql: Sql, thread_id: str, position: int) -> tuple[int, str] | None:
    """The journal's number for the thread's entry at this position, and the id of its run."""
    query = "SELECT seq, run_id FROM signoff_journal WHERE thread_id = ? ORDER BY seq LIMIT 1 OFFSET ?"
    rows = sql.execute(query, (thread_id, position - 1)).fetchall() if position else []
    return (rows[0][0], rows[0][1]) if rows else None
