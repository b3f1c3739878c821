"""All the rows that a call has just changed, as people read them, without holding them in memory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice, repeat
from typing import Any

from signoff.approvals import Change
from signoff.gate.changes.changeset import flat, net_changes
from signoff.gate.changes.copies import secret_values
from signoff.gate.changes.values import shown, with_named_secrets
from signoff.gate.sandbox.interface import Sandbox, Table, Values
from signoff.secrets import Secrets


class ChangedRows(Sequence[Change]):
    """Each pass reads the sandbox anew, so it works only until the sandbox's next call."""

    def __init__(self, sandbox: Sandbox, secrets: Secrets) -> None:
        self._sandbox, self._secrets = sandbox, secrets
        self._were_read = False

    @cached_property
    def counts(self) -> dict[str, dict[str, int]]:
        self._were_read = True  # a summary that only counts the rows may still quote an argument that they hold
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for table, op, _ in net_changes(self._sandbox):
            counts[table.name][op] += 1
        return {table: dict(ops) for table, ops in counts.items()}

    def __iter__(self) -> Iterator[Change]:
        self._were_read = True
        for table, op, row in net_changes(self._sandbox):
            secrets = with_named_secrets(table, filter(None, (row.before, row.after)), self._secrets)
            before, after = _shown(table, row.before, secrets), _shown(table, row.after, secrets, row.before)
            yield Change(table=table.name, op=op, key=table.key, before=before, after=after)

    def secret_values(self, besides: Collection[str]) -> Iterator[Any]:
        """The secrets that a text made from these rows may repeat. `besides` is as for `copies.secret_values`.

        The rows themselves keep such copies, or a password of "admin" would hide that role from a rule.
        """
        for table, _, row in net_changes(self._sandbox) if self._were_read else ():
            yield from secret_values(table, [flat(row)], self._secrets, besides)

    def __len__(self) -> int:
        return sum(sum(ops.values()) for ops in self.counts.values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        return next(islice(self, range(len(self))[index], None))


def _shown(table: Table, row: Values | None, secrets: Secrets, earlier: Values | None = None) -> dict[str, Any] | None:
    if row is None:
        return None
    cells = zip(table.columns, row, earlier or repeat(None), strict=False)
    return {name: shown(table, name, value, secrets, earlier=old) for name, value, old in cells}
