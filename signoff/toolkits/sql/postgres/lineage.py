"""Following tables and secret columns through a parse tree.

Each query lists its sources (`rtable`): tables, subqueries, joins and so on. A column is a `VAR` node, which gives the
number of a source and of a column in it, or 0 for the whole row. A secret may pass unchanged from a table through
views, joins, subqueries and `WITH` queries to the result. Everything else in the tree is searched, whatever kind of
node it is, and a secret found there is refused. So `SELECT p FROM (SELECT pin AS p FROM users) AS u` has a secret at
position 1, and with `WHERE p = 1` added it is refused.
"""

from dataclasses import dataclass, field
from typing import Any

from signoff.persistence.database import Sql
from signoff.secrets import Secrets
from signoff.toolkits.sql.postgres.functions import Use, uses_in
from signoff.toolkits.sql.postgres.relations import Relation, read_relation
from signoff.toolkits.sql.postgres.trees import Node
from signoff.toolkits.sql.rules import secret_used

SecretColumns = dict[int, str]
"""The name of each secret by its position, which counts from 1."""

SELECT, _INSERT = "1", "3"
_TABLE, _SUBQUERY, _JOIN, _WITH_QUERY = "0", "1", "2", "6"
_EXISTS = "0"
_FOLLOWED = ("cteList", "rtable", "targetList")
_UNUSED = "exclRelTlist"  # ON CONFLICT lists every column of EXCLUDED here, whether or not it is used


@dataclass
class Level:
    """A query, among those that enclose the node at hand."""

    query: Node
    view: int | None
    """The view that it is part of."""
    sources: dict[int, SecretColumns] = field(default_factory=dict)
    with_queries: dict[str, SecretColumns] = field(default_factory=dict)


class Lineage:
    """Checks one statement, and collects the functions that it calls."""

    def __init__(self, sql: Sql, secrets: Secrets) -> None:
        self.functions: set[Use] = set()
        self.sorting: set[str] = set()
        """The indexes of its tables whose order may be that of a secret."""
        self._sql, self._secrets = sql, secrets
        self._relations: dict[int, SecretColumns] = {}

    def read(self, oid: int) -> Relation:
        return read_relation(self._sql, self._secrets, oid)

    def of_view(self, passed_on: SecretColumns, own: SecretColumns) -> SecretColumns:
        return passed_on | own

    def on_use(self, name: str) -> None:
        raise secret_used(name)

    def on_assignment(self, name: str, *, is_new_row: bool) -> None:
        raise secret_used(name)

    def of_excluded(self, oid: int) -> SecretColumns:
        """For the row that ON CONFLICT has turned away. A default may have put a secret in it."""
        return self.of_relation(oid)

    def of_statement(self, query: Node) -> SecretColumns:
        return self._of_query(query, [], None)

    def of_relation(self, oid: int) -> SecretColumns:
        if oid not in self._relations:
            secret, query, sorting = self.read(oid)
            self.sorting.update(sorting)
            self._relations[oid] = secret  # before PostgreSQL 16, a view lists itself among its sources
            if query is not None:
                self._relations[oid] = self.of_view(self._of_query(query, [], oid), secret)
        return self._relations[oid]

    def _of_query(self, query: Node, around: list[Level], view: int | None) -> SecretColumns:
        level = Level(query, view)
        levels = [*around, level]
        for each in query["cteList"] or ():
            level.with_queries[each["ctename"]] = self._of_query(each["ctequery"], levels, view)
        for number in range(1, len(query["rtable"] or ()) + 1):
            secret = self._of_source(number, levels)
            if query["setOperations"] and query["rtable"][number - 1]["rtekind"] != _TABLE:
                self._use_all(secret)
        self.search([value for name, value in query.items() if name not in _FOLLOWED], levels)
        if query["commandType"] != SELECT:
            self._check_assignments(query, levels)
            return {}
        outputs = {}
        for target in query["targetList"] or ():
            is_plain = target["resjunk"] == "false" and target["ressortgroupref"] == "0"  # not sorted or grouped by
            if name := self.passed_on(target["expr"], levels):
                if not is_plain:
                    self.on_use(name)
                if target["resjunk"] == "false":
                    outputs[int(target["resno"])] = name
        return outputs

    def _check_assignments(self, query: Node, levels: list[Level]) -> None:
        self.search(query["targetList"], levels)
        secret = self._of_source(int(query["resultRelation"]), levels)
        lists = [(each["targetList"], each["commandType"]) for each in (query, *(query.get("mergeActionList") or ()))]
        for targets, command in [*lists, ((query["onConflict"] or {}).get("onConflictSet"), None)]:
            for target in targets or ():
                if name := secret.get(int(target["resno"])):
                    self.on_assignment(name, is_new_row=command == _INSERT)

    def _of_source(self, number: int, levels: list[Level]) -> SecretColumns:
        level = levels[-1]
        if number in level.sources:
            return level.sources[number]
        source = level.query["rtable"][number - 1]
        kind, followed = source["rtekind"], None
        secret: SecretColumns = {}
        if kind == _TABLE:
            is_excluded = (level.query["onConflict"] or {}).get("exclRelIndex") == str(number)
            secret = (self.of_excluded if is_excluded else self.of_relation)(int(source["relid"]))
        elif kind == _SUBQUERY:
            secret = self._of_query(source[followed := "subquery"], levels, level.view)
        elif kind == _JOIN:
            columns = enumerate(source[followed := "joinaliasvars"] or (), 1)
            secret = {position: name for position, column in columns if (name := self.passed_on(column, levels))}
        elif kind == _WITH_QUERY and source["self_reference"] == "false":  # a recursive one is a UNION, and has none
            secret = levels[-1 - int(source["ctelevelsup"])].with_queries[source["ctename"]]
        self.search([value for name, value in source.items() if name != followed], levels)
        level.sources[number] = secret
        return secret

    def passed_on(self, expression: Node | None, levels: list[Level]) -> str | None:
        """The secret that this expression is, if it is a plain column. Any other expression must use none."""
        if expression is None or expression[""] != "VAR":
            self.search(expression, levels)
            return None
        secret = self._of_source(int(expression["varno"]), levels[: len(levels) - int(expression["varlevelsup"])])
        if expression["varattno"] == "0":
            self._use_all(secret)
        return secret.get(int(expression["varattno"]))

    def search(self, tree: Any, levels: list[Level]) -> None:
        """Refuse any secret in this part of the tree."""
        view = levels[-1].view
        if isinstance(tree, list):
            for item in tree:
                self.search(item, levels)
        elif not isinstance(tree, dict):
            return
        elif tree[""] == "VAR":
            if name := self.passed_on(tree, levels):
                self.on_use(name)
        elif tree[""] == "QUERY":
            self._use_all(self._of_query(tree, levels, view))
        elif tree[""] == "SUBLINK" and tree["subLinkType"] == _EXISTS:
            self._of_query(tree["subselect"], levels, view)  # what it selects is thrown away
        else:
            self.functions.update(uses_in(tree, in_view=view is not None))
            for name, value in tree.items():
                if name != _UNUSED and not isinstance(value, str):
                    self.search(value, levels)

    def _use_all(self, secret: SecretColumns) -> None:
        for name in secret.values():
            self.on_use(name)
