"""Rules on what calls may do, whichever tool makes them. They only ever tighten a tool's own policy."""

import inspect
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from signoff.approvals import ApprovalPolicy, Change, Denial, Proposal, Tier, as_ruling
from signoff.errors import InvalidInputError

AnyRule = Callable[[Proposal], object]
"""A `Rule`, or a function that answers with a tier, a policy, `"deny"`, or `None` if it has nothing to say."""
Rules = Iterable[AnyRule] | str | os.PathLike[str]

_OPS = ("insert", "update", "delete")


@dataclass(frozen=True)
class Rule:
    """Holds the calls that meet all of its conditions to `then`. With no condition on rows it needs no changed row."""

    then: Tier | Literal["deny"] | ApprovalPolicy
    _: KW_ONLY
    tool: str | None = None
    table: str | None = None
    """In any case of letters. Without a schema it means a table of that name in any schema."""
    op: Literal["insert", "update", "delete"] | None = None
    column: str | None = None
    """A row counts if this column changes in it, which includes an insert or a delete where it is not null."""
    rows_over: int = 0
    """More rows than this must meet the other conditions."""
    reason: str | None = None
    """What the caller of a denied call, or the approver, is told."""

    def __post_init__(self) -> None:
        as_ruling(self.then, "")
        for name in ("tool", "table", "column", "reason"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value.strip()):
                raise InvalidInputError(f"A rule's {name} must be one piece of text, not {value!r}.")
        if self.op not in (None, *_OPS):
            raise InvalidInputError(f"A rule's op must be one of {', '.join(_OPS)}, not {self.op!r}.")
        if type(self.rows_over) is not int or self.rows_over < 0:
            raise InvalidInputError(f"A rule's rows_over must be a whole number from 0 up, not {self.rows_over!r}.")
        if "." in (self.column or ""):
            raise InvalidInputError(f"A rule's column is a bare name, not {self.column!r}.", hint="Give table= too.")

    @property
    def needs_rows(self) -> bool:
        """Whether it holds only for a call that changes rows."""
        return bool(self.table or self.op or self.column or self.rows_over)

    def __call__(self, proposal: Proposal) -> ApprovalPolicy | Denial | None:
        if self.tool not in (None, proposal.tool):
            return None
        if self.needs_rows and not self._enough_rows(proposal):
            return None
        return as_ruling(self.then, self.reason or "A rule does not allow this call.")

    def _enough_rows(self, proposal: Proposal) -> bool:
        counts = (n for table, ops in proposal.counts.items() for op, n in ops.items() if self._covers(table, op))
        unpaired = sum(_may_be_updates(proposal, table) for table in proposal.counts if self._wants_updates(table))
        if sum(counts) + unpaired <= self.rows_over:
            return False
        if self.column is None or unpaired:  # nothing tells which columns changed in those
            return True
        met = (change for change in proposal.changes if self._covers(change.table, change.op) and self._alters(change))
        return any(number > self.rows_over for number, _ in enumerate(met, 1))

    def _wants_updates(self, table: str) -> bool:
        return self.op == "update" and self._covers(table, "update")

    def _covers(self, table: str, op: str) -> bool:
        if self.op not in (None, op):
            return False
        # A table on the search path is reported without its schema.
        ours, theirs = (name.casefold().split(".")[::-1] for name in (self.table or table, table))
        return all(one == other for one, other in zip(ours, theirs, strict=False))

    def _alters(self, change: Change) -> bool:
        before, after, wanted = change.before or {}, change.after or {}, str(self.column).casefold()
        pairs = ((before.get(name), after.get(name)) for name in before or after if name.casefold() == wanted)
        # As JSON, because in Python `{"limit": 1}` equals `{"limit": True}`.
        return any(json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True) for old, new in pairs)


def _may_be_updates(proposal: Proposal, table: str) -> int:
    """How many of a table's deletes and inserts may be updates whose two halves could not be paired.

    That happens to a large update of a table with no key, and to one that changes very many keys.
    """
    from signoff.gate.sandbox.interface import MAX_MOVES

    pairs = min(proposal.counts[table].get(op, 0) for op in ("insert", "delete"))
    if 0 < pairs <= MAX_MOVES and next(change.key for change in proposal.changes if change.table == table):
        return 0
    return pairs


def check_rules(rules: Rules) -> list[AnyRule]:
    """A gate's `rules` option as a list."""
    if isinstance(rules, str | os.PathLike):
        return [*load_rules(rules)]
    listed = list(rules) if isinstance(rules, Iterable) else [None]
    if not all(callable(rule) and not inspect.iscoroutinefunction(rule) for rule in listed):
        raise InvalidInputError(f"rules must be a list of `Rule`s and plain functions, not {rules!r:.80}.")
    return listed


def load_rules(path: str | os.PathLike[str]) -> list[Rule]:
    """The rules of a TOML file, in which each `[[rule]]` has the fields of a `Rule` and of its policy."""
    import tomllib

    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"The rules in {path} cannot be read: {error}.") from None
    entries = document.get("rule", document.get("rules"))
    if len(document) != 1 or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InvalidInputError(f"{path} must hold one or more [[rule]] tables, and nothing else.")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(_rule_of(entry))
        except InvalidInputError as error:
            raise InvalidInputError(f"Rule {number} of {path} cannot be used. {error}") from None
    return rules


def _rule_of(entry: dict[str, Any]) -> Rule:
    of_rule, of_policy = ([field.name for field in fields(kind)] for kind in (Rule, ApprovalPolicy))
    known = [*of_rule, *of_policy[1:]]
    if unknown := entry.keys() - known:
        raise InvalidInputError(f"It has no setting {min(unknown)!r}.", hint=f"The settings are {', '.join(known)}.")
    if "then" not in entry:
        raise InvalidInputError("It needs `then`: deny, single or batch.")
    policy = {name: entry.pop(name) for name in of_policy if name in entry}
    return Rule(**entry | {"then": ApprovalPolicy(entry["then"], **policy)} if policy else entry)
