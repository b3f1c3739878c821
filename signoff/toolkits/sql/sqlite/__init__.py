"""The SQL toolkit on SQLite.

A statement passes three checks before it runs. `authorizer` is asked by SQLite about each action, function and column,
and has every secret column read as NULL. `plan` reads the compiled program, for the tables that it opens and for what
SQLite does not ask about. `lineage` parses a query that did read a secret, to tell `SELECT pin`, which is masked, from
`WHERE pin = 1`, which would silently match nothing. So no secret depends on the parser's being right.
Then `contents` looks for secrets in the rows, and `order` keeps an index from sorting the rows by a secret.
"""

from signoff.toolkits.sql.sqlite.catalogue import describe, tables
from signoff.toolkits.sql.sqlite.statement import run

__all__ = ["DIALECT", "describe", "run", "tables"]

DIALECT = "SQLite"
