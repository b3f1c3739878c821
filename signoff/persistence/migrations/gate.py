"""Rounds, calls, approvals, decisions and receipts. docs/reference/tables.md describes each column."""

import sqlalchemy as sa
from alembic.operations import Operations

from signoff.persistence.migrations.columns import ID, index, optional, required, seq


def create(op: Operations) -> None:
    op.create_table(
        "signoff_approvals",
        seq(),
        *required("id", "thread_id", "run_id", "apid", "call_key", "call_id", "kind", "tier"),
        *optional("role"),
        sa.Column("quorum", sa.Integer(), nullable=False),
        *required("state", "tool", "digest", "requested_at"),
        *optional("expires_at", "closed_at", "note"),
        *required("args", "given_args"),
        *optional("preview"),
    )
    index(op, "signoff_approvals", "id", "id", unique=True)
    index(op, "signoff_approvals", "run", "run_id")
    index(op, "signoff_approvals", "thread", "thread_id", "seq")
    index(op, "signoff_approvals", "open", "seq", where="state = 'open'")
    index(op, "signoff_approvals", "thread_open", "thread_id", "state", "seq", where="state = 'open'")
    index(op, "signoff_approvals", "expiry", "expires_at", where="state = 'open' AND expires_at IS NOT NULL")

    op.create_table(
        "signoff_decisions",
        seq(),
        *required("approval_id", "verdict", "decided_by", "at", "roles", "digest"),
        sa.Column("in_batch", sa.Integer(), nullable=False),
        *optional("reason", "args"),
    )
    index(op, "signoff_decisions", "approval", "approval_id")


def add_rounds(op: Operations) -> None:
    op.create_table(
        "signoff_rounds",
        sa.Column("id", sa.Text(), primary_key=True),
        *required("tenant", "requested_at"),
        *optional("key", "digest", "requested_by", "thread_id", "run_id", "apid", "owner", "follows", "covered_by"),
        *(sa.Column(flag, sa.Integer(), nullable=False, server_default="0") for flag in ("several", "ready", "pruned")),
        sa.Column("guards", sa.Text(), nullable=False, server_default=""),
        *optional("conversation", "checkpoint"),
        sa.Column("must_name", sa.Integer(), nullable=False, server_default="0"),
        *required("context", "request"),
    )
    index(op, "signoff_rounds", "key", "tenant", "key", where="key IS NOT NULL", unique=True)
    index(op, "signoff_rounds", "ready", "id", where="ready = 1")
    index(op, "signoff_rounds", "thread", "thread_id", where="thread_id IS NOT NULL")
    index(op, "signoff_rounds", "reply", "key", where="conversation IS NOT NULL", unique=True)
    index(op, "signoff_rounds", "conversation", "conversation", "checkpoint", where="conversation IS NOT NULL")

    op.create_table(
        "signoff_calls",
        *required("round_id", "key", "call_id", "tool"),
        *required("position", "attempts", "lost", kind=sa.Integer),
        *optional("attempt_claim", "attempt_approval", "outcome", "receipt_id", "error", "error_type", "ended_at"),
        *required("arguments"),
        *optional("result"),
        sa.PrimaryKeyConstraint("round_id", "key"),
    )

    for column in optional("round_id", "requested_by", "tenant", "summary", "follow_ups"):
        op.add_column("signoff_approvals", column)
    op.add_column("signoff_approvals", sa.Column("self_approval", sa.Integer(), nullable=False, server_default="1"))
    index(op, "signoff_approvals", "call", "round_id", "call_key", "seq")
    index(op, "signoff_approvals", "round_open", "round_id", where="state = 'open'")
    index(op, "signoff_approvals", "tenant", "tenant", "seq", where="tenant IS NOT NULL")
    _add_receipts(op)


def _add_receipts(op: Operations) -> None:
    op.create_table(
        "signoff_receipts",
        seq(),
        *required("id", "at", "tool", "round_id"),
        *optional("requested_by", "tenant", "thread_id", "run_id", "approval_id", "undoes"),
        sa.Column("pruned", sa.Integer(), nullable=False, server_default="0"),
        *required("approved_by", "counts", "terms", "follow_ups", "args"),
    )
    index(op, "signoff_receipts", "id", "id", unique=True)
    index(op, "signoff_receipts", "undoes", "undoes", where="undoes IS NOT NULL", unique=True)
    index(op, "signoff_receipts", "tenant", "tenant", "seq", where="tenant IS NOT NULL")
    op.create_table(
        "signoff_receipt_rows",
        *required("receipt", "position", kind=ID),
        *required("table_name", "op", "data"),
        sa.PrimaryKeyConstraint("receipt", "position"),
    )
    op.create_table(
        "signoff_receipt_index",
        *required("number", "receipt", kind=ID),
        sa.PrimaryKeyConstraint("number", "receipt"),
        sqlite_with_rowid=False,
    )


STEPS = [create, add_rounds]
