"""Rounds, calls, approvals, decisions and receipts. docs/reference/tables.md describes each column."""

from signoff.persistence.migrations.operations import Operations, flags, key, optional, required


def create(op: Operations) -> None:
    op.create_table(
        "signoff_approvals",
        *key("seq", "SERIAL"),
        *required("id", "thread_id", "run_id", "apid", "call_key", "call_id", "kind", "tier"),
        *optional("role"),
        *required("quorum", kind="INTEGER"),
        *required("state", "tool", "digest", "requested_at"),
        *optional("expires_at", "closed_at", "note"),
        *required("args", "given_args"),
        *optional("preview"),
    )
    op.index("signoff_approvals", "id", "id", unique=True)
    op.index("signoff_approvals", "run", "run_id")
    op.index("signoff_approvals", "thread", "thread_id", "seq")
    op.index("signoff_approvals", "open", "seq", where="state = 'open'")
    op.index("signoff_approvals", "thread_open", "thread_id", "state", "seq", where="state = 'open'")
    op.index("signoff_approvals", "expiry", "expires_at", where="state = 'open' AND expires_at IS NOT NULL")

    op.create_table(
        "signoff_decisions",
        *key("seq", "SERIAL"),
        *required("approval_id", "verdict", "decided_by", "at", "roles", "digest"),
        *required("in_batch", kind="INTEGER"),
        *optional("reason", "args"),
    )
    op.index("signoff_decisions", "approval", "approval_id")


def add_rounds(op: Operations) -> None:
    op.create_table(
        "signoff_rounds",
        *key("id"),
        *required("tenant", "requested_at"),
        *optional("key", "digest", "requested_by", "thread_id", "run_id", "apid", "owner", "follows", "covered_by"),
        *flags("several", "ready", "pruned"),
        *required("guards", default="''"),
        *optional("conversation", "checkpoint"),
        *flags("must_name"),
        *required("context", "request"),
    )
    op.index("signoff_rounds", "key", "tenant", "key", where="key IS NOT NULL", unique=True)
    op.index("signoff_rounds", "ready", "id", where="ready = 1")
    op.index("signoff_rounds", "thread", "thread_id", where="thread_id IS NOT NULL")
    op.index("signoff_rounds", "reply", "key", where="conversation IS NOT NULL", unique=True)
    op.index("signoff_rounds", "conversation", "conversation", "checkpoint", where="conversation IS NOT NULL")

    op.create_table(
        "signoff_calls",
        *required("round_id", "key", "call_id", "tool"),
        *required("position", "attempts", "lost", kind="INTEGER"),
        *optional("attempt_claim", "attempt_approval", "outcome", "receipt_id", "error", "error_type", "ended_at"),
        *required("arguments"),
        *optional("result"),
        "PRIMARY KEY (round_id, key)",
    )

    op.add_columns("signoff_approvals", *optional("round_id", "requested_by", "tenant", "summary", "follow_ups"))
    op.add_columns("signoff_approvals", *required("self_approval", kind="INTEGER", default="'1'"))
    op.index("signoff_approvals", "call", "round_id", "call_key", "seq")
    op.index("signoff_approvals", "round_open", "round_id", where="state = 'open'")
    op.index("signoff_approvals", "tenant", "tenant", "seq", where="tenant IS NOT NULL")
    _add_receipts(op)


def _add_receipts(op: Operations) -> None:
    op.create_table(
        "signoff_receipts",
        *key("seq", "SERIAL"),
        *required("id", "at", "tool", "round_id"),
        *optional("requested_by", "tenant", "thread_id", "run_id", "approval_id", "undoes"),
        *flags("pruned"),
        *required("approved_by", "counts", "terms", "follow_ups", "args"),
    )
    op.index("signoff_receipts", "id", "id", unique=True)
    op.index("signoff_receipts", "undoes", "undoes", where="undoes IS NOT NULL", unique=True)
    op.index("signoff_receipts", "tenant", "tenant", "seq", where="tenant IS NOT NULL")
    op.create_table(
        "signoff_receipt_rows",
        *required("receipt", "position", kind="ID"),
        *required("table_name", "op", "data"),
        "PRIMARY KEY (receipt, position)",
    )
    op.create_table(
        "signoff_receipt_index",
        *required("number", "receipt", kind="ID"),
        "PRIMARY KEY (number, receipt)",
        rowid=False,
    )


STEPS = [create, add_rounds]
