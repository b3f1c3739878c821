"""The rows of a change that its approver sees."""

from collections.abc import Callable, Mapping
from typing import Any

from signoff.approvals import Change
from signoff.gate.changes.cells import Holes, cut
from signoff.gate.changes.changeset import Group
from signoff.gate.changes.codes import Code
from signoff.gate.changes.copies import KnownSecrets, copy_hider, open_texts
from signoff.gate.changes.values import fingerprint, holds_secret, shown, with_named_secrets
from signoff.gate.sandbox.interface import Values
from signoff.secrets import Secrets

_SHORT_TEXT = 1_000
"""Longer text is cut short where the call leaves it as it is, or once the preview holds `_LONG_TEXT` characters."""
_LONG_TEXT = 4_000_000


class Sample:
    def __init__(self, secrets: Secrets, known: KnownSecrets | None) -> None:
        """`known` has the values of the change's secrets, if it has any."""
        self.changes: list[Change] = []
        self.literals: list[dict[str, str]] = []
        """For each row, a fingerprint of the fixed part of each text that has holes."""
        self.copied: set[str] = set()
        """The secrets that stand in these rows' text."""
        self._secrets, self._known = secrets, known
        self._room = _LONG_TEXT

    def add(self, group: Group, row: Values, holes: Mapping[int, Holes]) -> None:
        table, width = group.table, group.first_after
        if self._known and table.name.endswith("()"):
            row = (*map(self._secret_number_as_text, row),)
        secrets, hide_copies = with_named_secrets(table, [row], self._secrets), self._hiding_copies(row)
        sides: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        literals, kinds = {}, {column: set[str]() for column in table.columns}
        for slot, column in enumerate(group.columns):
            value, is_after = row[slot], slot >= width
            touched = group.op != "update" or group.is_written(row, slot % width + width)
            longest = max(self._room if touched else 0, _SHORT_TEXT)
            self._room -= min(len(value), longest) if touched and isinstance(value, str) else 0
            earlier = row[slot - width] if is_after and group.op == "update" else None
            sides[is_after][column] = shown(
                table, column, value, secrets, longest=longest, earlier=earlier, hide_copies=hide_copies
            )
            if found := holes.get(slot):
                kinds[column].update(h.kind for h in found if touched or h.kind not in ("relative", "computed"))
                is_open = found[0].span and not holds_secret(table, column, value, secrets)
                if is_open and not (hide_copies and hide_copies(value, "") != value):
                    literals[column] = fingerprint(_literals(value, found))
        self.literals.append(literals)
        self.changes.append(
            Change(
                table=table.name,
                op=group.op,
                before=sides[0] or None,
                after=sides[1] or None,
                key=table.key,
                generated=[column for column, found in kinds.items() if found - {"relative", "ignored", "unchanged"}],
                relative=[column for column, found in kinds.items() if "relative" in found],
                ignored=[column for column, found in kinds.items() if "ignored" in found and "relative" not in found],
            )
        )

    def _secret_number_as_text(self, cell: Any) -> Any:
        """A follow-up may be given a code as a number. In a table, an equal number is more likely an amount."""
        is_copy = self._known and type(cell) is int and str(cell) in self._known.found_in([str(cell)])
        return str(cell) if is_copy else cell

    def _hiding_copies(self, row: Values) -> Callable[[str, str], str] | None:
        if self._known is None:
            return None
        found = self._known.found_in(open_texts(row, self._secrets))
        self.copied |= found
        return copy_hider(found)


def _literals(text: str, holes: Holes) -> Any:
    """What lies around a text's holes, and the fixed characters of its random words."""
    if (parts := cut(text, [hole.span for hole in holes])) is None:
        return None
    words = ((Code(*hole.detail), word) for hole, word in zip(holes, parts[1], strict=True) if hole.kind == "word")
    return parts[0], [code.fixed_part(word) for code, word in words]
