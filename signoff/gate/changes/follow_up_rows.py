"""A call's follow-ups as new rows of made-up tables, so that their arguments are rechecked as cells are.

`ctx.after_commit(send_invoice, invoice_id=413)` becomes a row of the table `send_invoice()`. If 413 is the key of a row
that the call inserted, the marking sees that it follows that key, and the real run may send another number only if it
is its own new row's.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from signoff.approvals import Change, FollowUp
from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.gate.changes.changeset import ChangeSet
from signoff.gate.changes.copies import copy_hider, with_leaves
from signoff.gate.changes.scratch import Scratch
from signoff.gate.sandbox.interface import NetChange, Table
from signoff.secrets import MASK, Secrets

_FORM = "(place and types)"
"""The column that holds what the cells cannot: the order of the follow-ups, and whether `true` is text."""


def table_of(follow_up: FollowUp) -> str:
    return f"{follow_up.tool}()"


def with_follow_ups(changes: ChangeSet, follow_ups: Sequence[FollowUp], scratch: Scratch) -> ChangeSet:
    """The same changes, followed by a row for each follow-up."""
    if not follow_ups:
        return changes
    columns: dict[str, dict[str, None]] = {}
    for follow_up in follow_ups:
        columns.setdefault(table_of(follow_up), {}).update(dict.fromkeys(follow_up.args))
    if taken := columns.keys() & changes.counts.keys():
        raise InvalidInputError(f"The table {min(taken)} is named like a follow-up, so no preview can tell them apart.")
    tables = {name: Table(name, [_FORM, *names], key=[]) for name, names in columns.items()}
    extended = replace(changes, groups=dict(changes.groups), follow_ups=follow_ups)
    rows = []
    for place, follow_up in enumerate(follow_ups, 1):
        table, args = tables[table_of(follow_up)], follow_up.args
        form = f"{place}: " + " ".join(type(args[name]).__name__ if name in args else "-" for name in table.columns[1:])
        rows.append((table, NetChange(None, (form, *(_cell(args.get(name)) for name in table.columns[1:])))))
    extended.add(scratch, ((table, "insert", row) for table, row in rows))
    return extended


def as_shown(
    follow_ups: Sequence[FollowUp], rows: Sequence[Change], secrets: Secrets, copied: set[str]
) -> list[FollowUp]:
    """The follow-ups for the approver, given their rows in the preview and the secrets that those repeat."""
    hide_copies = copy_hider(copied)

    def shown(leaf: Any) -> Any:
        if type(leaf) is int and str(leaf) in copied:
            return MASK
        return hide_copies(leaf, MASK) if isinstance(leaf, str) else leaf

    generated = {int(str(row.after and row.after[_FORM]).partition(":")[0]): row.generated for row in rows}
    return [
        FollowUp(tool=each.tool, args=with_leaves(secrets.hide_value(each.args), shown), generated=generated[place])
        for place, each in enumerate(follow_ups, 1)
    ]


def _cell(value: Any) -> Any:
    return value if value is None or type(value) in (str, int, float) else dumps(value)
