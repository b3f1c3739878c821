"""Searching the columns that a statement computes with, for the secrets that `sql.contents` describes.

The fields of a composite value and the keys of an `hstore` count as JSON keys, which they become in a result. The
searches run on the tool's connection, which sees the rows that the statement will.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from signoff import limits
from signoff.encoding import loads_exact
from signoff.gate.sandbox.borrower import Borrower
from signoff.persistence.database import Sql
from signoff.persistence.statements import quote
from signoff.secrets import Secrets, names_and_values
from signoff.toolkits.sql.contents import NamedValues, is_plain_text, secret_inside, secret_named
from signoff.toolkits.sql.postgres.lineage import Level, Lineage, SecretColumns
from signoff.toolkits.sql.postgres.relations import Relation, view_of
from signoff.toolkits.sql.postgres.trees import Node, nodes_in

# A domain has its base type's output function. An array is judged by its elements.
_COLUMNS = """
SELECT attnum, attrelid::regclass::text, attname, t.typcategory IN ('S', 'E'),
    t.typcategory = 'S' OR t.typoutput::text ~ '(json|jsonb|record|hstore)_out$'
FROM pg_attribute JOIN pg_type AS own ON own.oid = atttypid
    LEFT JOIN pg_type AS base ON base.oid = own.typbasetype
    JOIN pg_type AS t ON t.oid = coalesce(nullif(base.typelem, 0), nullif(own.typelem, 0), own.oid)
WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT')
    AND has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = attrelid), 'USAGE')"""
_KEY = r'$$"([^"]*[^"\\])\\*"\s*:(?!\s*(?:null|true|false|""|\[\]|\{\}))$$'
"""A key that has a value, also in JSON that is inside a string."""
_URL_PASSWORD = r"""$$://[^\s/:@"']*:[^\s/?#"'<>\\]+@$$"""
_COMPARISONS = ("OPEXPR", "SCALARARRAYOPEXPR")
"""Not NULLIF, which compares too but passes the value on."""
_TEXT_EQUALS = ("67", "1048")
"""The functions behind `=` for `text` and `char`."""
_CONSTANT = {"CONST", "RELABELTYPE", "ARRAYEXPR", "ARRAYCOERCEEXPR", "CASETESTEXPR"}


class Suspect(NamedTuple):
    """A column whose rows may hold a secret. Its names are quoted."""

    table: str
    column: str
    is_text: bool
    may_hold_json: bool
    named_by: tuple[str, ...]
    """For a value column, the columns that may name its value."""

    def __str__(self) -> str:
        return f"{self.table}.{self.column}".replace('"', "")


class Uses(NamedTuple):
    computed: list[Suspect]
    """Those that the statement does more with than select."""
    values: dict[int, Suspect]
    """The value columns in its result, by position."""


class _Walk(Lineage):
    """Follows the suspects as if they were secret, and notes each use in place of refusing it."""

    def __init__(self, sql: Sql, secrets: Secrets, text: str) -> None:
        super().__init__(sql, secrets)
        self.used: set[Suspect] = set()
        self.suspects: dict[str, Suspect] = {}
        self._has_plain_texts = is_plain_text(text)

    def read(self, oid: int) -> Relation:
        columns = self._sql.execute(_COLUMNS, (oid,)).fetchall()
        names, values = names_and_values([column for _, _, column, *_ in columns])
        naming = tuple(quote(column) for _, _, column, is_text, _ in columns if is_text and column in names)
        found: SecretColumns = {}
        for number, table, column, is_text, may_hold_json in columns:
            suspect = Suspect(table, quote(column), is_text, may_hold_json, naming if column in values else ())
            if may_hold_json or suspect.named_by:
                found[number] = f"{oid}.{number}"
                self.suspects[found[number]] = suspect
        return Relation(found, view_of(self._sql, oid))

    def of_view(self, passed_on: SecretColumns, own: SecretColumns) -> SecretColumns:
        """A view's own column is searched in place of its table's, but only the table may have a value's name."""
        return passed_on | own | {number: name for number, name in passed_on.items() if self.suspects[name].named_by}

    def on_use(self, name: str) -> None:
        self.used.add(self.suspects[name])

    def on_assignment(self, name: str) -> None:
        """Setting a whole value reveals nothing."""

    def search(self, tree: Any, levels: list[Level]) -> None:
        if not (self._has_plain_texts and (column := _looked_up(tree))):
            super().search(tree, levels)
        elif (name := self.passed_on(column, levels)) and self.suspects[name].named_by:
            self.on_use(name)


