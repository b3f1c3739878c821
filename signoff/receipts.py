"""The plain types of the record: what a committed write did, and what pruning erased."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, PrivateAttr

from signoff.approvals import Change, FollowUp


class Receipt(BaseModel, defer_build=True):
    """What one database call committed. It is stored in that call's own transaction."""

    id: str
    at: datetime
    tool: str
    args: dict[str, Any]
    """The arguments as they ran, with secrets masked."""
    user: str | None
    tenant: str | None
    thread_id: str | None
    """With `run_id`, the run that made the call, if one did. An undo has the thread of the write that it reversed."""
    run_id: str | None
    approval_id: str | None
    """`None` for a call that needed nobody."""
    approved_by: list[str]
    counts: dict[str, dict[str, int]]
    """How many rows changed, by table and operation."""
    follow_ups: list[FollowUp]
    """The external calls that the write queued. An undo cannot take them back."""
    undoes: str | None
    """For an undo, the id of the receipt that it reversed."""
    undone_by: str | None
    """The id of the receipt of the undo that reversed this one."""
    pruned: bool
    """Whether its rows and arguments have been erased."""
    _changes: Sequence[Change] = PrivateAttr()

    @property
    def changes(self) -> Sequence[Change]:
        """Every row as it was committed, with secrets masked. They are read from the database as you iterate.

        Inserts and deletes are whole rows. An update has the row's key and the columns that changed.
        """
        return self._changes


class Pruned(BaseModel, defer_build=True):
    """How many of each kind of record lost their text."""

    receipts: int
    calls: int
    threads: int
