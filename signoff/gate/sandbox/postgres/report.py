"""Ending a call, and learning what it did, in one request to the server.

The work is done by a temporary function, which each connection makes once. So its queries on the catalogs are planned
once too: planning them takes longer than all the statements of a small tool. Nothing that they return is kept between
calls, so a change to the schema shows at once.
"""

import json
from typing import NamedTuple

from signoff.gate.sandbox.interface import Counters
from signoff.gate.sandbox.postgres.triggers import Relation
from signoff.persistence.postgres.connection import Statements

_CATALOGS = """pg_class, pg_attribute, pg_proc, pg_type, pg_trigger, pg_constraint, pg_rewrite, pg_policy, pg_namespace,
    pg_description, pg_authid, pg_largeobject, pg_largeobject_metadata"""
CATALOG_WRITES = f"""(SELECT sum(pg_stat_get_xact_tuples_inserted(c) + pg_stat_get_xact_tuples_updated(c)
    + pg_stat_get_xact_tuples_deleted(c)) FROM unnest('{{{_CATALOGS}}}'::regclass[]) AS c)"""
"""A SELECT can call a function that changes the schema. That shows as a rise in this count."""

# A partition has its parent's name, and a table outside the search path has its schema too.
_NAME = """(SELECT CASE WHEN pg_table_is_visible(oid) THEN relname ELSE relnamespace::regnamespace || '.' || relname END
    FROM pg_class WHERE oid = coalesce(pg_partition_root({0}), {0}))"""
# The fields of `Column`.
_COLUMNS = f"""
SELECT json_agg(json_build_array(
    a.attname, base.typname, base.typcategory = 'A', a.attgenerated != '', array_position(primary_key.conkey, a.attnum),
    {_NAME.format("foreign_key.confrelid")},
    (SELECT attname FROM pg_attribute WHERE attrelid = foreign_key.confrelid AND attnum = foreign_key.target),
    coalesce(
        (SELECT objid FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
            WHERE refclassid = 'pg_class'::regclass AND refobjid = coalesce(pg_partition_root(a.attrelid), a.attrelid)
            AND classid = 'pg_class'::regclass AND deptype = 'i' AND attname = a.attname LIMIT 1),
        (SELECT refobjid FROM pg_attrdef AS d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
            JOIN pg_sequence ON seqrelid = refobjid WHERE adrelid = a.attrelid AND adnum = a.attnum LIMIT 1)
    )::bigint,
    (SELECT format('CAST(%s AS %s)', pg_get_expr(adbin, adrelid), format_type(a.atttypid, a.atttypmod))
        FROM pg_attrdef WHERE a.attgenerated = 'v' AND adrelid = a.attrelid AND adnum = a.attnum)
) ORDER BY a.attnum)
FROM pg_attribute AS a
JOIN pg_type AS declared ON declared.oid = a.atttypid
JOIN pg_type AS base ON base.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
LEFT JOIN pg_constraint AS primary_key ON primary_key.conrelid = a.attrelid AND primary_key.contype = 'p'
LEFT JOIN LATERAL (
    SELECT confrelid, confkey[array_position(conkey, a.attnum)] AS target FROM pg_constraint
    WHERE conrelid = a.attrelid AND contype = 'f' AND a.attnum = ANY(conkey) ORDER BY oid LIMIT 1
) AS foreign_key ON true
WHERE a.attrelid = item.relation AND a.attnum > 0 AND NOT a.attisdropped"""
# The fields of `Relation`. A trigger that is not ALWAYS is skipped under `session_replication_role`, so it counts only
# where we cannot make it so, and that setting is not the session's default.
_WRITTEN = """
SELECT coalesce(json_agg(json_build_array(
    c.oid::regclass::text, c.relname, c.relnamespace::regnamespace::text, c.relkind = 'f', EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'signoff_sandbox'
        AND (tgenabled = 'A' OR tgenabled = 'O' AND NOT pg_has_role(c.relowner, 'USAGE')
            AND current_setting('session_replication_role') != 'replica')
    )
)), '[]') FROM pg_class AS c WHERE c.oid = ANY(locked) AND c.relkind IN ('r', 'f') AND c.relpersistence != 't'"""

