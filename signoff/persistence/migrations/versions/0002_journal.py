"""The journal and the checkpoints. docs/tables.md describes each column."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _seq() -> sa.Column[int]:
    return sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True)


def _required(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _optional(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text()) for name in names]


def _index(table: str, name: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
    partial: dict[str, Any] = {"sqlite_where": sa.text(where), "postgresql_where": sa.text(where)} if where else {}
    op.create_index(f"{table}_{name}", table, list(columns), unique=unique, **partial)


def upgrade() -> None:
    op.create_table("signoff_presets", sa.Column("digest", sa.Text(), primary_key=True), *_required("preset"))

    op.create_table(
        "signoff_runs",
        _seq(),
        *_required("id", "thread_id", "checkpoint_ns", "input_key", "apid", "preset_digest", "input", "status"),
        sa.Column("ready", sa.Integer(), nullable=False, server_default="0"),
        *_optional("owner", "parent_checkpoint"),
        *_required("started_at"),
        *_optional("ended_at"),
    )
    _index("signoff_runs", "id", "id", unique=True)
    _index("signoff_runs", "thread", "thread_id", "seq")
    _index("signoff_runs", "input", "thread_id", "input_key", unique=True)
    _index("signoff_runs", "status", "status", "seq")
    _index("signoff_runs", "preset", "apid", "seq")
    _index("signoff_runs", "nested", "thread_id", "checkpoint_ns", where="checkpoint_ns != ''")
    _index("signoff_runs", "ready", "seq", where="ready = 1")
    unfinished = "status IN ('running', 'awaiting_approval')"
    _index("signoff_runs", "unfinished", "thread_id", "checkpoint_ns", where=unfinished, unique=True)

    op.create_table(
        "signoff_journal",
        _seq(),
        *_required("thread_id", "run_id", "kind"),
        *_optional("key"),
        *_required("at"),
        *(sa.Column(f"{kind}_tokens", sa.BigInteger()) for kind in ("input", "output", "cached", "reasoning")),
        sa.Column("cost", sa.Double()),
        *_optional("currency"),
        *_required("data"),
    )
    _index("signoff_journal", "run", "run_id", "key", unique=True)
    _index("signoff_journal", "thread", "thread_id", "seq")
    _index("signoff_journal", "spending", "at", where="kind IN ('reply', 'summary')")

    op.create_table(
        "signoff_approvals",
        _seq(),
        *_required("id", "thread_id", "run_id", "apid", "call_key", "call_id", "kind", "tier"),
        *_optional("role"),
        sa.Column("quorum", sa.Integer(), nullable=False),
        *_required("state", "tool", "digest", "requested_at"),
        *_optional("expires_at", "closed_at", "note"),
        *_required("args", "given_args"),
        *_optional("preview"),
    )
    _index("signoff_approvals", "id", "id", unique=True)
    _index("signoff_approvals", "run", "run_id")
    _index("signoff_approvals", "thread", "thread_id", "seq")
    _index("signoff_approvals", "open", "seq", where="state = 'open'")
    _index("signoff_approvals", "thread_open", "thread_id", "state", "seq", where="state = 'open'")
    _index("signoff_approvals", "expiry", "expires_at", where="state = 'open' AND expires_at IS NOT NULL")

    op.create_table(
        "signoff_decisions",
        _seq(),
        *_required("approval_id", "verdict", "decided_by", "at", "roles", "digest"),
        sa.Column("in_batch", sa.Integer(), nullable=False),
        *_optional("reason", "args"),
    )
    _index("signoff_decisions", "approval", "approval_id")

    if op.get_context().dialect.name == "sqlite":
        _create_checkpoint_tables()


def _create_checkpoint_tables() -> None:
    """The layout of langgraph-checkpoint-sqlite, which the file may have already."""
    where = ("thread_id", "checkpoint_ns", "checkpoint_id")
    op.create_table(
        "checkpoints",
        *_required(*where),
        *_optional("parent_checkpoint_id", "type"),
        sa.Column("checkpoint", sa.LargeBinary()),
        sa.Column("metadata", sa.LargeBinary()),
        sa.PrimaryKeyConstraint(*where),
        if_not_exists=True,
    )
    op.create_table(
        "writes",
        *_required(*where, "task_id", "channel"),
        sa.Column("idx", sa.Integer(), nullable=False),
        *_optional("type"),
        sa.Column("value", sa.LargeBinary()),
        sa.PrimaryKeyConstraint(*where, "task_id", "idx"),
        if_not_exists=True,
    )
    if all(column["name"] != "task_path" for column in sa.inspect(op.get_bind()).get_columns("writes")):
        op.add_column("writes", sa.Column("task_path", sa.Text(), nullable=False, server_default=""))
