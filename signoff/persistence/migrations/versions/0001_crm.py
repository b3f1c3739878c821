"""The CRM's tables. A database that the SDK made has them already, and gains only columns and indexes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from signoff.errors import DatabaseOpenError

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _key(name: str, kind: Any = _ID) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=kind is _ID and name != "level")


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
            _required("cid", _ID, "customer.cid"),
            sa.Column("pid", sa.String, sa.ForeignKey("platform.pid")),
            *_optional(sa.String, "account", "nickname", "avatar"),
            *_optional(sa.JSON, "sids", "extra"),
            *_times(),
        ],
        "accountmapping": [
            _key("amid"),
            _required("aid", _ID, "account.aid"),
            *_optional(sa.String, "type", "key"),
        ],
        "session_meta": [_key("sid"), *_optional(sa.String, "key", "name"), _required("participants", sa.JSON)],
        "message": [
            _key("external_mid", sa.String),
            _required("sid", _ID, "session_meta.sid"),
            _required("sender", _ID, "account.aid"),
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
    "signoff_account_by_handle": "account (account, pid)",
    "signoff_mapping_by_account": 'accountmapping (aid, type, "key")',
    "signoff_session_by_name": 'session_meta (name, "key")',
    "signoff_chat_history_by_name": "chat_history (name)",
    "signoff_message_unread_first": (
        "message (sid, COALESCE(read, false), COALESCE(created_at, '0001-01-01 00:00:00+00'), external_mid)"
    ),
}

_SEARCHED = {
    "customer": ("customer", "cid", "name, region, extra, image"),
    "account": ("customer", "cid", "account, nickname"),
    "message": ("message", "external_mid", "content, sid, sender"),
}
"""For each table: what a change to it makes stale, the column that says which one, and the columns that matter."""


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
    sqlite = op.get_bind().dialect.name == "sqlite"
    # An upsert with no key looks for an equal row. PostgreSQL's index entries are too small for JSON.
    extra = ", CAST(extra AS TEXT)" if sqlite else ""
    op.execute(f"CREATE INDEX signoff_customer_by_fields ON customer (name, region, birthdate, sex{extra})")
    if sqlite:
        _add_sqlite_search()
    else:
        _add_postgres_parts()


def _add_postgres_parts() -> None:
    from signoff.persistence.postgres.crm_tables import add_search, follow_key

    for kind, key_type in (("customer", "bigint"), ("message", "text")):
        sources = {table: (key, columns) for table, (stale, key, columns) in _SEARCHED.items() if stale == kind}
        add_search(op.get_bind(), kind, key_type, sources)
    for table, columns in _tables().items():
        follow_key(op.get_bind(), table, columns[0].name)


def _add_sqlite_search() -> None:
    for kind, key_type in (("customer", "INTEGER"), ("message", "TEXT")):
        name, key = f"signoff_search_{kind}", f"row_key {key_type} NOT NULL"
        op.execute(f"CREATE VIRTUAL TABLE {name} USING fts5(terms, tokenize=ascii, columnsize=0)")
        op.execute(f"CREATE TABLE {name}_keys (position INTEGER PRIMARY KEY, {key} UNIQUE)")
        # A message's place in the results is its number in the queue, so those numbers are never used twice.
        counting = " AUTOINCREMENT" if kind == "message" else ""
        op.execute(f"CREATE TABLE {name}_queue (id INTEGER PRIMARY KEY{counting}, {key})")
    for table, (kind, key, columns) in _SEARCHED.items():
        note = f"INSERT INTO signoff_search_{kind}_queue (row_key)"
        if table == kind:
            op.execute(f"{note} SELECT {key} FROM {table} ORDER BY rowid")
        for name, event, keys in (
            ("insert", "INSERT", f"VALUES (new.{key})"),
            ("delete", "DELETE", f"VALUES (old.{key})"),
            ("update", f"UPDATE OF {key}, {columns}", f"SELECT old.{key} UNION SELECT new.{key}"),
        ):
            op.execute(
                f"CREATE TRIGGER signoff_search_{table}_{name} AFTER {event} ON {table} BEGIN {note} {keys}; END"
            )
    # REPLACE deletes the old row without firing a trigger, and that row may have been another customer's.
    op.execute(
        "CREATE TRIGGER signoff_search_account_replace BEFORE INSERT ON account BEGIN"
        " INSERT INTO signoff_search_customer_queue (row_key) SELECT cid FROM account WHERE aid = new.aid; END"
    )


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