# Every table that a transaction has written to, and every sequence that it has used, holds a RowExclusiveLock. The
# grant is for a tool that has taken another role.
FUNCTIONS = f"""
CREATE FUNCTION pg_temp.signoff_report(watched boolean) RETURNS text LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    locked oid[] := ARRAY(
        SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock' AND relation >= 16384
    );
    item record;
    sequences json[] := '{{}}';
    logged json[] := '{{}}';
BEGIN
    FOR item IN SELECT oid FROM pg_class WHERE oid = ANY(locked) AND relkind = 'S' AND relpersistence != 't'
    LOOP
        BEGIN
            sequences := sequences || json_build_array(item.oid::bigint, item.oid::regclass::text,
                CASE WHEN has_sequence_privilege(item.oid, 'USAGE, SELECT') THEN currval(item.oid) END);
        EXCEPTION WHEN object_not_in_prerequisite_state THEN  -- it was only looked at
        END;
    END LOOP;
    FOR item IN SELECT relation, count(*), max(coalesce(octet_length(old), 0) + coalesce(octet_length(new), 0))
        FROM pg_temp.signoff_log GROUP BY relation ORDER BY min(seq)
    LOOP
        logged := logged || json_build_array(
            item.relation::bigint, {_NAME.format("item.relation")},
            (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = item.relation),
            item.count, item.max, ({_COLUMNS})
        );
    END LOOP;
    RETURN json_build_array(
        watched, {CATALOG_WRITES}, ({_WRITTEN}), pg_current_xact_id_if_assigned()::text::bigint, sequences, logged
    );
END $$;
CREATE FUNCTION pg_temp.signoff_end_call(resetting text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    watched boolean;
BEGIN
    SET CONSTRAINTS ALL IMMEDIATE;
    watched := current_setting('signoff.tool') != '';
    RESET SESSION AUTHORIZATION;  -- RESET ALL leaves it alone
    EXECUTE resetting;
    RETURN pg_temp.signoff_report(watched);
END $$;
GRANT EXECUTE ON FUNCTION pg_temp.signoff_end_call TO PUBLIC"""


class Column(NamedTuple):
    name: str
    kind: str
    """The name of its base type."""
    is_array: bool
    is_generated: bool
    key_position: int | None
    parent: str | None
    parent_column: str
    """What it refers to, if it has a `parent`."""
    sequence: int | None
    expression: str | None
    """That of a virtual generated column."""


class Logged(NamedTuple):
    """A table or partition that has entries in the log."""

    oid: int
    name: str
    row_type: str
    """With its schema, or a table named `line` or `path` would be taken for the built-in type."""
    entries: int
    widest: int
    """The bytes of its largest entry."""
    columns: list[Column]


class Report(NamedTuple):
    watched: bool
    """False if the tool has reset `signoff.tool`, which turns the triggers off."""
    catalog_writes: int
    written: list[Relation]
    counters: Counters
    logged: list[Logged]
    """In the order of their first write."""


def end_call(sql: Statements) -> Report:
    """Run deferred constraints and triggers while their changes are still logged, and then clear the tool's settings.

    That clears `signoff.tool` too, so our own statements may write to our tables again.
    """
    [(text,)] = sql.execute("SELECT pg_temp.signoff_end_call(?)", (sql.connection.reset,))
    watched, catalog_writes, written, transaction, sequences, logged = json.loads(text)
    readable = {name: last for _, name, last in sequences if last is not None}
    return Report(
        watched,
        catalog_writes,
        [Relation(*each) for each in written],
        Counters(transaction, readable, {oid: name for oid, name, _ in sequences}),
        [Logged._make([*facts, [Column(*each) for each in columns or ()]]) for *facts, columns in logged],
    )
