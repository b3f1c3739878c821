"""The database tool that reverses a receipt. Every gate has it, so any process can commit an approved undo.

It is previewed, approved, rechecked and committed like any other. What differs from call to call comes from the
receipt: its policy, its counters and secret columns, and the guards that a process must have.
"""

from contextlib import closing
from dataclasses import replace
from typing import Any, cast

from signoff.approvals import Proposal
from signoff.errors import InvalidInputError, NotFoundError
from signoff.gate.approvals.notes import NOTES
from signoff.gate.changes.scratch import Scratch
from signoff.gate.config import GateConfig
from signoff.gate.receipts import UNDO, store
from signoff.gate.receipts.live_tables import Transaction
from signoff.gate.receipts.replay import Replay
from signoff.gate.receipts.reused_keys import ReusedKeys
from signoff.gate.receipts.side_effects import check_side_effects, in_rows
from signoff.gate.receipts.steps import CannotUndoError, Survey
from signoff.gate.sandbox.borrower import Borrower
from signoff.gate.sandbox.interface import Sandbox
from signoff.receipts import Receipt
from signoff.tools.context import ToolContext
from signoff.tools.definition import define_tool
from signoff.tools.outcome import Outcome
from signoff.tools.tool import BoundTool

_SECONDS = 1_800.0


class Undo:
    """The function of one undo's tool."""

    def __init__(self, config: GateConfig, receipt: Receipt, keep: list[str]) -> None:
        self.receipt = receipt
        self.notes: list[str] = []
        """What the last run could not take back, or did besides."""
        self.is_exact = False
        """Whether the last run wrote only values from the receipt, so that a second trial could find no holes."""
        self._config, self._keep, self._rows = config, keep, store.rows_of(receipt)
        self._counts = {table: ops for table, ops in receipt.counts.items() if table not in keep}

    def __call__(self, ctx: ToolContext, **_: Any) -> None:
        self._require_undoable()
        connection = cast(Borrower, ctx.session.connection().connection)
        transaction = Transaction(connection, sqlite=ctx.database.path is not None)
        with closing(Scratch()) as scratch:
            survey = Survey(transaction, self._rows, ReusedKeys(self._config, self.receipt, scratch), scratch)
            survey.make_steps(self._counts)
            replay = Replay(transaction, survey, scratch, self._rows.secrets)
            replay.run()
        calls = ", ".join(each.tool for each in self.receipt.follow_ups)
        notes = {
            NOTES["undo_follow_ups"].format(calls): calls,
            NOTES["undo_keeps"].format(", ".join(self._keep)): self._keep,
            NOTES["undo_unrestored"].format(in_rows(replay.differing)): replay.differing,
            NOTES["undo_later_changes"].format(survey.changed_since): survey.changed_since,
        }
        self.notes = [note for note, applies in notes.items() if applies]
        self.is_exact = not (replay.differing or survey.changed_since or survey.has_new_columns)

    def finish(self, sandbox: Sandbox) -> Outcome:
        """The call's outcome, once the sandbox can say what it changed."""
        try:
            besides = check_side_effects(sandbox, self._rows, self._counts, self._keep)
        except CannotUndoError as error:
            return Outcome.raised(error)
        self.notes += besides
        self.is_exact &= not besides
        return Outcome.success({"undid": self.receipt.id, "notes": self.notes})

    def summary(self, _: Proposal) -> str:
        receipt = self.receipt
        whose = f" for {receipt.user}" if receipt.user else ""
        return f"Undo {'an undo' if receipt.undoes else receipt.tool}{whose}, of {receipt.at:%Y-%m-%d %H:%M} UTC"

    def _require_undoable(self) -> None:
        """Read again, since another undo may have committed while this one waited for its lock."""
        with self._config.database.read() as sql:
            receipt = store.get(sql, self._config, self.receipt.id)
        if receipt.undone_by:
            raise CannotUndoError(f"This write has been undone already, with the receipt {receipt.undone_by}.")
        if receipt.pruned:
            raise CannotUndoError("This receipt's rows have been pruned, so there is nothing to restore them from.")
        if not self._counts:
            raise CannotUndoError(
                f"The call changed no rows{' in other tables' * bool(self._keep)}, so none can be undone."
            )


def _undo(receipt: str, keep: list[str], ctx: ToolContext) -> None:
    """Reverse a committed write, except in the tables named in `keep`."""
    raise InvalidInputError("An undo runs only through a gate.")


TOOL = define_tool(_undo, name=UNDO, effect="database", timeout=_SECONDS)
"""Its name and parameters. `bind` gives it the rest."""


def bind(config: GateConfig, bound: BoundTool) -> BoundTool:
    """Fit a call of `TOOL` to its receipt. Raises `MissingGuardError` in a process that may not run it."""
    _, arguments, ctx = bound
    try:
        with config.database.read() as sql:
            receipt = store.get(sql, config, arguments.values["receipt"])
    except NotFoundError as error:
        raise InvalidInputError(error.message) from None
    if receipt.tenant != ctx.tenant:
        raise InvalidInputError(f"There is no receipt {receipt.id!r} in this database.")
    rows = store.rows_of(receipt)
    terms, undo = rows.terms, Undo(config, receipt, arguments.values["keep"])
    terms.require_guards(config)
    tool = replace(
        TOOL, func=undo, approval=terms.policy, summary=undo.summary, relative=terms.relative, ignore=terms.ignore
    )
    return BoundTool(tool, arguments, replace(ctx, secrets=rows.secrets))
