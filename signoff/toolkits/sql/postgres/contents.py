"""Searching the columns that a statement computes with, for the secrets that `sql.contents` describes.

The fields of a composite value and the keys of an `hstore` count as JSON keys, which they become in a result. The
searches run on the tool's connection, which sees the rows that the statement will.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from signoff import limits
from signoff.encoding import loads_exact
from signoff.gate.sandbox.borrower import Borrower
from signoff.persistence.database import Sql
from signoff.persistence.statements import quote
from signoff.secrets import URL_PASSWORD, Secrets, names_and_values
from signoff.toolkits.sql.contents import NamedValues, is_plain_text, secret_inside, secret_named, secret_renamed
from signoff.toolkits.sql.postgres.lineage import Level, Lineage, SecretColumns
from signoff.toolkits.sql.postgres.relations import Relation, view_of
from signoff.toolkits.sql.postgres.trees import Node, nodes_in

# A domain has its base type's output function. An array is judged by its elements.
_COLUMNS = """
SELECT attnum, attrelid::regclass::text, attname, t.typcategory IN ('S', 'E'),
    own.typoutput = 'byteaout'::regproc,
    t.typcategory = 'S' OR t.typoutput::text ~ '(json|jsonb|record|hstore)_out$'
FROM pg_attribute JOIN pg_type AS own ON own.oid = atttypid
    LEFT JOIN pg_type AS base ON base.oid = own.typbasetype
    JOIN pg_type AS t ON t.oid = coalesce(nullif(base.typelem, 0), nullif(own.typelem, 0), own.oid)
WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT')
    AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = attrelid), 'USAGE')"""
_KEY = r'$$"([^"]*[^"\\])\\*"\s*:(?!\s*(?:null|true|false|""|\[\]|\{\}))$$'
"""A key that has a value, also in JSON that is inside a string."""
_HAS_URL_PASSWORD = rf"(value LIKE '%://%@%' OR strpos(value, $$\/$$) > 0) AND value ~ $url${URL_PASSWORD.pattern}$url$"
_COMPARISONS = ("OPEXPR", "SCALARARRAYOPEXPR")
"""Not NULLIF, which compares too but passes the value on."""
_TEXT_EQUALS = ("67", "1048")
"""The functions behind `=` for `text` and `char`."""
_BYTES_EQUAL = "1948"
"""That for `bytea`. Bytes with a secret are masked whole, so there is no known part to build a guess on."""
_CONSTANT = {"CONST", "RELABELTYPE", "ARRAYEXPR", "ARRAYCOERCEEXPR", "CASETESTEXPR"}


class Suspect(NamedTuple):
    """A column whose rows may hold a secret. Its names are quoted."""

    table: str
    column: str
    is_text: bool
    is_bytes: bool
    may_hold_json: bool
    named_by: tuple[str, ...]
    """For a value column, the columns that may name its value."""
    is_name: bool
    """Whether it is one of those."""

    def __str__(self) -> str:
        return f"{self.table}.{self.column}".replace('"', "")


class Uses(NamedTuple):
    computed: list[Suspect]
    """Those that the statement does more with than select."""
    renamed: list[Suspect]
    """The naming columns that it updates."""
    values: set[Suspect]
    """The value columns in its result."""
    positions: set[int]
    """Where those are in it."""


class _Walk(Lineage):
    """Follows the suspects as if they were secret, and notes each use in place of refusing it."""

    def __init__(self, sql: Sql, secrets: Secrets, text: str) -> None:
        super().__init__(sql, secrets)
        self.used: set[Suspect] = set()
        self.renamed: set[Suspect] = set()
        self.suspects: dict[str, list[Suspect]] = {}
        """For each column, itself and the value and naming columns that a view has passed on to it."""
        self._has_plain_texts = is_plain_text(text)

    def read(self, oid: int) -> Relation:
        columns = self._sql.execute(_COLUMNS, (oid,)).fetchall()
        names, values = names_and_values([column for _, _, column, *_ in columns])
        naming = tuple(quote(column) for _, _, column, is_text, *_ in columns if is_text and column in names)
        found: SecretColumns = {}
        for number, table, column, is_text, is_bytes, may_hold_json in columns:
            named_by, is_name = naming if column in values else (), bool(values) and quote(column) in naming
            if may_hold_json or is_bytes or named_by or is_name:
                found[number] = f"{oid}.{number}"
                suspect = Suspect(table, quote(column), is_text, is_bytes, may_hold_json or is_bytes, named_by, is_name)
                self.suspects[found[number]] = [suspect]
        return Relation(found, view_of(self._sql, oid))

    def of_view(self, passed_on: SecretColumns, own: SecretColumns) -> SecretColumns:
        """A view's own column is searched in place of its table's, but a value's name is looked for in both.

        The view may lack the name, and the table may lack the row, if the view is materialized or sees past a policy.
        """
        for number in passed_on.keys() & own.keys():
            named = [each for each in self.suspects[passed_on[number]] if each.named_by or each.is_name]
            self.suspects[own[number]] += [each._replace(may_hold_json=False) for each in named]
        return passed_on | own

    def of_excluded(self, oid: int) -> SecretColumns:
        """That row is the statement's own, and holds nothing that is stored."""
        return {}

    def on_use(self, name: str) -> None:
        self.used.update(self.suspects[name])

    def on_assignment(self, name: str, *, is_new_row: bool) -> None:
        """Setting a whole value reveals nothing, but a secret under a new name could be read by the next query."""
        self.renamed.update(each for each in self.suspects[name] if each.is_name and not is_new_row)

    def values_in(self, name: str) -> list[Suspect]:
        return [each for each in self.suspects[name] if each.named_by]

    def search(self, tree: Any, levels: list[Level]) -> None:
        if not (column := _looked_up(tree, (_BYTES_EQUAL, *(_TEXT_EQUALS if self._has_plain_texts else ())))):
            super().search(tree, levels)
        elif (name := self.passed_on(column, levels)) and self.values_in(name):
            self.on_use(name)


