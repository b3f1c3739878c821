"""The two triggers named `signoff_sandbox`: one logs a tool's changes to a user's table, and one refuses them on ours.

Both do nothing outside a tool's transaction, which alone sets `signoff.tool`. Our tables get theirs when they are
installed, and a user's table gets its own from the sandbox.
"""

from collections.abc import Iterable

from signoff.persistence.database import Sql
from signoff.persistence.parts import is_protected

REFUSED = "SO001"
"""The SQLSTATE of a write to one of our tables."""
FUNCTIONS = ("signoff_log_row", "signoff_refuse_write")

# A row's text form casts back to the row, value for value. JSON would not keep its types.
_FUNCTIONS = f"""
CREATE OR REPLACE FUNCTION signoff_log_row() RETURNS trigger LANGUAGE plpgsql
SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 3 AS $$
BEGIN
    INSERT INTO pg_temp.signoff_log (relation, old, new) VALUES (TG_RELID, OLD::text, NEW::text);
    RETURN NULL;
END $$;
CREATE OR REPLACE FUNCTION signoff_refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_trigger_depth() > 1 AND starts_with(TG_TABLE_NAME, 'signoff_search_') THEN
        RETURN NULL;
    END IF;
    RAISE 'A tool cannot write to %, which holds signoff''s own records.', TG_TABLE_NAME USING ERRCODE = '{REFUSED}';
END $$"""
_UNPROTECTED = """SELECT oid::regclass::text, pg_has_role(relowner, 'USAGE') FROM pg_class AS c
    WHERE relname = ANY(?) AND relkind = 'r' AND relnamespace = to_regnamespace(quote_ident(current_schema))
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'signoff_sandbox')"""


def create_functions(sql: Sql) -> None:
    sql.execute(_FUNCTIONS)


def protect(sql: Sql, tables: Iterable[str]) -> None:
    """Add the refusing trigger to those of our tables that lack it."""
    protected = list(filter(is_protected, tables))
    for table, is_owner in sql.execute(_UNPROTECTED, (protected,)).fetchall():
        sql.execute(trigger_statement(table, refuse=True))
        if is_owner:
            sql.execute(always_statement(table))


def always_statement(table: str) -> str:
    """The SQL that makes a table's trigger fire under `session_replication_role` too. Only its owner may run it."""
    return f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER signoff_sandbox"


def trigger_statement(table: str, *, refuse: bool) -> str:
    """The SQL that gives a table its trigger. `table` is quoted already."""
    tool = "current_setting('signoff.tool', true)"
    when, action = (
        ("BEFORE", f"STATEMENT WHEN ({tool} != '') EXECUTE FUNCTION signoff_refuse_write()")
        if refuse
        else ("AFTER", f"ROW WHEN ({tool} = 'watched') EXECUTE FUNCTION signoff_log_row()")
    )
    return f"CREATE OR REPLACE TRIGGER signoff_sandbox {when} INSERT OR UPDATE OR DELETE ON {table} FOR EACH {action}"
