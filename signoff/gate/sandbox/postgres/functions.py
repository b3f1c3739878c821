"""What the user's functions, procedures and triggers may do, judged by their source.

`SELECT set_tenant(7)` looks like a read, but may write a row, change a setting or move a sequence. So the names that a
statement calls are looked up among the user's volatile functions, and then the names that those call in turn. A write
such as `DELETE FROM orders` counts as a call of the name `delete orders`, whose source is that of the triggers which
it fires, on partitions and through foreign keys too.

Triggers are read only to find `setval`. Many schemas have an insert trigger that keeps a sequence ahead of keys which
were given by hand, and refusing that would refuse every insert. So an insert's trigger is left out if it has a
condition or takes its number from the rows. A function in a column's default counts as such a trigger.
"""

import re
import time
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from signoff.gate.sandbox.interface import Guard
from signoff.persistence.database import Database

_CALLED = re.compile(r'\b(\w++)"?\s*\(')
_NAME = r'(?:\w++|"[^"]++")'
_GAP = r"(?:\s++|--[^\n]{0,500}+|/\*.{0,500}?\*/){0,20}+"
"""Spaces and comments. The bounds keep the search linear."""
_WRITTEN = re.compile(
    rf"\b(INSERT|UPDATE|DELETE|MERGE)\b{_GAP}(?:(?:INTO|FROM)\b{_GAP})?(?:ONLY\b{_GAP})?"
    rf"(?=(?:{_NAME}{_GAP}\.{_GAP}){{0,2}}({_NAME}))",
    re.IGNORECASE | re.DOTALL,
)
_UPSERT = re.compile(r"\bDO\s+UPDATE\b", re.IGNORECASE)
_SOURCE = "concat(' ', prosrc, pg_get_function_sqlbody(pg_proc.oid))"
_FUNCTIONS = f"""SELECT lower(proname), string_agg({_SOURCE}, ';') FROM pg_proc
    WHERE oid >= 16384 AND lower(proname) = ANY(?::text[]) AND (provolatile = 'v' OR {_SOURCE} ILIKE '%setval%')
    GROUP BY 1"""
"""The server keeps a stable function from writing rows, but not from calling `setval`."""
_ANY_SETVAL = f"""SELECT (?::text[])[1], proname FROM pg_proc
    WHERE oid >= 16384 AND NOT starts_with(proname, 'signoff_') AND {_SOURCE} ILIKE '%setval%' LIMIT 1"""
"""Few databases have such a function, and this look costs far less than `_TRIGGERS`."""
# The events are the bits of `tgtype`: 4 for an insert, 8 for a delete and 16 for an update.
_TRIGGERS = f"""
WITH RECURSIVE asked AS (SELECT unnest(?::text[]) AS name), written (name, relation, events) AS (
    SELECT name, oid, events
    FROM (VALUES ('insert', 4), ('delete', 8), ('update', 16), ('merge', 28)) AS v (verb, events)
    CROSS JOIN pg_class JOIN asked ON name = verb || ' ' || lower(relname) COLLATE "default"
    WHERE relkind IN ('r', 'p', 'v')
    UNION SELECT name, child, passed FROM written, LATERAL (
        SELECT inhrelid, events FROM pg_inherits WHERE inhparent = relation
        UNION ALL SELECT conrelid, CASE confdeltype WHEN 'c' THEN 8 ELSE 16 END FROM pg_constraint
        WHERE confrelid = relation AND events & 8 > 0 AND confdeltype IN ('c', 'n', 'd')
        UNION ALL SELECT conrelid, 16 FROM pg_constraint
        WHERE confrelid = relation AND events & 16 > 0 AND confupdtype IN ('c', 'n', 'd')
    ) AS next (child, passed)
), fired AS (
    SELECT name, tgfoid, tgtype & events = 4 AS on_insert, tgqual IS NOT NULL AS has_condition
    FROM written JOIN pg_trigger ON tgrelid = relation WHERE tgtype & events > 0 AND tgenabled != 'D'
    UNION ALL SELECT name, refobjid, true, false FROM written JOIN pg_attrdef ON adrelid = relation
    JOIN pg_depend ON (classid, objid, refclassid) = ('pg_attrdef'::regclass, pg_attrdef.oid, 'pg_proc'::regclass)
    WHERE events & 4 > 0
) SELECT name, string_agg({_SOURCE}, ';') FROM fired JOIN pg_proc ON oid = tgfoid
WHERE oid >= 16384 AND NOT starts_with(proname, 'signoff_')
    AND NOT (on_insert AND (has_condition OR prosrc ~* '[[:<:]](if|where|max|greatest)[[:>:]]|setval[^;]*new[.]'))
GROUP BY name"""
_MOST_NAMES = 10_000
_KEPT_SECONDS = 60.0
"""A function or trigger that is changed while the process runs is noticed within this time."""
_known: WeakKeyDictionary[Database, tuple[float, dict[str, str]]] = WeakKeyDictionary()
"""When the names were first looked up, and the source of each, which is empty if it runs nothing of the user's."""


def source_of_calls(database: Database, guard: Guard, statement: str, *, triggers: bool = False) -> str:
    """The source of all the volatile functions that a statement reaches by name, or nothing if it reaches none."""
    reached: dict[str, str] = {}
    text = statement
    while text:
        called = {name.lower() for name in _CALLED.findall(text)} if "(" in text else set()
        found = _looked_up(database, guard, _FUNCTIONS, called - reached.keys())
        written = set(_writes_in(text)) - reached.keys() if triggers else set()
        if written and _looked_up(database, guard, _ANY_SETVAL, {"*"})["*"]:
            found |= _looked_up(database, guard, _TRIGGERS, written)
        reached |= found
        text = "".join(found.values())
    return "".join(reached.values())


def _looked_up(database: Database, guard: Guard, query: str, names: set[str]) -> dict[str, str]:
    since, known = _known.get(database, (-_KEPT_SECONDS, {}))
    if time.monotonic() - since > _KEPT_SECONDS or len(known) > _MOST_NAMES:
        since, known = time.monotonic(), {}
    if not names <= known.keys():
        known = known | dict.fromkeys(names, "") | dict(guard.sql.execute(query, [list(names)]).fetchall())
        _known[database] = since, known
    return {name: known[name] for name in names}


def _writes_in(text: str) -> Iterator[str]:
    for verb, table in _WRITTEN.findall(text):
        verbs = [verb, "update"] if verb.upper() == "INSERT" and _UPSERT.search(text) else [verb]
        yield from (f"{each} {table}".replace('"', "").lower() for each in verbs)


def sets_for_the_session(source: str, name: str) -> bool:
    """Whether it changes a setting with `SET` or `set_config(..., false)`, so that the value outlasts a commit."""
    setting = re.escape(name)
    by_function = rf"set_config\s*\(\s*'{setting}'[^;]*?,\s*false\s*\)"
    by_statement = rf"(?:^|[;']|\b(?:BEGIN|THEN|ELSE))\s*SET\s+(?:SESSION\s+)?\"?{setting}\b"
    return bool(re.search(f"{by_function}|{by_statement}", source, re.IGNORECASE))
