"""Runs and their journal. docs/reference/tables.md describes each column."""

from typing import Any

import sqlalchemy as sa
from alembic.operations import Operations

from signoff.encoding import loads
from signoff.persistence.migrations.columns import index, optional, required, seq

_INSERT_ROUND = """INSERT INTO signoff_rounds (id, tenant, thread_id, run_id, apid, requested_at, context, request)
    SELECT :round_id, '', thread_id, id, apid, started_at, '{}', input FROM signoff_runs WHERE id = :run_id"""
_INSERT_CALL = """INSERT INTO signoff_calls (
        round_id, key, position, call_id, tool, arguments, attempts, attempt_claim, attempt_approval, lost,
        result, outcome, error, error_type
    ) VALUES (
        :round_id, :key, :position, :id, :name, :arguments, :attempts, :claim, :approval, :lost,
        :result, :outcome, :error, :error_type
    )"""
_OUTCOMES = {None: "done", "rejected": "not_run", "not_run": "not_run"}


def create(op: Operations) -> None:
    op.create_table("signoff_presets", sa.Column("digest", sa.Text(), primary_key=True), *required("preset"))

    op.create_table(
        "signoff_runs",
        seq(),
        *required("id", "thread_id", "checkpoint_ns", "input_key", "apid", "preset_digest", "input", "status"),
        sa.Column("ready", sa.Integer(), nullable=False, server_default="0"),
        *optional("owner", "parent_checkpoint"),
        *required("started_at"),
        *optional("ended_at"),
        *(sa.Column(flag, sa.Integer(), nullable=False, server_default="0") for flag in ("submitted", "streamed")),
    )
    index(op, "signoff_runs", "id", "id", unique=True)
    index(op, "signoff_runs", "thread", "thread_id", "seq")
    index(op, "signoff_runs", "input", "thread_id", "input_key", unique=True)
    index(op, "signoff_runs", "status", "status", "seq")
    index(op, "signoff_runs", "preset", "apid", "seq")
    index(op, "signoff_runs", "nested", "thread_id", "checkpoint_ns", where="checkpoint_ns != ''")
    index(op, "signoff_runs", "ready", "seq", where="ready = 1")
    index(op, "signoff_runs", "queued", "thread_id", "seq", where="status = 'queued'")
    unfinished = "status IN ('running', 'awaiting_approval')"
    index(op, "signoff_runs", "unfinished", "thread_id", "checkpoint_ns", where=unfinished, unique=True)

    op.create_table(
        "signoff_journal",
        seq(),
        *required("thread_id", "run_id", "kind"),
        *optional("key"),
        *required("at"),
        *(sa.Column(f"{kind}_tokens", sa.BigInteger()) for kind in ("input", "output", "cached", "reasoning")),
        sa.Column("cost", sa.Double()),
        *optional("currency"),
        *required("data"),
    )
    index(op, "signoff_journal", "run", "run_id", "key", unique=True)
    index(op, "signoff_journal", "thread", "thread_id", "seq")
    index(op, "signoff_journal", "spending", "at", where="kind IN ('reply', 'summary')")


def call_the_gate(op: Operations) -> None:
    _add_requesters(op)
    _store_rounds(op)
    op.create_table(
        "signoff_bills",
        seq(),
        *required("thread_id", "apid", "at"),
        *optional("tenant", "currency"),
        *(sa.Column(f"{kind}_tokens", sa.BigInteger()) for kind in ("input", "output", "cached", "reasoning")),
        sa.Column("cost", sa.Double()),
    )
    index(op, "signoff_bills", "thread", "thread_id")
    index(op, "signoff_bills", "spending", "at")


def _add_requesters(op: Operations) -> None:
    context = sa.Column("context", sa.Text(), nullable=False, server_default="{}")
    for column in (*optional("requested_by", "tenant", "parent_id"), context):
        op.add_column("signoff_runs", column)
    index(op, "signoff_runs", "tenant", "tenant", "seq", where="tenant IS NOT NULL")
    index(op, "signoff_runs", "user", "requested_by", "seq", where="requested_by IS NOT NULL")
    op.create_table("signoff_thread_tenants", sa.Column("thread_id", sa.Text(), primary_key=True), *required("tenant"))


def _store_rounds(op: Operations) -> None:
    """Copy from the journal to the gate each round that asked for approval, and the last of each unfinished run."""
    connection = op.get_bind()
    step = "rtrim(rtrim(call_key, '0123456789'), '.')"  # of a key such as 2.0
    connection.execute(sa.text(f"UPDATE signoff_approvals SET round_id = run_id || '-' || {step}"))
    query = """SELECT id, status IN ('running', 'awaiting_approval') FROM signoff_runs
        WHERE status IN ('running', 'awaiting_approval') OR id IN (SELECT run_id FROM signoff_approvals)"""
    for run_id, unfinished in connection.execute(sa.text(query)).all():
        rounds = _rounds(connection, run_id)
        asked = sa.text("SELECT round_id FROM signoff_approvals WHERE run_id = :id")
        for round_id in {*connection.scalars(asked, {"id": run_id}), *(list(rounds)[-1:] if unfinished else ())}:
            if calls := list(rounds.get(round_id, {}).values()):
                connection.execute(sa.text(_INSERT_ROUND), {"round_id": round_id, "run_id": run_id})
                connection.execute(sa.text(_INSERT_CALL), calls)


def _rounds(connection: sa.Connection, run_id: str) -> dict[str, dict[str, dict[str, Any]]]:
    """The rows of a run's calls, by round and key."""
    rounds: dict[str, dict[str, dict[str, Any]]] = {}
    entries = sa.text("SELECT kind, data FROM signoff_journal WHERE run_id = :id ORDER BY seq")
    for kind, text in connection.execute(entries, {"id": run_id}).all():
        data = loads(text)
        if kind == "reply" or (kind == "start" and "call" in data):
            step, requested = (data["step"], data["calls"]) if kind == "reply" else (0, [data["call"]])
            untried = {"round_id": f"{run_id}-{step}", "attempts": 0, "lost": 0}
            untried |= dict.fromkeys(("claim", "approval", "result", "outcome", "error", "error_type"))
            rounds[f"{run_id}-{step}"] = {
                f"{step}.{index}": {**call, **untried, "key": f"{step}.{index}", "position": index}
                for index, call in enumerate(requested)
            }
        elif kind in ("intent", "lost", "result", "late"):
            call = rounds[f"{run_id}-{data['call'].partition('.')[0]}"][data["call"]]
            if kind == "intent":
                call.update(attempts=call["attempts"] + 1, claim=data["claim"], approval=data["approval"])
            elif kind == "lost":
                call["lost"] = data["attempt"]
            else:
                outcome = _OUTCOMES.get(data.get("error_type"), "failed")
                call.update(result=text, outcome=outcome, error=data.get("error"), error_type=data.get("error_type"))
    return rounds


STEPS = [create, call_the_gate]
