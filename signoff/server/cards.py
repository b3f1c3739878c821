"""An approval with what a person needs beside it: its call's earlier approvals, its round and its conversation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from signoff.approvals import Approval, ApprovalOutcome, ApprovalState, Decision
from signoff.gate.approvals import notes, store as approvals
from signoff.gate.changes.differences import Difference, differences
from signoff.gate.rounds import StoredApproval
from signoff.persistence.database import Sql
from signoff.runs.journal import runs, views
from signoff.runs.journal.host import lineage
from signoff.server import follow_ups
from signoff.server.follow_ups import FollowUpOutcome

_TURNS, _TURN_CHARS = 2, 1_000


class EarlierApproval(BaseModel):
    """An approval of the same call that was edited, or was approved and had to be asked again."""

    id: str
    state: ApprovalState
    args: dict[str, Any]
    decisions: list[Decision]


class PlaceInRound(BaseModel):
    """Among the calls of one round that needed approval. None of them runs while any is open."""

    id: str
    position: int
    """From 1."""
    size: int
    open: int


class Exchange(BaseModel):
    """An earlier turn of the conversation. Of a long text, it has the end."""

    said: str
    answer: str


class Card(BaseModel):
    """An approval, as the console shows it."""

    approval: Approval
    call: str
    """The same for all the approvals of one call."""
    earlier: list[EarlierApproval]
    """Oldest first."""
    latest_id: str
    """The call's newest approval, which may be this one."""
    round: PlaceInRound
    conversation: list[Exchange]
    """The last turns before the `request`, oldest first."""
    differences: list[Difference]
    """For a second question about rows, how they differ from those that were approved."""
    notes: dict[str, str]
    """signoff's own sentences in the approval's `note`: the name of each, and what fills its gap."""
    reason: str
    """The rest of the `note`."""
    follow_up_outcomes: list[FollowUpOutcome]
    """One for each of the approval's `follow_ups`, once it has been written."""


class RunOutcomes(BaseModel):
    """What came of the calls of a run that needed approval."""

    run_id: str
    counts: dict[ApprovalOutcome, int]


def with_ids(sql: Sql, ids: Sequence[str]) -> list[Card]:
    """In the order in which they were asked. An id that does not exist is left out."""
    found = approvals.select(sql, f"WHERE a.id IN ({_marks(ids)}) ORDER BY a.seq", ids) if ids else []
    rounds = _rounds(sql, list({stored.round_id for stored in found}))
    conversations = {run_id: _conversation(sql, run_id) for run_id in {stored.approval.run_id for stored in found}}
    return [_card(sql, each, rounds[each.round_id], conversations[each.approval.run_id]) for each in found]


def page(sql: Sql, *, pending: bool, limit: int, after: str | None) -> list[Card]:
    """The open ones, oldest first, or else all, newest first."""
    order, beyond = ("", ">") if pending else ("DESC", "<")
    where = "state = 'open'" if pending else "1 = 1"
    if after:
        where += f" AND seq {beyond} (SELECT seq FROM signoff_approvals WHERE id = ?)"
    query = f"SELECT id FROM signoff_approvals WHERE {where} ORDER BY seq {order} LIMIT {limit:d}"
    found = with_ids(sql, [row[0] for row in sql.execute(query, [after] if after else []).fetchall()])
    return found if pending else found[::-1]


def outcomes(sql: Sql, run_ids: Sequence[str]) -> list[RunOutcomes]:
    """A call counts once, under its newest approval, and not at all while that is open."""
    query = f"""SELECT a.run_id, coalesce(c.outcome, CASE a.state WHEN 'approved' THEN 'waiting' ELSE 'not_run' END)
        FROM signoff_approvals a JOIN signoff_calls c ON c.round_id = a.round_id AND c.key = a.call_key
        WHERE a.run_id IN ({_marks(run_ids)}) AND a.state != 'open' AND NOT EXISTS (
            SELECT 1 FROM signoff_approvals b
            WHERE b.round_id = a.round_id AND b.call_key = a.call_key AND b.seq > a.seq)"""
    counts: dict[str, Counter[ApprovalOutcome]] = defaultdict(Counter)
    for run_id, outcome in sql.execute(query, run_ids).fetchall():
        counts[run_id][outcome] += 1
    return [RunOutcomes(run_id=run_id, counts=found) for run_id, found in counts.items()]


_Round = dict[str, list[tuple[str, ApprovalState]]]
"""By the key of each call, in call order: the id and state of each of its approvals, oldest first."""


def _rounds(sql: Sql, round_ids: list[str]) -> dict[str, _Round]:
    query = f"""SELECT a.round_id, a.call_key, a.id, a.state
        FROM signoff_approvals a LEFT JOIN signoff_calls c ON c.round_id = a.round_id AND c.key = a.call_key
        WHERE a.round_id IN ({_marks(round_ids)}) ORDER BY c.position, a.seq"""
    found: dict[str, _Round] = defaultdict(dict)
    for round_id, call_key, approval_id, state in sql.execute(query, round_ids).fetchall() if round_ids else ():
        found[round_id].setdefault(call_key, []).append((approval_id, state))
    return found


def _card(sql: Sql, stored: StoredApproval, round: _Round, conversation: list[Exchange]) -> Card:
    approval, ids = stored.approval, [approval_id for approval_id, _ in round[stored.call_key]]
    earlier = [approvals.get(sql, approval_id) for approval_id in ids[: ids.index(approval.id)]]
    names, reason = notes.split(approval.note or "")
    approved = earlier[-1].preview if earlier and approval.kind == "changed" else None
    receipt_id = approval.receipt_id
    same_call = "read_differently" not in names
    return Card(
        approval=approval,
        call=f"{stored.round_id}/{stored.call_key}",
        earlier=[EarlierApproval.model_validate(each.approval, from_attributes=True) for each in earlier],
        latest_id=ids[-1],
        round=PlaceInRound(
            id=stored.round_id,
            position=list(round).index(stored.call_key) + 1,
            size=len(round),
            open=sum(asked[-1][1] == "open" for asked in round.values()),
        ),
        conversation=conversation,
        differences=differences(approved, stored.preview) if approved and stored.preview and same_call else [],
        notes=names,
        reason=reason,
        follow_up_outcomes=follow_ups.outcomes(sql, receipt_id) if receipt_id and approval.follow_ups else [],
    )


def _conversation(sql: Sql, run_id: str | None) -> list[Exchange]:
    if run_id is None:
        return []
    query = "SELECT thread_id, seq FROM signoff_runs WHERE id = ?"
    clause = f"WHERE thread_id = ? AND seq < ? AND parent_id IS NULL ORDER BY seq DESC LIMIT {_TURNS}"
    outermost = sql.execute(query, lineage(run_id)[:1]).fetchall()  # none, if the thread was deleted
    before = [views.result_of(runs.load(sql, run.id)) for row in outermost for run in runs.select(sql, clause, row)]
    return [Exchange(said=_end_of(run.user_input), answer=_end_of(run.output_text)) for run in reversed(before)]


def _end_of(text: str) -> str:
    return text if len(text) <= _TURN_CHARS else f"…{text[-_TURN_CHARS:]}"


def _marks(values: Sequence[str]) -> str:
    return ", ".join("?" * len(values))
