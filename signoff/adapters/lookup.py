"""Finding the rounds that adapters requested, in `signoff_rounds`."""

from collections.abc import Sequence
from typing import NamedTuple

from signoff.persistence.database import Sql
from signoff.runs.requester import Requester

_HAS_APPROVAL = "EXISTS (SELECT 1 FROM signoff_approvals a WHERE a.round_id = r.id"


class RoundRow(NamedTuple):
    """The row of a reply's round."""

    round_id: str
    key: str
    digest: str
    checkpoint: str
    must_name: bool
    requester: Requester


def _select(sql: Sql, clause: str, parameters: Sequence[str]) -> list[RoundRow]:
    query = "SELECT id, key, digest, checkpoint, must_name, requested_by, tenant, context FROM signoff_rounds r"
    rows = sql.execute(f"{query} WHERE conversation IS NOT NULL AND {clause}", parameters).fetchall()
    return [
        RoundRow(round_id, key, digest, checkpoint, bool(must_name), Requester(user, tenant or None, context))
        for round_id, key, digest, checkpoint, must_name, user, tenant, context in rows
    ]


def find(sql: Sql, key: str) -> RoundRow | None:
    """By its key alone, since whoever resumes an agent need not know the tenant that it ran for."""
    return next(iter(_select(sql, "key = ?", (key,))), None)


def of_conversation(sql: Sql, conversation: str) -> list[RoundRow]:
    return _select(sql, "conversation = ?", (conversation,))


def unfinished(sql: Sql, conversation: str, before: str) -> list[RoundRow]:
    """The rounds from earlier checkpoints that are waiting for a person, or have work left."""
    waiting = f"(ready = 1 OR {_HAS_APPROVAL} AND a.state = 'open'))"
    return _select(sql, f"conversation = ? AND checkpoint < ? AND {waiting}", (conversation, before))


def latest(sql: Sql, conversation: str) -> RoundRow | None:
    return next(iter(_select(sql, "conversation = ? ORDER BY checkpoint DESC LIMIT 1", (conversation,))), None)


def last_asked(sql: Sql, conversation: str) -> RoundRow | None:
    """The latest round that has had an approval."""
    clause = f"conversation = ? AND {_HAS_APPROVAL}) ORDER BY checkpoint DESC LIMIT 1"
    return next(iter(_select(sql, clause, (conversation,))), None)