def _looked_up(tree: Any) -> Node | None:
    """The column in a comparison like `email = 'mei@example.com'`, or in the same with IN."""
    if not isinstance(tree, dict) or tree[""] not in _COMPARISONS or tree["opfuncid"] not in _TEXT_EQUALS:
        return None
    column, other = tree["args"]
    column = column["arg"] if column[""] == "RELABELTYPE" else column
    return column if column[""] == "VAR" and all(node[""] in _CONSTANT for node in nodes_in(other)) else None


def uses_of(sql: Sql, secrets: Secrets, query: Node, text: str) -> Uses:
    """`text` is the statement as the server writes it, with no escapes in its strings."""
    walk = _Walk(sql, secrets, text)
    outputs = {number - 1: walk.suspects[name] for number, name in walk.of_statement(query).items()}
    return Uses(sorted(walk.used), {position: each for position, each in outputs.items() if each.named_by})


def check_contents(connection: Borrower, secrets: Secrets, computed: list[Suspect]) -> None:
    for suspect in computed:
        if _secret_names(connection, secrets, suspect):
            raise secret_named(str(suspect))
        if suspect.may_hold_json and _holds_secret(connection, secrets, suspect):
            raise secret_inside(str(suspect))


def named_values(connection: Borrower, secrets: Secrets, suspect: Suspect, shown: Callable[[str], str]) -> NamedValues:
    """`shown` gives the SQL for a column's cell in a result."""
    if not (names := _secret_names(connection, secrets, suspect)):
        return NamedValues.of(())
    named = " OR ".join(f"{column}::text = ANY(?::text[])" for column in suspect.named_by)
    query = (
        f"SELECT {shown(suspect.column)} FROM {suspect.table} WHERE {named} LIMIT {limits.MAX_SQL_NAMED_SECRETS + 1}"
    )
    rows = connection.use(lambda guard: guard.sql.execute(query, [names] * len(suspect.named_by)).fetchall())
    return NamedValues.of(cell and loads_exact(cell) for (cell,) in rows)


def _secret_names(connection: Borrower, secrets: Secrets, suspect: Suspect) -> list[str]:
    names: list[str] = []
    for column in suspect.named_by:
        name = f'{column}::text COLLATE "C"'
        rows = connection.execute(f"SELECT DISTINCT {name} FROM {suspect.table} WHERE strpos({name}, ' ') = 0")
        names += (name for (name,) in rows.fetchall() if secrets.is_named_by(name))
    return names


def _holds_secret(connection: Borrower, secrets: Secrets, suspect: Suspect) -> bool:
    text = f'{suspect.column}::text COLLATE "C"'
    where = f"WHERE {text} LIKE '%\"%' OR {text} LIKE '%://%@%'" if suspect.is_text else ""
    values = f'(SELECT to_json({suspect.column})::text COLLATE "C" AS value FROM {suspect.table} {where}) AS every'
    keys = f"SELECT (regexp_matches(value, {_KEY}, 'g'))[1] WHERE value LIKE '%\":%' OR value LIKE '%\" %:%'"
    url = f"SELECT NULL WHERE value LIKE '%://%@%' AND value ~ {_URL_PASSWORD}"
    found = connection.execute(f"SELECT DISTINCT key FROM {values}, LATERAL ({keys} UNION ALL {url}) AS found (key)")
    return any(key is None or secrets.hide_json(example := f'{{"{key}": 1}}') != example for (key,) in found.fetchall())
