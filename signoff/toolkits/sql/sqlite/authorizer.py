"""What SQLite may compile for a model's statement.

SQLite says in which trigger, view or `WITH` query each action is, but only by its name. The owner's triggers and our
capture triggers may read secrets, and a statement could give a `WITH` query a trigger's name. So a name counts as a
trigger's only if it is nowhere in the statement or in a view.
"""

import re
import sqlite3

from signoff.toolkits.sql import rules
from signoff.toolkits.sql.rules import StatementError
from signoff.toolkits.sql.sqlite.catalogue import Catalogue, fold

_FUNCTIONS = frozenset(
    """
    abs char coalesce concat concat_ws format glob hex if ifnull iif instr length like likelihood likely lower ltrim max
    min nullif octet_length printf quote random randomblob replace round rtrim sign soundex sqlite_version substr
    substring trim typeof unhex unicode unistr unlikely upper zeroblob
    avg count group_concat median percentile percentile_cont percentile_disc string_agg sum total
    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    current_date current_time current_timestamp date datetime julianday strftime time timediff unixepoch
    acos acosh asin asinh atan atan2 atanh ceil ceiling cos cosh degrees exp floor ln log log10 log2 mod pi pow power
    radians sin sinh sqrt tan tanh trunc
    -> ->> json json_array json_array_length json_error_position json_extract json_group_array json_group_object
    json_insert json_object json_patch json_pretty json_quote json_remove json_replace json_set json_type json_valid
    jsonb jsonb_array jsonb_extract jsonb_group_array jsonb_group_object jsonb_insert jsonb_object jsonb_patch
    jsonb_remove jsonb_replace jsonb_set
    bm25 highlight match matchinfo offsets snippet
    """.split()  # noqa: SIM905
)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


def may_name(text: str, name: str) -> bool:
    """False only if this folded SQL cannot have the name in it. SQLite has no escapes in names, but doubled quotes."""
    spelling = "".join(re.escape(letter) + ("+" if letter in "\"'`" else "") for letter in fold(name))
    return re.search(f"(?<![a-z_]){spelling}(?![a-z0-9_])", text) is not None


class Authorizer:
    """Judges actions and functions as SQLite asks, and notes the columns, since it may not query while SQLite asks."""

    def __init__(self, catalogue: Catalogue, statement: str, *, write: bool) -> None:
        self.refusal: StatementError | None = None
        """Why the statement was denied. SQLite's own error says only "not authorized"."""
        self.target: str | None = None
        """The table that the statement writes to."""
        self.inserts = False
        self.columns: set[tuple[str, str]] = set()
        """The tables and columns that the statement reads or sets."""
        self.read: set[tuple[str, str]] = set()
        self.updated: set[tuple[str, str]] = set()
        self.secret: set[tuple[str, str]] = set()
        """Those of the columns that SQLite is to read as NULL."""
        self._write = write
        self._text = f"{fold(statement)}\n{catalogue.view_definitions}" if write else ""
        self._triggers: dict[str, bool] = {}

    def __call__(self, action: int, first: str | None, second: str | None, _: str | None, inside: str | None) -> int:
        if self._write and inside is not None and self._is_trigger(inside):
            return sqlite3.SQLITE_OK
        subject, detail = first or "", second or ""
        if action in (sqlite3.SQLITE_READ, sqlite3.SQLITE_UPDATE):
            self.columns.add((subject, detail))
        if action == sqlite3.SQLITE_UPDATE:
            self.updated.add((subject, detail))
        if action == sqlite3.SQLITE_READ:
            self.read.add((subject, detail))
            return sqlite3.SQLITE_IGNORE if (subject, detail) in self.secret else sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_FUNCTION:
            return sqlite3.SQLITE_OK if fold(detail) in _FUNCTIONS else self._deny(rules.function_refused(detail))
        if action in _WRITES:
            # The first use of a virtual table asks to update sqlite_master. Later writes are cascades.
            if self.target is None and (action, subject) != (sqlite3.SQLITE_UPDATE, "sqlite_master"):
                self.target, self.inserts = subject, action == sqlite3.SQLITE_INSERT
            return sqlite3.SQLITE_OK
        if action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_RECURSIVE):
            return sqlite3.SQLITE_OK
        if action == sqlite3.SQLITE_PRAGMA and subject in ("data_version", "page_size") and second is None:
            return sqlite3.SQLITE_OK  # a search index asks these of its own accord
        return self._deny(StatementError(rules.ONE_STATEMENT))

    def _is_trigger(self, name: str) -> bool:
        if name not in self._triggers:
            self._triggers[name] = not may_name(self._text, name)
        return self._triggers[name]

    def _deny(self, refusal: StatementError) -> int:
        self.refusal = self.refusal or refusal
        return sqlite3.SQLITE_DENY
