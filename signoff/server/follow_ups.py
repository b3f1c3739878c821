"""What came of the follow-ups of a committed write."""

from typing import Literal

from pydantic import BaseModel

from signoff.gate import store
from signoff.persistence.database import Sql

_STANDING = """SELECT coalesce(c.outcome, 'waiting'), c.error_type,
        (SELECT a.id FROM signoff_approvals a WHERE a.round_id = r.id AND a.state = 'open')
    FROM signoff_rounds r JOIN signoff_calls c ON c.round_id = r.id WHERE r.tenant = ? AND r.key = ?"""


class FollowUpOutcome(BaseModel):
    """Where one follow-up stands. It has no error text, which could repeat a secret among the arguments."""

    outcome: Literal["waiting", "done", "failed", "not_run"]
    error_type: str | None
    approval_id: str | None
    """An approval of its own that it waits for, if this person may see that."""


def outcomes(sql: Sql, receipt_id: str) -> list[FollowUpOutcome]:
    """In the order of the receipt's `follow_ups`. It is empty once the write's conversation has been erased."""
    query = "SELECT round_id, coalesce(tenant, '') FROM signoff_receipts WHERE id = ?"
    found = []
    for round_id, tenant in sql.execute(query, (receipt_id,)).fetchall():
        results = (call.result for call in store.calls_of(sql, round_id).values())
        for key in (key for each in results if each and each.receipt == receipt_id for key in each.follow_ups):
            found += sql.execute(_STANDING, (tenant, key)).fetchall()
    return [FollowUpOutcome(outcome=outcome, error_type=kind, approval_id=asked) for outcome, kind, asked in found]
