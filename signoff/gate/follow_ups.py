"""`ctx.after_commit`: external calls that are made only once a write has committed.

Each is stored as a round of its own, in the write's transaction, under a key made from the write's call. So it exists
exactly if the write does. From there it is a direct request like any other. The writer's process runs it at once,
and `recover` does after a crash. It gets an idempotency key, and an approval unless the write's covers it.
"""

from collections.abc import Sequence

from signoff.approvals import FollowUp
from signoff.encoding import dumps
from signoff.gate import store
from signoff.gate.planning import ReadyCall
from signoff.gate.rounds import Call, Round
from signoff.identifiers import new_id
from signoff.persistence.database import Sql


def queue(sql: Sql, round: Round, write: ReadyCall, follow_ups: Sequence[FollowUp]) -> tuple[str, ...]:
    """Store the follow-ups of a write that is about to commit, and return their keys."""
    keys = tuple(f"{write.bound.ctx.idempotency_key}/after-commit/{n + 1}" for n in range(len(follow_ups)))
    for key, follow_up in zip(keys, follow_ups, strict=True):
        queued = Round(
            id=new_id(),
            key=key,
            tenant=round.tenant,
            user=round.user,
            context=round.context,
            request=f"It follows a call of {write.call.tool}, which has committed.",
            guards=round.guards,
            follows=round.id,
            covered_by=write.approved.approval if write.approved else None,
            calls={"0": Call("0", "0", follow_up.tool, dumps(follow_up.args))},
        )
        store.insert(sql, queued, store.Request(queued.id, digest="", several=False))
    return keys
