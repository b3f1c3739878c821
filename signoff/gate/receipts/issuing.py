"""Storing a call's receipt, inside the transaction that commits the call.

It only inserts. On PostgreSQL that transaction is serializable, and a read of our tables would make unrelated calls
conflict.
"""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from signoff.approvals import FollowUp
from signoff.encoding import dumps
from signoff.gate.approvals.policies import strictest
from signoff.gate.changes.changeset import ChangeSet, Group
from signoff.gate.changes.copies import KnownSecrets, columns_with_copies, secrets_of
from signoff.gate.changes.scratch import Scratch
from signoff.gate.changes.values import may_name_secrets, with_named_secrets
from signoff.gate.planning import Planner, ReadyCall
from signoff.gate.receipts import index, undo_in
from signoff.gate.receipts.batches import write_batch
from signoff.gate.receipts.masking import masked
from signoff.gate.receipts.store import Terms
from signoff.gate.records import to_json
from signoff.identifiers import new_id, stamp
from signoff.persistence.database import Sql
from signoff.secrets import Secrets, place_of

_RECEIPT = """INSERT INTO signoff_receipts (
        id, at, tool, args, requested_by, tenant, thread_id, run_id, round_id, approval_id, approved_by, counts,
        follow_ups, undoes, terms
    ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING seq"""
_BATCH = "INSERT INTO signoff_receipt_rows (receipt, position, table_name, op, data) VALUES (?, ?, ?, ?, ?)"
_NUMBERS = """INSERT INTO signoff_receipt_index (receipt, number)
    SELECT ?, CAST(value AS BIGINT) FROM {elements}(?) WHERE true ON CONFLICT DO NOTHING"""
_NUMBERS_AT_ONCE = 1_000


def issue(sql: Sql, planner: Planner, ready: ReadyCall, changes: ChangeSet, follow_ups: Sequence[FollowUp]) -> str:
    """Store the receipt of a call that is about to commit, and return its id."""
    round, (tool, arguments, ctx) = planner.round, ready.bound
    approval, preview = (ready.approved.approval, ready.approved.preview) if ready.approved else (None, None)
    secrets = Secrets([*ctx.secrets.columns, *preview.secrets]) if preview and preview.secrets else ctx.secrets
    args, *queued = secrets.hide_value([arguments.shown, *(each.args for each in follow_ups)])
    if any(True for _ in secrets_of(changes, secrets)):
        args, *queued = masked([args, *queued], secrets_of(changes, secrets))
        secrets = _with_secrets_of_this_change(changes, secrets)
    policy = strictest(ready.policy, approval.policy if approval else None)
    terms = Terms(
        role=policy.role,
        quorum=policy.quorum,
        expires_in=policy.lifetime,
        self_approval=policy.self_approval,
        guards=tuple(sorted({*round.guards.split(), *planner.config.guards.split()})),
        secrets=secrets.columns,
        relative=tuple(tool.relative),
        ignore=(*tool.ignore, *planner.config.ignore),
    )
    then = [{"tool": each.tool, "args": given} for each, given in zip(follow_ups, queued, strict=True)]
    receipt_id, undo = new_id(), undo_in(ready.bound)
    what = (receipt_id, stamp(), tool.name, dumps(args))
    whose = (round.user, round.tenant, undo.receipt.thread_id if undo else round.thread_id, round.run_id, round.id)
    allowed = (approval and approval.id, dumps([vote.by for vote in approval.votes] if approval else []))
    effects = (dumps(changes.counts), dumps(then), undo and undo.receipt.id, to_json(terms))
    [(seq,)] = sql.execute(_RECEIPT, (*what, *whose, *allowed, *effects)).fetchall()

    add_numbers = _NUMBERS.format(elements="json_each" if planner.database.path else "json_array_elements_text")
    position, numbers = 0, []
    for group in changes.groups.values():
        for rows in group.batches():
            sql.execute(_BATCH, (seq, position, group.table.name, group.op, write_batch(group, rows)))
            position += len(rows)
            numbers += _numbers(group, rows)
            if len(numbers) > _NUMBERS_AT_ONCE:
                sql.execute(add_numbers, (seq, dumps(numbers)))
                numbers = []
    if numbers:
        sql.execute(add_numbers, (seq, dumps(numbers)))
    return receipt_id


def _with_secrets_of_this_change(changes: ChangeSet, secrets: Secrets) -> Secrets:
    """`secrets`, and the columns that are secret only in this change.

    The receipt must name them, since a stored update may lack the cell that names its value, or that it has copied.
    """
    with closing(Scratch()) as scratch:
        copies = columns_with_copies(changes, KnownSecrets(secrets_of(changes, secrets), scratch), secrets)
    for group in changes.groups.values():
        if may_name_secrets(group.table):
            secrets = with_named_secrets(group.table, group.rows(), secrets)
    return Secrets([*secrets.columns, *(place_of(table, column) for table, column in copies)])


def _numbers(group: Group, rows: list[tuple[Any, ...]]) -> list[int]:
    """The table's number and each row's. A row whose key has changed is found by both keys."""
    table = group.table
    sides = (False, True) if group.op == "update" else (False,)
    keys = {
        key
        for after in sides
        for key in zip(*([row[n] for row in rows] for n in group.key_slots(after=after)), strict=True)
    }
    return [
        index.table_number(table.name),
        *sorted(map(index.row_numbers(table.name, table.key or table.columns), keys)),
    ]
