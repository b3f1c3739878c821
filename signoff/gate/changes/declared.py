"""The columns that a tool or its gate lists in an option."""

from collections.abc import Sequence
from typing import NamedTuple

from signoff.gate.sandbox.interface import Table


class Declared(NamedTuple):
    """Each name is `table.column` or `*.column`, in any case of letters."""

    generated: Sequence[str]
    relative: Sequence[str]
    ignore: Sequence[str]

    def of(self, table: Table) -> "Declared":
        """The same lists, as this table's own column names."""
        return Declared(*(listed_in(names, table) for names in self)) if any(self) else self


def listed_in(names: Sequence[str], table: Table) -> list[str]:
    lower = {name.lower() for name in names}
    return [c for c in table.columns if lower and not lower.isdisjoint((f"{table.name}.{c}".lower(), f"*.{c.lower()}"))]
