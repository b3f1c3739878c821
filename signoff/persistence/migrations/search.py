"""A full-text index with its queue of changed rows, and the triggers that fill the queue."""

from collections.abc import Mapping

from signoff.persistence.migrations.operations import Operations

Sources = Mapping[str, tuple[str, str]]
"""For each table that feeds an index: the column that names the indexed row, and the columns whose changes matter."""


def add_search(op: Operations, kind: str, key_type: str, sources: Sources) -> None:
    """Make the index `signoff_search_<kind>`, and queue the rows that the first source has. A key is bigint or text."""
    add = _add_to_sqlite if op.sqlite else _add_to_postgres
    add(op, kind, key_type, sources)


def _add_to_sqlite(op: Operations, kind: str, key_type: str, sources: Sources) -> None:
    name, row_key = f"signoff_search_{kind}", f"row_key {'TEXT' if key_type == 'text' else 'INTEGER'} NOT NULL"
    run = op.execute
    run(f"CREATE VIRTUAL TABLE {name} USING fts5(terms, tokenize=ascii, columnsize=0)")
    run(f"CREATE TABLE {name}_keys (position INTEGER PRIMARY KEY, {row_key} UNIQUE)")
    # A message's place in the results is its number in the queue, so those numbers are never used twice.
    run(f"CREATE TABLE {name}_queue (id INTEGER PRIMARY KEY{' AUTOINCREMENT' * (kind == 'message')}, {row_key})")
    enqueue = f"INSERT INTO {name}_queue (row_key)"
    for number, (table, (key, columns)) in enumerate(sources.items()):
        if number == 0:
            run(f"{enqueue} SELECT {key} FROM {table} ORDER BY rowid")
        for label, event, keys in (
            ("insert", "INSERT", f"VALUES (new.{key})"),
            ("delete", "DELETE", f"VALUES (old.{key})"),
            ("update", f"UPDATE OF {key}, {columns}", f"SELECT old.{key} UNION SELECT new.{key}"),
        ):
            trigger = f"signoff_search_{table if number else kind}_{label}"
            run(f"CREATE TRIGGER {trigger} AFTER {event} ON {table} BEGIN {enqueue} {keys}; END")


def _add_to_postgres(op: Operations, kind: str, key_type: str, sources: Sources) -> None:
    name = f"signoff_search_{kind}"
    run = op.execute
    run(f"CREATE TABLE {name} (position bigint PRIMARY KEY, row_key {key_type} UNIQUE, terms text, lexemes tsvector)")
    # Every search reads the whole list of entries that await merging, which is 4 MB by default.
    run(f"CREATE INDEX {name}_lexemes ON {name} USING gin (lexemes) WITH (gin_pending_list_limit = 256)")
    run(f"CREATE TABLE {name}_queue (id bigserial PRIMARY KEY, row_key {key_type} NOT NULL)")
    enqueue = f"INSERT INTO {name}_queue (row_key)"
    for table, (key, columns) in sources.items():
        run(f"{enqueue} SELECT {key} FROM {table}")
        run(
            f"CREATE FUNCTION signoff_search_{table}_changed() RETURNS trigger LANGUAGE plpgsql"
            f" SET search_path FROM CURRENT AS $$ BEGIN {enqueue} SELECT DISTINCT k"
            f" FROM (VALUES (OLD.{key}), (NEW.{key})) AS keys (k) WHERE k IS NOT NULL; RETURN NULL; END $$"
        )
        run(
            f"CREATE TRIGGER signoff_search AFTER INSERT OR DELETE OR UPDATE OF {key}, {columns} ON {table}"
            f" FOR EACH ROW EXECUTE FUNCTION signoff_search_{table}_changed()"
        )
