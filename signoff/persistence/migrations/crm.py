"""The CRM's tables. A database that the SDK made has them already, and gains only columns and indexes."""

from signoff.errors import DatabaseOpenError
from signoff.persistence.migrations.operations import (
    Column,
    Definition,
    Operations,
    columns_in,
    key,
    optional,
    reference,
    required,
)
from signoff.persistence.migrations.search import add_search


def _text(*names: str, nullable: bool = False) -> list[Column]:
    return [Column(name, "VARCHAR", nullable) for name in names]


_TIMES = required("created_time", "updated_time", kind="TIME")
_TABLES: dict[str, list[Definition]] = {
    "platform": [*key("pid", "VARCHAR"), *_text("name"), *optional("extra", kind="JSON"), *_TIMES],
    "customer": [
        *key("cid", "SERIAL"),
        *_text("name", "sex", nullable=True),
        *optional("birthdate", kind="DATE"),
        *_text("region", nullable=True),
        *optional("extra", "image", kind="JSON"),
        *_TIMES,
    ],
    "account": [
        *key("aid", "SERIAL"),
        *reference("cid", "ID", "customer (cid)"),
        *reference("pid", "VARCHAR", "platform (pid)", nullable=True),
        *_text("account", "nickname", "avatar", nullable=True),
        *optional("sids", "extra", kind="JSON"),
        *_TIMES,
    ],
    "accountmapping": [
        *key("amid", "SERIAL"),
        *reference("aid", "ID", "account (aid)"),
        *_text("type", "key", nullable=True),
    ],
    "session_meta": [*key("sid", "SERIAL"), *_text("key", "name", nullable=True), Column("participants", "JSON")],
    "message": [
        *key("external_mid", "VARCHAR"),
        *reference("sid", "ID", "session_meta (sid)"),
        *reference("sender", "ID", "account (aid)"),
        *optional("read", kind="BOOLEAN"),
        Column("content", "JSON"),
        *_text("type"),
        *optional("created_at", kind="TIME"),
    ],
    "chat_history": [*key("id", "SERIAL"), *_text("name"), Column("content", "JSON")],
    "translate": [*key("text_hash", "VARCHAR"), *_text("translation")],
    "meta": [*key("key", "VARCHAR"), *_text("value")],
}
"""Each table's key comes first."""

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

_FOLLOW_KEY = """CREATE FUNCTION signoff_follow_key() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT setval($1, ($2).%I)', TG_ARGV[0])
        USING pg_get_serial_sequence(TG_RELID::regclass::text, TG_ARGV[0])::regclass, NEW;
    RETURN NEW;
END $$"""


def adopt(op: Operations) -> bool:
    """A table with one of our names must have our key and required columns, and stand beside the CRM's `customer`."""
    found = {name: present for name in _TABLES if (present := op.columns(name))}
    for name, present in found.items():
        columns = columns_in(_TABLES[name])
        if lacking := [column.name for column in columns if not column.nullable and column.name not in present]:
            fault = f"it has no column {', '.join(lacking)}"
        elif [column for column, in_key in present.items() if in_key] != [columns[0].name]:
            fault = f"its key is not {columns[0].name}"
        elif "customer" not in found:
            fault = "the CRM's other tables are not there"
        else:
            continue
        raise DatabaseOpenError(
            f"The database has a table {name!r} that is not the CRM's: {fault}. Nothing was changed.",
            hint="Write tools for your own tables in place of the CRM's, or give the CRM a database of its own.",
        )
    return bool(found)


def create(op: Operations) -> None:
    for name, columns in _TABLES.items():
        op.create_or_complete(name, columns)
    op.execute('CREATE UNIQUE INDEX IF NOT EXISTS ix_session_meta_key ON session_meta ("key")')
    for name, target in _INDEXES.items():
        op.execute(f"CREATE INDEX IF NOT EXISTS {name} ON {target}")
    # An upsert with no key looks for an equal row. PostgreSQL's index entries are too small for JSON.
    extra = ", CAST(extra AS TEXT)" if op.sqlite else ""
    op.execute(f"CREATE INDEX signoff_customer_by_fields ON customer (name, region, birthdate, sex{extra})")
    people = {"customer": ("cid", "name, region, extra, image"), "account": ("cid", "account, nickname")}
    add_search(op, "customer", "bigint", people)
    add_search(op, "message", "text", {"message": ("external_mid", "content, sid, sender")})
    if op.sqlite:
        # REPLACE deletes the old row without firing a trigger, and that row may have been another customer's.
        op.execute(
            "CREATE TRIGGER signoff_search_account_replace BEFORE INSERT ON account BEGIN"
            " INSERT INTO signoff_search_customer_queue (row_key) SELECT cid FROM account WHERE aid = new.aid; END"
        )
    else:
        op.execute(_FOLLOW_KEY)
        for table, columns in _TABLES.items():
            _follow_key(op, table, columns_in(columns)[0].name)


def _follow_key(op: Operations, table: str, column: str) -> None:
    """Move a key's sequence past any key that is given by hand, as in an import, so that it is not handed out again."""
    [sequence] = op.values("SELECT pg_get_serial_sequence(?, ?)", (table, column))
    if sequence:
        op.execute(
            f"CREATE TRIGGER signoff_follow_key BEFORE INSERT ON {table} FOR EACH ROW"
            f" WHEN (NEW.{column} > coalesce(pg_sequence_last_value('{sequence}'), 0))"
            f" EXECUTE FUNCTION signoff_follow_key('{column}')"
        )


STEPS = [create]
