"""The heart of the promise: the one transaction in which a round's writes really happen.

Inside it, in this order: the caller must still own the round, no call may have a result yet, and each approval must
still stand. Then each tool runs, and its rows are judged by the rules and compared with what its approver saw. Last,
the receipts and results are stored. So a crash leaves all of that or none, and a call with a result never runs again.
"""

import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from signoff.approvals import Denial
from signoff.gate import claims, store
from signoff.gate.approvals import store as approvals
from signoff.gate.approvals.asking import Review, approval_for, review
from signoff.gate.approvals.policies import satisfies
from signoff.gate.caller import Caller, check_unanswered, publish, recording, result_of
from signoff.gate.follow_ups import queue
from signoff.gate.planning import NeedsApproval, ReadyCall, not_run_after
from signoff.gate.recording import Recorder
from signoff.gate.records import Result
from signoff.logs import get_logger
from signoff.persistence.database import Sql
from signoff.tools.outcome import Outcome

if TYPE_CHECKING:
    from signoff.gate.changes.changeset import ChangeSet
    from signoff.gate.sandbox.interface import Sandbox
    from signoff.gate.writes import Changed


class _NotAllowed(Exception):
    """The rows that were about to commit need more approval than their calls have."""


def commit_writes(caller: Caller, group: list[ReadyCall]) -> None:
    """Commit these database calls together, or record why they did not."""
    _Commit(caller, group).run()


class _Commit:
    """Its callbacks may run several times: after a conflict with another writer the whole transaction starts again."""

    def __init__(self, caller: Caller, group: list[ReadyCall]) -> None:
        self._caller, self._planner, self._group = caller, caller.planner, group
        self._keys = [ready.call.key for ready in group]
        self._reviews: dict[int, Review] = {}
        self._hook_errors: dict[str, list[str]] = {}
        self._began = time.monotonic()

    def run(self) -> None:
        from signoff.gate.writes import Write, commit_round  # it brings in SQLAlchemy

        for ready in self._group:
            self._caller.call_started(ready.call)
        writes = [Write(ready.bound, ready.approved.preview if ready.approved else None) for ready in self._group]
        try:
            obstacles = commit_round(
                self._planner.database,
                writes,
                before=self._check,
                inspect=partial(self._inspect, for_approver=False),
                inspect_changed=partial(self._inspect, for_approver=True),
                record=self._record,
                ignore=self._planner.config.ignore,
                hook_failed=self._hook_failed,
            )
        except _NotAllowed:
            return self._caller.committed([])  # the next plan has the rulings, and asks or denies
        if obstacles:
            self._record_obstacles(obstacles)
        else:
            publish(self._caller, self._recorder)
            self._record_hook_errors()

    def _hook_failed(self, index: int, error: BaseException) -> None:
        text = self._group[index].bound.ctx.secrets.hide_text(Outcome.raised(error).error or "")
        self._hook_errors.setdefault(self._keys[index], []).append(text)

    def _record_hook_errors(self) -> None:
        """The hooks ran after the results were stored. Nothing is raised, since the writes have happened."""
        round = self._planner.round
        for key, errors in self._hook_errors.items():
            stored = round.calls[key].result
            assert stored is not None
            result = replace(stored, hook_errors=errors)
            round.calls[key] = replace(round.calls[key], result=result)
            try:
                with self._planner.database.write() as sql:
                    store.amend_result(sql, round.id, result)
            except Exception:
                get_logger("signoff").exception("The failure of a commit hook could not be stored.")

    def _check(self, sql: Sql) -> None:
        check_unanswered(sql, self._caller, self._keys)
        if not all(approvals.is_approved(sql, ready.approved.approval) for ready in self._group if ready.approved):
            raise claims.StateChangedError

    def _inspect(self, index: int, sandbox: "Sandbox", *, for_approver: bool) -> None:
        self._reviews[index] = review(self._planner, self._group[index].bound, sandbox, for_approver=for_approver)

    def _record(self, sql: Sql, outcomes: list[Outcome], changes: "list[ChangeSet]") -> None:
        from signoff.gate.receipts.issuing import issue

        allowed = [self._is_allowed(self._group[index], reviewed) for index, reviewed in self._reviews.items()]
        if not all(allowed):
            raise _NotAllowed
        self._recorder = Recorder(sql, self._planner.round, self._caller.host)
        for ready, outcome, rows in zip(self._group, outcomes, changes, strict=True):
            result = result_of(self._caller, ready, outcome, self._began)
            if outcome.follow_ups:
                result = replace(result, follow_ups=queue(sql, self._planner.round, ready, outcome.follow_ups))
            self._recorder.add(replace(result, receipt=issue(sql, self._planner, ready, rows, outcome.follow_ups)))

    def _is_allowed(self, ready: ReadyCall, reviewed: Review) -> bool:
        if reviewed.judgement is None:
            return True
        ruling = reviewed.judgement.ruling
        self._planner.note_ruling(ready.call, ruling)
        if isinstance(ruling, Denial):
            return False
        return satisfies(ready.approved.approval, ruling) if ready.approved else ruling.tier == "auto"

    def _record_obstacles(self, obstacles: "dict[int, Outcome | Changed]") -> None:
        """Ask again about the calls that changed. If one failed instead, the others end with it."""
        failed = [self._group[index].call for index, obstacle in obstacles.items() if isinstance(obstacle, Outcome)]
        now = datetime.now(UTC)
        with recording(self._caller, *self._keys) as recorder:
            for index, ready in enumerate(self._group):
                obstacle = obstacles.get(index)
                if isinstance(obstacle, Outcome):
                    recorder.add(result_of(self._caller, ready, obstacle, self._began))
                elif failed:
                    recorder.add(not_run_after(failed[0], ready.call))
                elif obstacle:
                    needed = _ask_again(ready, obstacle)
                    again = approval_for(self._planner, needed, obstacle.preview, self._reviews[index], now)
                    assert again is not None, "a second question is at least as strict as the first"
                    recorder.add(again) if isinstance(again, Result) else recorder.ask(again)


def _ask_again(ready: ReadyCall, changed: "Changed") -> NeedsApproval:
    outdated = ready.approved and ready.approved.preview and ready.approved.preview.is_outdated
    why = "This call must be approved once more" if outdated else "The data changed after this call was approved"
    lines = [f"{why}, so nothing was written.", *(f"{line}." for line in changed.differences), changed.advice]
    return ready.ask("changed", "\n".join(filter(None, lines)))
