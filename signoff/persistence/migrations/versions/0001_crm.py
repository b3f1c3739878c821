"""The CRM's tables. A database that the SDK made has them already, and gains only columns and indexes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from signoff.errors import DatabaseOpenError

revision = "0001"
down_revision = None


def _key(name: str, kind: Any = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=kind is sa.Integer and name != "level")


def _required(name: str, kind: Any = sa.String, references: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, *([sa.ForeignKey(references)] if references else []), nullable=False)


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _times() -> list[sa.Column[Any]]:
    return [_required(name, sa.DateTime(timezone=True)) for name in ("created_time", "updated_time")]


def _tables() -> dict[str, list[sa.Column[Any]]]:
    return {
        "platform": [_key("pid", sa.String), _required("name"), *_optional(sa.JSON, "extra"), *_times()],
        "customer": [
            _key("cid"),
            *_optional(sa.String, "name", "sex"),
            *_optional(sa.Date, "birthdate"),
            *_optional(sa.String, "region"),
            *_optional(sa.JSON, "extra", "image"),
            *_times(),
        ],
        "account": [
            _key("aid"),
            _required("cid", sa.Integer, "customer.cid"),
            sa.Column("pid", sa.String, sa.ForeignKey("platform.pid")),
            *_optional(sa.String, "account", "nickname", "avatar"),
            *_optional(sa.JSON, "sids", "extra"),
            *_times(),
        ],
        "accountmapping": [
            _key("amid"),
            _required("aid", sa.Integer, "account.aid"),
            *_optional(sa.String, "type", "key"),
        ],
        "session_meta": [_key("sid"), *_optional(sa.String, "key", "name"), _required("participants", sa.JSON)],
        "message": [
            _key("external_mid", sa.String),
            _required("sid", sa.Integer, "session_meta.sid"),
            _required("sender", sa.Integer, "account.aid"),
            *_optional(sa.Boolean, "read"),
            _required("content", sa.JSON),
            _required("type"),
            *_optional(sa.DateTime(timezone=True), "created_at"),
        ],
        "chat_history": [_key("id"), _required("name"), _required("content", sa.JSON)],
        "translate": [_key("text_hash", sa.String), _required("translation")],
        "meta": [_key("key", sa.String), _required("value")],
        "agentpreset": [
            _key("apid", sa.String),
            *map(_required, ("name", "description", "prompt")),
            _required("llm_level", sa.Integer),
            _required("tools", sa.JSON),
            *_optional(sa.Integer, "max_tool_rounds", "max_turns"),
            *_optional(sa.Double, "max_cost"),
            *_optional(sa.Integer, "max_result_tokens"),
            *_optional(sa.JSON, "output_schema", "approvals"),
            *_optional(sa.Boolean, "summarize"),
        ],
        "llm_api_config": [
            _key("level"),
            *map(_required, ("base_url", "api_key", "model_name", "system_prompt")),
            _required("context", sa.Integer),
            *_optional(sa.Integer, "max_tool_rounds"),
            *_optional(sa.JSON, "options"),
        ],
    }


_INDEXES = {
    "idx_account_cid_pid_account": "account (cid, pid, account)",
    "idx_account_mapping_type_key": 'accountmapping (type, "key")',
    "ix_message_sender": "message (sender)",
    "ix_message_sid": "message (sid)",
    "signoff_account_by_handle": "account (pid, account)",
    "signoff_mapping_by_account": 'accountmapping (aid, type, "key")',
    "signoff_chat_history_by_name": "chat_history (name)",
}


def upgrade() -> None:
    inspector = sa.inspect(op.get_bind())
    for name, columns in _tables().items():
        if inspector.has_table(name):
            _adopt(inspector, name, columns)
        else:
            op.create_table(name, *columns)
    op.execute('CREATE UNIQUE INDEX IF NOT EXISTS ix_session_meta_key ON session_meta ("key")')
    for name, target in _INDEXES.items():
        op.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {target}")
    # An upsert with no key looks for an equal row. PostgreSQL cannot index JSON.
    extra = ", extra" if op.get_bind().dialect.name == "sqlite" else ""
    op.execute(f"CREATE INDEX signoff_customer_by_fields ON customer (name, region, birthdate, sex{extra})")


def _adopt(inspector: sa.Inspector, name: str, columns: list[sa.Column[Any]]) -> None:
    present = {column["name"].lower() for column in inspector.get_columns(name)}
    missing = [column for column in columns if column.name not in present]
    lacking = [column.name for column in missing if not column.nullable]
    if lacking or inspector.get_pk_constraint(name)["constrained_columns"] != [columns[0].name]:
        fault = f"it has no column {', '.join(lacking)}" if lacking else f"its key is not {columns[0].name}"
        raise DatabaseOpenError(
            f"The database has a table {name!r} that is not the CRM's: {fault}. Nothing was changed.",
            hint="Rename that table, or give signoff a database of its own.",
        )
    for column in missing:
        op.add_column(name, sa.Column(column.name, column.type))
