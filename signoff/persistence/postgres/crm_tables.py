"""What tables need on PostgreSQL to behave as they do on SQLite: a search index, and keys that follow the highest."""

from collections.abc import Mapping

from sqlalchemy import Connection

_FOLLOW_KEY = """CREATE OR REPLACE FUNCTION signoff_follow_key() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('SELECT setval($1, ($2).%%I)', TG_ARGV[0])
        USING pg_get_serial_sequence(TG_RELID::regclass::text, TG_ARGV[0])::regclass, NEW;
    RETURN NEW;
END $$"""


def add_search(connection: Connection, kind: str, key_type: str, sources: Mapping[str, tuple[str, str]]) -> None:
    """Make a kind's index and queue. `sources` gives, by table, the column that names the row and those that matter."""
    name = f"signoff_search_{kind}"
    run = connection.exec_driver_sql
    run(f"CREATE TABLE {name} (position bigint PRIMARY KEY, row_key {key_type} UNIQUE, terms text, lexemes tsvector)")
    # Every search reads the whole list of entries that await merging, which is 4 MB by default.
    run(f"CREATE INDEX {name}_lexemes ON {name} USING gin (lexemes) WITH (gin_pending_list_limit = 256)")
    run(f"CREATE TABLE {name}_queue (id bigserial PRIMARY KEY, row_key {key_type} NOT NULL)")
    for table, (key, columns) in sources.items():
        note = f"INSERT INTO {name}_queue (row_key)"
        run(f"{note} SELECT {key} FROM {table}")
        run(
            f"CREATE FUNCTION signoff_search_{table}_changed() RETURNS trigger LANGUAGE plpgsql"
            f" SET search_path FROM CURRENT AS $$ BEGIN {note} SELECT DISTINCT k"
            f" FROM (VALUES (OLD.{key}), (NEW.{key})) AS keys (k) WHERE k IS NOT NULL; RETURN NULL; END $$"
        )
        run(
            f"CREATE TRIGGER signoff_search AFTER INSERT OR DELETE OR UPDATE OF {key}, {columns} ON {table}"
            f" FOR EACH ROW EXECUTE FUNCTION signoff_search_{table}_changed()"
        )


def follow_key(connection: Connection, table: str, key: str) -> None:
    """Move a key's sequence past any key that is given by hand, as in an import, so that it is not handed out again."""
    sequence = connection.exec_driver_sql("SELECT pg_get_serial_sequence(%s, %s)", (table, key)).scalar()
    if sequence:
        connection.exec_driver_sql(_FOLLOW_KEY)
        connection.exec_driver_sql(
            f"CREATE TRIGGER signoff_follow_key BEFORE INSERT ON {table} FOR EACH ROW"
            f" WHEN (NEW.{key} > coalesce(pg_sequence_last_value('{sequence}'), 0))"
            f" EXECUTE FUNCTION signoff_follow_key('{key}')"
        )
