"""The tables `signoff_rounds` and `signoff_calls`. A writer first locks the round's host."""

from collections.abc import Sequence
from typing import NamedTuple

from signoff.encoding import loads
from signoff.errors import NotFoundError
from signoff.gate.approvals import store as approvals
from signoff.gate.records import Result, to_json
from signoff.gate.rounds import Call, Round
from signoff.identifiers import stamp
from signoff.persistence.database import Sql
from signoff.secrets import USUAL

_ROUND = "id, key, thread_id, run_id, apid, tenant, requested_by, context, request, guards, follows, covered_by"
_PROGRESS = ("attempts", "attempt_claim", "attempt_approval", "lost", "result")
_CALL = ", ".join(("key", "call_id", "tool", "arguments", *_PROGRESS))
_OUTCOME = ("outcome", "error", "error_type", "receipt_id", "ended_at")
"""What approvals show of their call. All but `error` stays when the call's text is erased."""
_UPDATES = ", ".join(f"{column} = excluded.{column}" for column in (*_PROGRESS, *_OUTCOME))
# An upsert reads no index page. On PostgreSQL an UPDATE would, and unrelated serializable calls would then conflict.
_SAVE_CALL = f"""INSERT INTO signoff_calls (round_id, position, {_CALL}, {", ".join(_OUTCOME)})
    VALUES ({", ".join("?" * 16)}) ON CONFLICT (round_id, key) DO UPDATE SET {_UPDATES}"""
_ERASED = "{}"
_WAS_ERASED = "The call has ended, and its result has been erased since."


class Request(NamedTuple):
    """What the row of a direct request's round holds beyond the round."""

    round_id: str
    digest: str
    """Of the calls as they were first requested, and their user."""
    several: bool
    """Whether it came from `request_all`, so that `resume` gives a list."""
    owner: str | None = None
    ready: bool = True
    """Whether a call has no result while no approval is open, so that a process should go on with it."""


class Origin(NamedTuple):
    """Where in another framework's agent a round was requested."""

    conversation: str
    checkpoint: str = ""
    """In LangGraph, the id of the outermost graph's checkpoint. These sort by time."""
    must_name: bool = False
    """Whether an answer must name its approval even at the round's first question."""


def insert(sql: Sql, round: Round, request: Request | None = None, origin: Origin | None = None) -> bool:
    """Store a round and its calls. Returns false, and stores nothing, if its key is taken."""
    described = (round.id, round.key, round.thread_id, round.run_id, round.apid, round.tenant or "", round.user)
    follows = round.follows, round.covered_by and round.covered_by.id
    state = (request.digest, int(request.several), request.owner, 1) if request else (None, 0, None, 0)
    place = (origin.conversation, origin.checkpoint, int(origin.must_name)) if origin else (None, None, 0)
    inserted = sql.execute(
        f"""INSERT INTO signoff_rounds
        ({_ROUND}, requested_at, digest, several, owner, ready, conversation, checkpoint, must_name)
        VALUES ({", ".join("?" * 20)}) ON CONFLICT DO NOTHING""",
        (*described, round.context, round.request, round.guards, *follows, stamp(), *state, *place),
    )
    if not inserted.rowcount:
        return False
    for position, call in enumerate(round.calls.values()):
        save_call(sql, round.id, call, position)
    return True


def save_call(sql: Sql, round_id: str, call: Call, position: int = 0) -> None:
    """Store a call's progress. `position` counts only for a call that is new."""
    result = call.result
    progress = (call.attempts, call.attempt_claim, call.attempt_approval, call.lost, result and to_json(result))
    outcome = (result.outcome, result.error, result.error_type, result.receipt, stamp()) if result else (None,) * 5
    sql.execute(_SAVE_CALL, (round_id, position, call.key, call.id, call.tool, call.arguments, *progress, *outcome))


def amend_result(sql: Sql, round_id: str, result: Result) -> None:
    """Store what was learnt after a call's result, unless that has been erased meanwhile."""
    statement = "UPDATE signoff_calls SET result = ? WHERE round_id = ? AND key = ? AND result != ?"
    sql.execute(statement, (to_json(result), round_id, result.call, _ERASED))


def note_delay(sql: Sql, round_id: str, error: Exception) -> None:
    """Record why a round could not go on, for those who wait for what they approved."""
    statement = "UPDATE signoff_calls SET error = ?, error_type = ? WHERE round_id = ? AND result IS NULL"
    sql.execute(statement, (USUAL.hide_text(str(error)), type(error).__name__, round_id))


def guards_of(sql: Sql, round_id: str) -> str:
    rows = sql.execute("SELECT guards FROM signoff_rounds WHERE id = ?", (round_id,)).fetchall()
    return str(rows[0][0]) if rows else ""


def calls_of(sql: Sql, round_id: str) -> dict[str, Call]:
    query = f"SELECT {_CALL}, outcome, error_type, receipt_id FROM signoff_calls WHERE round_id = ? ORDER BY position"
    calls = {}
    for *plain, stored, outcome, error_type, receipt in sql.execute(query, (round_id,)).fetchall():
        call = Call(*plain)
        if stored == _ERASED and outcome == "done":
            call = call.after(Result(call.key, "null", 0.0, json=True, shown=_WAS_ERASED, receipt=receipt))
        elif stored == _ERASED:
            call = call.after(Result.failure(call.key, error_type or "tool_error", _WAS_ERASED))
        elif stored:
            call = call.after(Result(**loads(stored)))
        calls[call.key] = call
    return calls


