"""The real run of a round's database calls, which commits only as it was approved."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from signoff.errors import InvalidInputError
from signoff.gate.changes import Preview
from signoff.gate.changes.changeset import ChangeSet, capture
from signoff.gate.changes.differences import explain
from signoff.gate.changes.earlier import EarlierCalls
from signoff.gate.changes.follow_up_rows import with_follow_ups
from signoff.gate.changes.recheck import is_as_approved
from signoff.gate.changes.scratch import Scratch
from signoff.gate.changes.sequences import read_positions
from signoff.gate.database_tools import run_in
from signoff.gate.sandbox import in_sandbox
from signoff.gate.sandbox.interface import ConstraintError, Sandbox
from signoff.gate.trials import Inspect, try_round
from signoff.persistence.database import Database, Sql
from signoff.secrets import Secrets
from signoff.tools.hiding import without_secrets
from signoff.tools.outcome import Outcome
from signoff.tools.tool import BoundTool


class Write(NamedTuple):
    """A database call that is due to commit."""

    bound: BoundTool
    approved: Preview | None
    """What its approver saw, unless it needed none."""


@dataclass(frozen=True)
class Changed:
    """The real run did something else than was approved, and was rolled back."""

    preview: Preview
    """What the call would do now."""
    differences: list[str]
    advice: str | None
    """The options of the tool that would have let all the differences pass, if any would."""


def commit_round(
    database: Database,
    writes: Sequence[Write],
    *,
    before: Callable[[Sql], None],
    record: Callable[[Sql, list[Outcome], list[ChangeSet]], None],
    ignore: Sequence[str] = (),
    inspect: Inspect | None = None,
    inspect_changed: Inspect | None = None,
    hook_failed: Callable[[int, BaseException], None] = lambda index, error: None,
) -> dict[int, Outcome | Changed]:
    """Run `before`, the calls and `record` in one synced transaction, which commits only if each did as approved.

    Returns what stood in the way, by index: a call's failure, or each call that has changed. So an empty dict means
    that everything committed, and any other that nothing did. A failing database raises, so that the round can be
    resumed. After a conflict with another writer everything runs again, `before` and `record` included.
    `inspect` sees the real run. `inspect_changed` and the gate's `ignore` are for the new trial of a call that has
    changed. `hook_failed` hears of each commit hook of the app's that raises, with the index of its call.
    """
    changed: dict[int, Preview] = {}

    def attempt(sandbox: Sandbox) -> dict[int, Outcome | Changed]:
        changed.clear()
        before(sandbox.checks)
        outcomes, written = [], []
        with closing(Scratch()) as scratch:
            earlier = EarlierCalls(scratch)
            for index, (bound, approved) in enumerate(writes):
                hooks, first = sandbox.after_commit, len(sandbox.after_commit)
                positions = read_positions(sandbox.checks, approved, sandbox.dialect)
                outcomes.append(run_in(database, sandbox, bound))
                hooks[first:] = [partial(_run_hook, hook, partial(hook_failed, index)) for hook in hooks[first:]]
                if not outcomes[-1].ok:
                    return {index: outcomes[-1]}
                if inspect:
                    inspect(index, sandbox)
                try:
                    written.append(capture(sandbox, scratch, limited=approved is not None))
                    changes = with_follow_ups(written[-1], outcomes[-1].follow_ups, scratch)
                except InvalidInputError as error:
                    return {index: Outcome.raised(error)}
                if approved and not is_as_approved(approved, changes, earlier, scratch, positions):
                    changed[index] = approved  # the later calls still run, to learn which have changed too
                earlier.calls.append(changes)
            if changed:
                return {}
            record(sandbox.sql, outcomes, written)
        try:
            sandbox.commit()
        except ConstraintError as error:  # a deferred one, which cannot be traced to a call
            failure = without_secrets(Outcome.raised(error), writes[0].bound.ctx.secrets)
            return dict.fromkeys(range(len(writes)), failure)
        return {}

    failures = in_sandbox(database, "commit", attempt)
    if failures or not changed:
        return failures
    again = [*map(_to_try_again, writes[: max(changed) + 1])]
    tried = try_round(database, again, inspect_changed, ignore=ignore, afresh=True)
    obstacles: dict[int, Outcome | Changed] = {}
    for index, approved in changed.items():
        if isinstance(now := tried[index], Outcome):
            return {index: now}
        obstacles[index] = Changed(now, *explain(approved, now))
    return obstacles


def _run_hook(hook: Callable[[], object], failed: Callable[[BaseException], None]) -> None:
    try:
        hook()
    except BaseException as error:
        failed(error)
        raise


def _to_try_again(write: Write) -> BoundTool:
    """A process that was not given the gate's own secret columns still masks those of the approval."""
    bound, approved = write
    secrets = Secrets([*bound.ctx.secrets.columns, *(approved.secrets if approved else ())])
    return bound._replace(ctx=replace(bound.ctx, secrets=secrets))