def _looked_up(tree: Any, functions: tuple[str, ...]) -> Node | None:
    """The column in a comparison like `email = 'mei@example.com'`, or in the same with IN."""
    if not isinstance(tree, dict) or tree[""] not in _COMPARISONS or tree["opfuncid"] not in functions:
        return None
    column, other = tree["args"]
    column = column["arg"] if column[""] == "RELABELTYPE" else column
    return column if column[""] == "VAR" and all(node[""] in _CONSTANT for node in nodes_in(other)) else None


def uses_of(sql: Sql, secrets: Secrets, query: Node, text: str) -> Uses:
    """`text` is the statement as the server writes it, with no escapes in its strings."""
    walk = _Walk(sql, secrets, text)
    outputs = {number - 1: walk.values_in(name) for number, name in walk.of_statement(query).items()}
    positions = {position for position, values in outputs.items() if values}
    return Uses(sorted(walk.used), sorted(walk.renamed), set().union(*outputs.values()), positions)


def check_contents(connection: Borrower, secrets: Secrets, uses: Uses) -> None:
    for suspect in uses.computed:
        if _secret_names(connection, secrets, suspect.table, suspect.named_by):
            raise secret_named(str(suspect))
        if suspect.may_hold_json and _holds_secret(connection, secrets, suspect):
            raise secret_inside(str(suspect))
    for suspect in uses.renamed:
        if _secret_names(connection, secrets, suspect.table, [suspect.column]):
            raise secret_renamed(str(suspect))


def named_values(connection: Borrower, secrets: Secrets, suspect: Suspect, shown: Callable[[str], str]) -> NamedValues:
    """`shown` gives the SQL for a column's cell in a result."""
    if not (names := _secret_names(connection, secrets, suspect.table, suspect.named_by)):
        return NamedValues.of(())
    named = " OR ".join(f"{column}::text = ANY(?::text[])" for column in suspect.named_by)
    query = (
        f"SELECT {shown(suspect.column)} FROM {suspect.table} WHERE {named} LIMIT {limits.MAX_SQL_NAMED_SECRETS + 1}"
    )
    rows = connection.use(lambda guard: guard.sql.execute(query, [names] * len(suspect.named_by)).fetchall())
    return NamedValues.of(cell and loads_exact(cell) for (cell,) in rows)


def _secret_names(connection: Borrower, secrets: Secrets, table: str, columns: Iterable[str]) -> list[str]:
    names: list[str] = []
    for column in columns:
        name = f'{column}::text COLLATE "C"'
        rows = connection.execute(f"SELECT DISTINCT {name} FROM {table} WHERE strpos({name}, ' ') = 0")
        names += (name for (name,) in rows.fetchall() if secrets.is_named_by(name))
    return names


def _holds_secret(connection: Borrower, secrets: Secrets, suspect: Suspect) -> bool:
    text = f'{suspect.column}::text COLLATE "C"'
    where = f"WHERE {text} LIKE '%\"%' OR {text} LIKE '%://%@%'" if suspect.is_text else ""
    as_json = f"to_json({suspect.column})::text"
    if suspect.is_bytes:
        where = f"WHERE substr({suspect.column}, 1, 1) IN ('{{', '[')"
        as_json = f"encode({suspect.column}, 'escape')"
    values = f'(SELECT {as_json} COLLATE "C" AS value FROM {suspect.table} {where}) AS every'
    keys = f"SELECT (regexp_matches(value, {_KEY}, 'g'))[1] WHERE value LIKE '%\":%' OR value LIKE '%\" %:%'"
    url = f"SELECT NULL WHERE {_HAS_URL_PASSWORD}"
    found = connection.execute(f"SELECT DISTINCT key FROM {values}, LATERAL ({keys} UNION ALL {url}) AS found (key)")
    return any(key is None or secrets.hide_json(example := f'{{"{key}": 1}}') != example for (key,) in found.fetchall())
