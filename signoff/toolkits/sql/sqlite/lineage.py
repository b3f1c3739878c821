"""Following secret columns through a statement's text. Only a statement that meets one pays for the parser.

A secret may pass unchanged from a table through views, subqueries and `WITH` queries to the result. So
`SELECT p FROM (SELECT pin AS p FROM users)` has a secret at position 0, and with `WHERE p = 1` added it is refused.
"""

from collections.abc import Iterator

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.schema import MappingSchema

from signoff.persistence.statements import quote
from signoff.secrets import Secrets
from signoff.toolkits.sql import rules
from signoff.toolkits.sql.contents import picks_secret_key
from signoff.toolkits.sql.rules import StatementError
from signoff.toolkits.sql.sqlite.catalogue import Catalogue, fold

_UNCLEAR = (
    "The statement meets a secret column, and is too unusual to tell how it uses it. "
    "Write it more simply, and name the other columns that you need."
)


def secret_outputs(catalogue: Catalogue, query: str) -> list[bool]:
    """For each column of a query's result, whether it is a secret. Any other use of one is refused."""
    return _outputs(catalogue, _parse(query))


def secret_columns_of(catalogue: Catalogue, table: str) -> set[str]:
    """The secret columns of a table, or of a view, which also has those that it passes on."""
    entry = catalogue.entries.get(fold(table))
    if entry is None:
        return set()
    if entry.kind != "view":
        return catalogue.secret_columns(table)
    outputs, columns = _outputs(catalogue, _parse(entry.definition).expression), catalogue.columns(table)
    if len(outputs) != len(columns):
        raise StatementError(_UNCLEAR)
    passed_on = {fold(column.name) for column, secret in zip(columns, outputs, strict=True) if secret}
    return catalogue.secret_columns(table) | passed_on


def require_plain_names(catalogue: Catalogue, select: str) -> None:
    """Refuse a SELECT unless it names only tables and views, each under a name of its own, and their columns."""
    query = _parse(select)
    sources = list(query.find_all(exp.Table))
    columns = {fold(each.alias_or_name): {fold(c.name) for c in catalogue.columns(each.name)} for each in sources}
    names = set().union(*columns.values(), (fold(each.alias) for each in query.find_all(exp.Alias)))
    is_plain = len(columns) == len(sources) and all(fold(each.name) in catalogue.entries for each in sources)
    for column in query.find_all(exp.Column):
        known = columns.get(fold(column.table), set()) if column.table else names
        is_plain &= column.is_star or (isinstance(column.this, exp.Identifier) and fold(column.name) in known)
    # SQLite also takes `(1)`, `+1` and `0x1` for a position.
    terms = [each.this for each in query.find_all(exp.Ordered)]
    terms += [term for each in query.find_all(exp.Group) for term in each.expressions]
    is_plain &= all(isinstance(term, exp.Literal) or term.find(exp.Column, exp.AggFunc) for term in terms)
    if not is_plain or query.find(exp.Subquery, exp.Dot, exp.Lateral):
        raise StatementError(_UNCLEAR)


def inserted_columns(statement: str) -> set[str] | None:
    """The columns that an INSERT fills, or `None` for all of them."""
    insert = _parse(_as_insert(statement))
    if not isinstance(insert, exp.Insert):
        raise StatementError(_UNCLEAR)
    alias = insert.this.args.get("alias")
    named = insert.this.expressions if isinstance(insert.this, exp.Schema) else alias.columns if alias else []
    return {fold(column.name) for column in named} if named or insert.args.get("default") else None


def generated_from(secret: set[str], generated: set[str], definition: str, secrets: Secrets) -> set[str]:
    """Those of a table's generated columns that depend on a secret. If the definition is unclear, all of them."""
    try:
        columns = list(_parse(definition).find_all(exp.ColumnDef))
        uses = {fold(column.name): {fold(used.name) for used in column.find_all(exp.Column)} for column in columns}
    except StatementError:
        return generated
    found = generated & {fold(column.name) for column in columns if picks_secret_key(column.sql("sqlite"), secrets)}
    while more := {name for name in generated - found if not uses.get(name) or uses[name] & (secret | found)}:
        found |= more
    return found


