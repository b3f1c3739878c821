"""Closing the approvals whose time is up. Whoever looks first does it, so expiry needs no running process."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from signoff.approvals import Approval
from signoff.gate.approvals import store as approvals
from signoff.gate.hosts import host_of, locked
from signoff.gate.rounds import StoredApproval
from signoff.persistence.database import Database, Sql

T = TypeVar("T")


def expire(database: Database) -> None:
    """Close every one in the database."""
    with database.read() as sql:
        due = approvals.overdue(sql)
    if due:
        with locked(database, map(host_of, due)) as sql:
            for stored in due:
                expire_if_due(sql, approvals.get(sql, stored.approval.id), datetime.now(UTC))


def expire_among(database: Database, seen: Iterable[Approval]) -> bool:
    """`expire`, if one of these needs it. Returns whether one did."""
    now = datetime.now(UTC)
    if due := any(_is_due(approval, now) for approval in seen):
        expire(database)
    return due


def read_current(database: Database, read: Callable[[Sql], T], approvals_in: Callable[[T], Iterable[Approval]]) -> T:
    """Read something, and read it again if an approval in it had to be closed."""
    with database.read() as sql:
        found = read(sql)
    if expire_among(database, approvals_in(found)):
        with database.read() as sql:
            return read(sql)
    return found


def current(database: Database, approval_id: str) -> StoredApproval:
    return read_current(database, lambda sql: approvals.get(sql, approval_id), lambda stored: [stored.approval])


def expire_if_due(sql: Sql, stored: StoredApproval, now: datetime) -> None:
    if _is_due(stored.approval, now):
        host_of(stored).record(sql, approvals.decide(sql, stored.approval, "expired"))


def _is_due(approval: Approval, now: datetime) -> bool:
    return approval.state == "open" and approval.expires_at is not None and approval.expires_at <= now
