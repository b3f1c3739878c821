"""Runs and their journal. docs/reference/tables.md describes each column."""

from typing import Any

from signoff.encoding import loads
from signoff.persistence.migrations.operations import Operations, flags, key, optional, required

_INSERT_ROUND = """INSERT INTO signoff_rounds (id, tenant, thread_id, run_id, apid, requested_at, context, request)
    SELECT ?, '', thread_id, id, apid, started_at, '{}', input FROM signoff_runs WHERE id = ?"""
_OUTCOMES = {None: "done", "rejected": "not_run", "not_run": "not_run"}


def create(op: Operations) -> None:
    op.create_table("signoff_presets", *key("digest"), *required("preset"), rowid=False)

    op.create_table(
        "signoff_runs",
        *key("seq", "SERIAL"),
        *required("id", "thread_id", "checkpoint_ns", "input_key", "apid", "preset_digest", "input", "status"),
        *flags("ready"),
        *optional("owner", "parent_checkpoint"),
        *required("started_at"),
        *optional("ended_at"),
        *flags("submitted", "streamed"),
    )
    op.index("signoff_runs", "id", "id", unique=True)
    op.index("signoff_runs", "thread", "thread_id", "seq")
    op.index("signoff_runs", "input", "thread_id", "input_key", unique=True)
    op.index("signoff_runs", "status", "status", "seq")
    op.index("signoff_runs", "preset", "apid", "seq")
    op.index("signoff_runs", "nested", "thread_id", "checkpoint_ns", where="checkpoint_ns != ''")
    op.index("signoff_runs", "ready", "seq", where="ready = 1")
    op.index("signoff_runs", "queued", "thread_id", "seq", where="status = 'queued'")
    unfinished = "status IN ('running', 'awaiting_approval')"
    op.index("signoff_runs", "unfinished", "thread_id", "checkpoint_ns", where=unfinished, unique=True)

    op.create_table(
        "signoff_journal",
        *key("seq", "SERIAL"),
        *required("thread_id", "run_id", "kind"),
        *optional("key"),
        *required("at"),
        *optional("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", kind="BIGINT"),
        *optional("cost", kind="DOUBLE"),
        *optional("currency"),
        *required("data"),
    )
    op.index("signoff_journal", "run", "run_id", "key", unique=True)
    op.index("signoff_journal", "thread", "thread_id", "seq")
    op.index("signoff_journal", "spending", "at", where="kind IN ('reply', 'summary')")


def call_the_gate(op: Operations) -> None:
    _add_requesters(op)
    _store_rounds(op)
    op.create_table(
        "signoff_bills",
        *key("seq", "SERIAL"),
        *required("thread_id", "apid", "at"),
        *optional("tenant", "currency"),
        *optional("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", kind="BIGINT"),
        *optional("cost", kind="DOUBLE"),
    )
    op.index("signoff_bills", "thread", "thread_id")
    op.index("signoff_bills", "spending", "at")


def _add_requesters(op: Operations) -> None:
    op.add_columns(
        "signoff_runs", *optional("requested_by", "tenant", "parent_id"), *required("context", default="'{}'")
    )
    op.index("signoff_runs", "tenant", "tenant", "seq", where="tenant IS NOT NULL")
    op.index("signoff_runs", "user", "requested_by", "seq", where="requested_by IS NOT NULL")
    op.create_table("signoff_thread_tenants", *key("thread_id"), *required("tenant"), rowid=False)


def _store_rounds(op: Operations) -> None:
    """Copy from the journal to the gate each round that asked for approval, and the last of each unfinished run."""
    step = "rtrim(rtrim(call_key, '0123456789'), '.')"  # of a key such as 2.0
    # A gate that was in use before this part came has approvals too. They have their round already.
    op.execute(f"UPDATE signoff_approvals SET round_id = run_id || '-' || {step} WHERE round_id IS NULL")
    query = """SELECT id, status IN ('running', 'awaiting_approval') FROM signoff_runs
        WHERE status IN ('running', 'awaiting_approval') OR id IN (SELECT run_id FROM signoff_approvals)"""
    for run_id, unfinished in op.execute(query).fetchall():
        rounds = _rounds(op, run_id)
        asked = op.values("SELECT round_id FROM signoff_approvals WHERE run_id = ?", [run_id])
        for round_id in {*asked, *(list(rounds)[-1:] if unfinished else ())}:
            if calls := list(rounds.get(round_id, {}).values()):
                op.execute(_INSERT_ROUND, [round_id, run_id])
                op.insert("signoff_calls", calls)


def _rounds(op: Operations, run_id: str) -> dict[str, dict[str, dict[str, Any]]]:
    """The rows of a run's calls, by round and key."""
    rounds: dict[str, dict[str, dict[str, Any]]] = {}
    entries = "SELECT kind, data FROM signoff_journal WHERE run_id = ? ORDER BY seq"
    for kind, text in op.execute(entries, [run_id]).fetchall():
        data = loads(text)
        if kind == "reply" or (kind == "start" and "call" in data):
            step, requested = (data["step"], data["calls"]) if kind == "reply" else (0, [data["call"]])
            untried = {"round_id": f"{run_id}-{step}", "attempts": 0, "lost": 0}
            untried |= dict.fromkeys(("attempt_claim", "attempt_approval", "result", "outcome", "error", "error_type"))
            rounds[f"{run_id}-{step}"] = {
                f"{step}.{index}": {"key": f"{step}.{index}", "position": index, "call_id": call["id"]}
                | {"tool": call["name"], "arguments": call["arguments"], **untried}
                for index, call in enumerate(requested)
            }
        elif kind in ("intent", "lost", "result", "late"):
            call = rounds[f"{run_id}-{data['call'].partition('.')[0]}"][data["call"]]
            if kind == "intent":
                call.update(
                    attempts=call["attempts"] + 1, attempt_claim=data["claim"], attempt_approval=data["approval"]
                )
            elif kind == "lost":
                call["lost"] = data["attempt"]
            else:
                outcome = _OUTCOMES.get(data.get("error_type"), "failed")
                call.update(result=text, outcome=outcome, error=data.get("error"), error_type=data.get("error_type"))
    return rounds


STEPS = [create, call_the_gate]