def has_result(sql: Sql, round_id: str, call_key: str) -> bool:
    query = "SELECT 1 FROM signoff_calls WHERE round_id = ? AND key = ? AND result IS NOT NULL"
    return bool(sql.execute(query, (round_id, call_key)).fetchall())


def load(sql: Sql, round_id: str) -> Round:
    rows = sql.execute(f"SELECT {_ROUND} FROM signoff_rounds WHERE id = ?", (round_id,)).fetchall()
    if not rows:
        raise NotFoundError("The call is no longer in this database.")
    [(_, key, thread_id, run_id, apid, tenant, user, context, request, guards, follows, covered_by)] = rows
    return Round(
        id=round_id,
        key=key,
        thread_id=thread_id,
        run_id=run_id,
        apid=apid,
        tenant=tenant or None,
        user=user,
        context=context,
        request=request,
        guards=guards,
        follows=follows,
        covered_by=covered_by and approvals.get(sql, covered_by).approval,
        approvals={stored.call_key: stored for stored in approvals.of_round(sql, round_id)},
        calls=calls_of(sql, round_id),
        stored=True,
    )


def find_request(sql: Sql, key: str, tenant: str | None) -> Request | None:
    query = "SELECT id, digest, several, owner, ready FROM signoff_rounds WHERE tenant = ? AND key = ?"
    for round_id, digest, several, owner, ready in sql.execute(query, (tenant or "", key)).fetchall():
        return Request(round_id, digest, bool(several), owner, bool(ready))
    return None


def require_request(sql: Sql, key: str, tenant: str | None) -> Request:
    if request := find_request(sql, key, tenant):
        return request
    whose = f" for the tenant {tenant!r}" if tenant else ""
    raise NotFoundError(f"No call has the key {key!r}{whose}.", hint="Check the key, the tenant and the database.")


def ready_requests(sql: Sql) -> list[tuple[str, str | None, str | None]]:
    """The key, tenant and owner of each direct request that has work left, oldest first."""
    query = "SELECT key, tenant, owner FROM signoff_rounds WHERE ready = 1 ORDER BY id"
    return [(key, tenant or None, owner) for key, tenant, owner in sql.execute(query).fetchall()]


def take(sql: Sql, request: Request, claim: str) -> bool:
    """Claim a round. The WHERE clause is the lock: of two processes that saw the same owner, one updates no row."""
    statement = "UPDATE signoff_rounds SET owner = ? WHERE id = ? AND coalesce(owner, '') = ?"
    return bool(sql.execute(statement, (claim, request.round_id, request.owner or "")).rowcount)


def release(sql: Sql, round_id: str) -> None:
    """Leave a round without an owner."""
    sql.execute("UPDATE signoff_rounds SET owner = NULL WHERE id = ?", (round_id,))
    mark_ready(sql, round_id)


def mark_ready(sql: Sql, round_id: str) -> None:
    """Keep the flag by which recovery finds the rounds that have work left, without reading the others."""
    sql.execute(
        """UPDATE signoff_rounds SET ready = CASE WHEN
            EXISTS (SELECT 1 FROM signoff_calls WHERE round_id = ? AND result IS NULL)
            AND NOT EXISTS (SELECT 1 FROM signoff_approvals WHERE round_id = ? AND state = 'open')
        THEN 1 ELSE 0 END WHERE id = ?""",
        (round_id, round_id, round_id),
    )


def delete_thread(sql: Sql, thread_id: str, *, with_approvals: bool) -> None:
    """Erase the messages, arguments and results of a thread's rounds. Approvals stay, with their outcomes."""
    rounds = "FROM signoff_rounds WHERE thread_id = ?"
    calls = f"WHERE round_id IN (SELECT id {rounds})"
    if with_approvals:
        asked = "FROM signoff_approvals WHERE thread_id = ?"
        sql.execute(f"DELETE FROM signoff_decisions WHERE approval_id IN (SELECT id {asked})", (thread_id,))
        for statement in (f"DELETE {asked}", f"DELETE FROM signoff_calls {calls}", f"DELETE {rounds}"):
            sql.execute(statement, (thread_id,))
        return
    erase(sql, "thread_id = ?", (thread_id,))


def erase(sql: Sql, which: str, values: Sequence[str]) -> int:
    """Erase the text of the rounds that meet a condition, and of their calls. Returns the number of calls."""
    sql.execute(f"UPDATE signoff_rounds SET request = '', context = '{{}}' WHERE {which}", values)
    return sql.execute(
        f"""UPDATE signoff_calls SET arguments = '', error = NULL, result = CASE WHEN result IS NOT NULL THEN ? END
        WHERE round_id IN (SELECT id FROM signoff_rounds WHERE {which})""",
        (_ERASED, *values),
    ).rowcount
