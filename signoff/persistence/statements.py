"""The text of SQL: what kind of statement it is, and quoting a name in it."""

import re

CHANGES = frozenset({"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "TRUNCATE", "CREATE", "ALTER", "DROP"})

BLANK = r"(?:\s|--[^\n]*|/\*.*?\*/)*+"
"""A pattern for any spaces and comments. Like `QUOTED`, it needs `re.DOTALL`."""
QUOTED = r"""'[^']*+'|"[^"]*+"|`[^`]*+`|\[[^\]]*+\]|--[^\n]*+|/\*.*?\*/"""
"""A pattern for one of SQLite's strings, quoted names or comments."""

_VERB = re.compile(rf"{BLANK}(\w*)", re.DOTALL)
_WRITE_AFTER_WITH = re.compile(r"\)\s*(INSERT|UPDATE|DELETE|REPLACE)\b", re.IGNORECASE)
_READS = frozenset({"SELECT", "VALUES", "TABLE", "SHOW", "PRAGMA", "SET", "RESET", "DECLARE", "FETCH", "CLOSE"})
_ANY_WRITE = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE|REPLACE\s+INTO|FROM\s+STDIN)\b", re.IGNORECASE)


def verb_of(sql: str) -> str:
    """The first word in capitals, or the write that follows a `WITH` clause."""
    match = _VERB.match(sql)
    verb = match[1].upper() if match else ""
    write = _WRITE_AFTER_WITH.search(sql) if verb == "WITH" else None
    return write[1].upper() if write else verb


def may_write(sql: str) -> bool:
    """False if the text shows no write. A function that it calls may still make one."""
    verb = verb_of(sql)
    return bool(_ANY_WRITE.search(sql)) if verb in ("WITH", "EXPLAIN", "COPY", "") else verb not in _READS


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