def _as_insert(statement: str) -> str:
    """The parser does not know REPLACE, which is short for INSERT OR REPLACE."""
    return f"INSERT OR {statement}" if fold(statement.lstrip()).startswith("replace") else statement


def _parse(text: str) -> exp.Expr:
    try:
        statements = [each for each in sqlglot.parse(text, read="sqlite") if each]
    except SqlglotError:
        raise StatementError(_UNCLEAR) from None
    return statements[0]


def _outputs(catalogue: Catalogue, query: exp.Expr | None) -> list[bool]:
    if not isinstance(query, exp.Query):
        raise StatementError(_UNCLEAR)
    schema = MappingSchema(dialect="sqlite")
    for table in query.find_all(exp.Table):
        table.set("db", None)
        if fold(table.name) in catalogue.entries:
            columns = {quote(column.name): "text" for column in catalogue.columns(table.name)}
            schema.add_table(exp.table_(table.name, quoted=True), columns)
    try:
        # This expands `*`, USING and positions in ORDER BY, and gives each column its table.
        scopes = traverse_scope(qualify(query, schema=schema, dialect="sqlite", validate_qualify_columns=False))
    except SqlglotError:
        raise StatementError(_UNCLEAR) from None
    walk = _Walk(catalogue)
    return [walk.check(scope) for scope in scopes][-1]


class _Walk:
    """Visits a query's scopes, the inner ones first."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._passed_on: dict[int, set[str]] = {}
        """For each query that has been checked, by its `id`, the names of its secret outputs."""
        self._of_table: dict[str, set[str]] = {}

    def check(self, scope: Scope) -> list[bool]:
        query = scope.expression
        selected = query.selects if isinstance(query, exp.Query) else []
        secret = [isinstance(each := item.unalias(), exp.Column) and self._is_secret(scope, each) for item in selected]
        plain = [item for item, is_secret in zip(selected, secret, strict=True) if is_secret]
        if not isinstance(query, exp.Select):
            return [False] * len(selected)  # each side of a UNION has been checked, and has no secret
        names = self._passed_on[id(query)] = {fold(item.alias_or_name) for item in plain}
        allowed = {id(item.unalias()) for item in plain}
        for column in scope.find_all(exp.Column):
            by_alias = not column.table and fold(column.name) in names
            if id(column) not in allowed and (by_alias or self._is_secret(scope, column)):
                raise rules.secret_used(column.name)
        if any(item.is_star for item in selected) and any(self._of_source(each) for each in _sources(scope, "")):
            raise StatementError(_UNCLEAR)
        is_value = scope.is_subquery and not isinstance(query.parent, exp.Exists)
        if plain and (is_value or query.args.get("distinct") or isinstance(query.parent, exp.SetOperation)):
            raise rules.secret_used(plain[0].unalias().name)
        return secret

    def _is_secret(self, scope: Scope, column: exp.Column) -> bool:
        return any(fold(column.name) in self._of_source(source) for source in _sources(scope, column.table))

    def _of_source(self, source: exp.Table | Scope) -> set[str]:
        if isinstance(source, Scope):
            return self._passed_on.get(id(source.expression), set())
        if source.name not in self._of_table:
            self._of_table[source.name] = secret_columns_of(self._catalogue, source.name)
        return self._of_table[source.name]


def _sources(scope: Scope | None, name: str) -> Iterator[exp.Table | Scope]:
    """The source of that name, in this query or one around it. With no name, every source that is selected from."""
    while scope is not None:
        if name in scope.sources:
            yield scope.sources[name]
            return
        if not name:
            yield from (source for _, source in scope.selected_sources.values())
        scope = scope.parent if scope.can_be_correlated else None
