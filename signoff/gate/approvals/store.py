"""The tables `signoff_approvals` and `signoff_decisions`. A writer first locks the host of the approval's round."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from signoff.approvals import Approval, ApprovalState, Decision
from signoff.encoding import dumps, loads
from signoff.errors import ApprovalClosedError, NotFoundError
from signoff.gate.changes import Preview
from signoff.gate.records import Asked, Decided
from signoff.gate.rounds import StoredApproval
from signoff.identifiers import stamp
from signoff.persistence.database import Sql

_PLAIN = (
    *("id", "call_id", "kind", "tier", "role", "quorum", "state", "tool"),
    *("digest", "note", "summary", "requested_by", "tenant"),
)
_OF_A_RUN = ("thread_id", "run_id", "apid")
"""Empty for an approval of a direct request."""
_TIMES = ("requested_at", "expires_at", "closed_at")
_COLUMNS = (
    *_PLAIN,
    *_OF_A_RUN,
    *_TIMES,
    "self_approval",
    "follow_ups",
    "round_id",
    "call_key",
    "args",
    "given_args",
    "preview",
)
_OTHERS_OPEN, _ASKED_AGAIN = 1, 2
_SAME_ROUND = "SELECT 1 FROM signoff_approvals b WHERE b.round_id = a.round_id"
_SELECT = f"""SELECT {", ".join(f"a.{column}" for column in _COLUMNS)}, r.key, r.request,
        c.key, c.outcome, c.error, c.error_type, c.receipt_id, CASE
            WHEN a.state != 'approved' THEN NULL
            WHEN EXISTS ({_SAME_ROUND} AND b.call_key = a.call_key AND b.seq > a.seq) THEN {_ASKED_AGAIN}
            WHEN c.outcome IS NULL AND EXISTS ({_SAME_ROUND} AND b.state = 'open') THEN {_OTHERS_OPEN}
        END, EXISTS (SELECT 1 FROM signoff_decisions d WHERE d.approval_id = a.id)
    FROM signoff_approvals a LEFT JOIN signoff_rounds r ON r.id = a.round_id
    LEFT JOIN signoff_calls c ON c.round_id = a.round_id AND c.key = a.call_key"""
_IDS_AT_ONCE = 500


def select(sql: Sql, clause: str, parameters: Sequence[Any]) -> list[StoredApproval]:
    """The approvals that a `WHERE ... ORDER BY ...` clause over `a` picks."""
    rows = sql.execute(f"{_SELECT} {clause}", parameters).fetchall()
    decisions = _decisions(sql, [row[0] for row in rows if row[-1]])
    found = []
    for *row, _ in rows:
        *plain, follow_ups, round_id, call_key, args, given_args, stored_preview, key, request = row[:-6]
        preview = Preview.from_json(stored_preview) if stored_preview else None
        fields = dict(zip(_COLUMNS, plain, strict=False))
        fields.update((column, fields[column] or None) for column in _OF_A_RUN)
        approval = Approval(
            **fields,
            **_outcome(fields["state"], *row[-6:]),
            key=key,
            follow_ups=loads(follow_ups) if follow_ups else [],
            args=loads(args),
            request=request or "",
            changes=preview.changes if preview else [],
            counts=preview.counts if preview else {},
            decisions=decisions[plain[0]],
        )
        found.append(StoredApproval(approval, round_id, call_key, given_args, preview))
    return found


def _outcome(
    state: ApprovalState,
    has_call: str | None,
    of_call: str | None,
    error: str | None,
    error_type: str | None,
    receipt_id: str | None,
    round_is: int | None,
) -> dict[str, Any]:
    """What came of an approval follows from its call, unless a later approval of that call has taken over."""
    if state == "open":
        return {}
    if state == "edited" or round_is == _ASKED_AGAIN:
        return {"outcome": "asked_again"}
    if not has_call and state in ("approved", "resolved"):
        return {}  # a release that kept no outcomes has deleted its thread
    if state not in ("approved", "resolved"):
        return {"outcome": "not_run", "error": error, "error_type": error_type} if of_call else {"outcome": "not_run"}
    if of_call is None and round_is == _OTHERS_OPEN:
        error, error_type = "It waits for the other approvals of its round.", "round_open"
    return {"outcome": of_call or "waiting", "error": error, "error_type": error_type, "receipt_id": receipt_id}


def _decisions(sql: Sql, ids: list[str]) -> dict[str, list[Decision]]:
    found = defaultdict(list)
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = ids[start : start + _IDS_AT_ONCE]
        query = f"""SELECT approval_id, roles, args, verdict, decided_by, at, digest, in_batch, reason
            FROM signoff_decisions WHERE approval_id IN ({", ".join("?" * len(some))}) ORDER BY seq"""
        for approval_id, roles, args, *plain in sql.execute(query, some).fetchall():
            fields = dict(zip(("verdict", "by", "at", "digest", "in_batch", "reason"), plain, strict=True))
            found[approval_id].append(Decision(**fields, roles=loads(roles), args=loads(args) if args else None))
    return found


def get(sql: Sql, approval_id: str) -> StoredApproval:
    for stored in select(sql, "WHERE a.id = ?", (approval_id,)):
        return stored
    raise NotFoundError(
        f"There is no approval {approval_id!r} in this database.",
        hint="List the pending approvals to see their ids.",
        approval_id=approval_id,
    )


def of_run(sql: Sql, run_id: str) -> list[StoredApproval]:
    return select(sql, "WHERE a.run_id = ? ORDER BY a.seq", (run_id,))


def of_round(sql: Sql, round_id: str) -> list[StoredApproval]:
    return select(sql, "WHERE a.round_id = ? ORDER BY a.seq", (round_id,))


def page(
    sql: Sql, *, pending: bool, thread_id: str | None, tenant: str | None = None, limit: int | None, after: str | None
) -> list[Approval]:
    """The open approvals, oldest first, or else all of them, newest first."""
    order, beyond = ("", ">") if pending else (" DESC", "<")
    filters = {
        "a.thread_id = ?": thread_id,
        "a.tenant = ?": tenant,
        f"a.seq {beyond} (SELECT seq FROM signoff_approvals WHERE id = ?)": after and get(sql, after).approval.id,
    }
    given = {condition: value for condition, value in filters.items() if value is not None}
    where = " AND ".join(["a.state = 'open'" if pending else "1 = 1", *given])
    clause = f"WHERE {where} ORDER BY a.seq{order}" + (f" LIMIT {limit:d}" if limit is not None else "")
    return [stored.approval for stored in select(sql, clause, list(given.values()))]


def overdue(sql: Sql) -> list[StoredApproval]:
    """The open approvals whose time is up."""
    query = "SELECT id FROM signoff_approvals WHERE state = 'open' AND expires_at IS NOT NULL AND expires_at <= ?"
    return [get(sql, approval_id) for (approval_id,) in sql.execute(query, (stamp(),)).fetchall()]


def insert(sql: Sql, stored: StoredApproval) -> Asked:
    approval = stored.approval
    values = (
        *(getattr(approval, column) for column in _PLAIN),
        *(getattr(approval, column) or "" for column in _OF_A_RUN),
        *((moment := getattr(approval, column)) and stamp(moment) for column in _TIMES),
        int(approval.self_approval),
        dumps(approval.follow_ups) if approval.follow_ups else None,
        stored.round_id,
        stored.call_key,
        dumps(approval.args),
        stored.given_args,
        stored.preview and stored.preview.to_json(),
    )
    sql.execute(
        f"INSERT INTO signoff_approvals ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(values))})", values
    )
    return Asked(approval.id)


def is_approved(sql: Sql, approval: Approval) -> bool:
    query = "SELECT 1 FROM signoff_approvals WHERE id = ? AND state = 'approved' AND digest = ?"
    return bool(sql.execute(query, (approval.id, approval.digest)).fetchall())


def erase_salt(sql: Sql, stored: StoredApproval | None) -> None:
    """For an approval that will never be rechecked again. The history then holds nothing to guess a secret from."""
    if stored and stored.preview and stored.preview.salt:
        query = "UPDATE signoff_approvals SET preview = replace(preview, ?, '') WHERE id = ?"
        sql.execute(query, (stored.preview.salt, stored.approval.id))


def decide(sql: Sql, approval: Approval, state: ApprovalState, decision: Decision | None = None) -> Decided:
    """Move an open approval to `state`, which a vote short of the quorum leaves `open`."""
    at = stamp(decision.at if decision else None)
    # The WHERE clause is the lock: of two racing decisions, one updates no row.
    moved = sql.execute(
        "UPDATE signoff_approvals SET state = ?, closed_at = ? WHERE id = ? AND state = 'open'",
        (state, None if state == "open" else at, approval.id),
    )
    if not moved.rowcount:
        raise ApprovalClosedError(get(sql, approval.id).approval)
    if state not in ("open", "approved") and approval.counts:
        erase_salt(sql, get(sql, approval.id))
    if decision:
        args = None if decision.args is None else dumps(decision.args)
        who = (approval.id, decision.verdict, decision.by, at, dumps(decision.roles))
        sql.execute(
            """INSERT INTO signoff_decisions
            (approval_id, verdict, decided_by, at, roles, digest, in_batch, reason, args)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (*who, decision.digest, int(decision.in_batch), decision.reason, args),
        )
    return Decided(approval.id, state, len(approval.decisions) if decision else None)
