"""What the catalogue says about one table or view that a statement names."""

from collections.abc import Collection
from typing import NamedTuple

from signoff.persistence.database import Sql
from signoff.persistence.parts import OUR_TABLES
from signoff.secrets import Secrets, names_and_values
from signoff.toolkits.sql.contents import picks_secret_key
from signoff.toolkits.sql.postgres.order import indexes_sorted_by
from signoff.toolkits.sql.postgres.trees import Node, nodes_in, read_tree
from signoff.toolkits.sql.rules import is_secret_column, out_of_reach

WITHIN_REACH = (
    "c.relkind IN ('r', 'p', 'v', 'm') AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'dbos')"
)
"""No foreign table, sequence, temporary table or catalogue: the statistics quote values, and `dbos` is the workers'."""

# A table shows its partitions' and children's rows, and they have its columns, so the whole family counts.
_FAMILY = f"""
WITH RECURSIVE given AS (SELECT ?::oid AS oid),
    below AS (SELECT oid FROM given UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = below.oid),
    above AS (SELECT oid FROM given UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = above.oid)
SELECT c.relname, {WITHIN_REACH}, c.relhasrules
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.oid = ANY(ARRAY(TABLE below UNION TABLE above)) ORDER BY c.oid != (TABLE given)"""
_COLUMNS = """
SELECT attnum, attname, adbin::text, pg_get_expr(adbin, adrelid)
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) AND attgenerated != ''
WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped"""
# Each column with every column that it refers to, through any number of foreign keys.
_REFERENCES = """
WITH RECURSIVE reached (own, relation, number) AS (
    SELECT attnum, attrelid, attnum FROM pg_attribute WHERE attrelid = ?::oid AND attnum > 0
    UNION SELECT own, confrelid, confkey[array_position(conkey, number)]
    FROM reached JOIN pg_constraint ON conrelid = relation AND contype = 'f' AND number = ANY(conkey)
) SELECT own, (SELECT relname FROM pg_class WHERE oid = relation),
    (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (relation, number)) FROM reached"""
_VIEW = "SELECT ev_action::text FROM pg_rewrite WHERE ev_class = ?::oid AND ev_type = '1'"


class Relation(NamedTuple):
    secret: dict[int, str]
    """By number, the columns that are secret by name, or refer to or are generated from one that is."""
    query: Node | None
    """The tree of a view."""
    sorting: Collection[str] = ()
    """The indexes whose order may be that of a secret."""


def read_relation(sql: Sql, secrets: Secrets, oid: int) -> Relation:
    """Raises `StatementError` for one that is out of reach."""
    family = sql.execute(_FAMILY, (oid,)).fetchall()
    for name, within_reach, _ in family:
        if not within_reach or name.lower() in OUR_TABLES:
            raise out_of_reach(name)
    columns = sql.execute(_COLUMNS, (oid,)).fetchall()
    secret = {n for n, column, *_ in columns if any(is_secret_column(secrets, name, column) for name, *_ in family)}
    secret |= {own for own, *target in sql.execute(_REFERENCES, (oid,)) if is_secret_column(secrets, *target)}
    for number, _, expression, text in columns:
        used = {int(node["varattno"]) for node in nodes_in(expression and read_tree(expression)) if node[""] == "VAR"}
        if used & secret or picks_secret_key(text or "", secrets):
            secret.add(number)
    names = {number: f"{family[0][0]}.{column}" for number, column, *_ in columns if number in secret}
    values = names_and_values([column for _, column, *_ in columns])[1]
    sorting = indexes_sorted_by(sql, oid, [column for n, column, *_ in columns if n in secret or column in values])
    return Relation(names, view_of(sql, oid) if family[0][2] else None, sorting)


def view_of(sql: Sql, oid: int) -> Node | None:
    return next((read_tree(tree)[0] for (tree,) in sql.execute(_VIEW, (oid,)).fetchall()), None)
