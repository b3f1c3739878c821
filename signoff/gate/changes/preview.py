"""What a database call would change, as it is stored with its approval."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from signoff.approvals import Change, FollowUp
from signoff.encoding import dumps, loads
from signoff.secrets import USUAL

MASK = "********"
"""What a preview shows for a secret."""
NO_CHANGE = (
    "The trial changed no rows. Either there is nothing to change, or the tool writes by a route that a preview cannot "
    "see, such as a connection or a process that was already running. Such a write is not held back for approval."
)
"""The note of an approval whose preview is empty."""


@dataclass(frozen=True)
class Preview:
    """The result of a call's trial: the rows for the approver, and what the recheck needs to recognise them."""

    changes: list[Change]
    """Every changed row with its secrets masked, or a sample of a large change."""
    counts: dict[str, dict[str, int]]
    """The number of changed rows, by table and then by operation."""
    digest: str
    """A fingerprint of all the changed rows, those outside the sample too, without the values in their holes."""
    recheck: dict[str, Any] = field(repr=False)
    """JSON that only `signoff.gate.changes` reads, to compare the real run with the trial."""
    follow_ups: list[FollowUp] = field(default_factory=list, compare=False)
    """For the approval, which stores them."""

    @property
    def with_follow_up_rows(self) -> Self:
        """The preview with the made-up rows that stand for its follow-ups, as the recheck sees it."""
        if "follow_up_rows" not in self.recheck:
            return self
        rows, counts = self.recheck["follow_up_rows"]
        return replace(self, changes=[*self.changes, *(Change(**row) for row in rows)], counts=self.counts | counts)

    @property
    def secrets(self) -> list[str]:
        """The gate's own secret columns when the trial was made."""
        return list(self.recheck.get("secrets", ()))

    @property
    def salt(self) -> str | None:
        """Set if the digest covers a secret. Once it is erased, nobody can test a guess against the digest."""
        return self.recheck.get("salt") or None

    @property
    def is_outdated(self) -> bool:
        """True for one that 0.1.0 stored. It can be shown and decided, but no real run can be compared with it."""
        return "patterns" not in self.recheck

    def to_json(self) -> str:
        """The stored form."""
        changes = [vars(change) for change in self.changes]
        return dumps({"changes": changes, "counts": self.counts, "digest": self.digest, "recheck": self.recheck})

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read the stored form."""
        stored = loads(text)
        changes = [Change(**change) for change in stored["changes"]]
        if "secrets" not in stored["recheck"]:  # stored by 0.1.0, which knew fewer of the usual names
            for change in changes:
                change.before, change.after = _masked(change.before), _masked(change.after)
        return cls(changes, stored["counts"], stored["digest"], stored["recheck"])


def _masked(row: dict[str, Any] | None) -> dict[str, Any] | None:
    if row is None:
        return None
    hidden = USUAL.hide_value(row, MASK)
    return {column: value if str(value).startswith(MASK) else hidden[column] for column, value in row.items()}
