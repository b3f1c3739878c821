"""A round's host: the row that its writers lock, and whoever must hear of what they write.

A direct request's round is its own host. A run hosts the rounds of its replies, so one claim covers the run and its
calls, and the run's journal gets each record in the transaction that makes it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

from signoff.gate import claims, store
from signoff.gate.records import Asked, Decided, Record
from signoff.gate.rounds import StoredApproval
from signoff.persistence.database import Database, Sql


class Host(Protocol):
    """What a round belongs to."""

    @property
    def row(self) -> claims.OwnedRow: ...

    def record(self, sql: Sql, record: Record) -> Any:
        """Take note of a record, inside its transaction. What this returns goes to the caller after the commit."""


@dataclass(frozen=True)
class DirectHost:
    """The host of a round that was requested by key."""

    round_id: str

    @property
    def row(self) -> claims.OwnedRow:
        return claims.OwnedRow("signoff_rounds", self.round_id)

    def record(self, sql: Sql, record: Record) -> None:
        if isinstance(record, Asked | Decided):  # results are counted when the owner releases the round
            store.mark_ready(sql, self.round_id)


def host_of(stored: StoredApproval) -> Host:
    approval = stored.approval
    if approval.run_id is None:
        return DirectHost(stored.round_id)
    # Any process may decide a run's approval, even one with only a gate, so the host is loaded by name.
    host: Host = import_module("signoff.runs.journal.host").RunHost(approval.thread_id, approval.run_id)
    return host


@contextmanager
def locked(database: Database, hosts: Iterable[Host]) -> Iterator[Sql]:
    """A synced transaction that has locked these hosts, whoever owns them."""
    with database.write(durable=True) as sql:
        claims.lock(sql, *(host.row for host in hosts))
        yield sql
