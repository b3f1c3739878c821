"""Keeping the order of a secret's values out of a result.

With an index on `(team, pin)`, `SELECT name FROM users WHERE team = 1` can give the users sorted by their PINs. So a
statement whose plan scans such an index runs without index scans. It may still use any index for a bitmap scan, which
gives rows in the order in which they are stored.
"""

from collections.abc import Collection

from signoff.gate.sandbox.borrower import Borrower
from signoff.persistence.database import Sql

# An index's key has a 0 for an expression, whose columns are among the index's dependencies.
_INDEXES = """
WITH RECURSIVE below AS (SELECT ?::oid AS oid UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid)
SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) FROM pg_index JOIN pg_attribute ON attrelid = indrelid
WHERE indrelid = ANY(ARRAY(TABLE below)) AND attname = ANY(?::name[]) AND (
    attnum = ANY((indkey::int2[])[0:indnkeyatts - 1]) OR indexprs IS NOT NULL AND EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid)
        AND refobjsubid = attnum
    )
)"""
# Where the server has no other way, it adds a huge cost, which must not make it compile the plan.
_NO_INDEX_SCANS = """SELECT set_config('enable_indexscan', 'off', true), set_config('jit', 'off', true),
    set_config('enable_indexonlyscan', 'off', true), set_config('enable_seqscan', 'on', true)"""


def indexes_sorted_by(sql: Sql, oid: int, columns: Collection[str]) -> set[str]:
    """The names of the indexes, on a table or its partitions, whose order depends on any of these columns."""
    return {name for (name,) in sql.execute(_INDEXES, (oid, list(columns))).fetchall()} if columns else set()


def avoid_indexes(connection: Borrower, statement: str, indexes: set[str]) -> None:
    """Call this just before the statement runs."""
    if indexes:
        [(plan,)] = connection.execute(f"EXPLAIN (FORMAT JSON, COSTS OFF) {statement}").fetchall()
        if _scans(plan[0]["Plan"], indexes):
            connection.execute(_NO_INDEX_SCANS)


def _scans(node: dict[str, object], indexes: set[str]) -> bool:
    below = node.get("Plans")
    if node["Node Type"] in ("Index Scan", "Index Only Scan") and node["Index Name"] in indexes:
        return True
    return isinstance(below, list) and any(_scans(each, indexes) for each in below)
