"""Erasing the rows, arguments and results of what has ended, while the record of it stays.

A call keeps its key, its status and the digest of its first arguments, so a late repeat gets that status and never
runs. Work is done in short transactions, so that other writers go on, and a prune that is cut short can be run again.
"""

from importlib import import_module

from signoff.errors import DatabaseBusyError
from signoff.gate import store
from signoff.gate.approvals.expiry import expire
from signoff.gate.changes import Preview
from signoff.persistence.database import Database
from signoff.persistence.erasing import CONVERSATION_TABLES, overwrite_erased, pages_of
from signoff.receipts import Pruned

_RECORD_TABLES = ("signoff_approvals", "signoff_decisions", "signoff_receipts", "signoff_receipt_rows")
_OF_ROUND = "FROM signoff_approvals a WHERE a.round_id = r.id"
# A rejected call has ended, even if nobody has come back for its result.
_ENDED_ROUNDS = f"""SELECT r.id FROM signoff_rounds r WHERE r.pruned = 0 AND r.requested_at < ?
    AND NOT EXISTS (SELECT 1 {_OF_ROUND} AND (a.state = 'open' OR a.closed_at >= ?))
    AND NOT EXISTS (SELECT 1 FROM signoff_calls c WHERE c.round_id = r.id AND (c.ended_at >= ? OR c.result IS NULL
        AND NOT EXISTS (SELECT 1 {_OF_ROUND} AND a.call_key = c.key AND a.state IN ('rejected', 'expired'))))"""
_RUN_HAS_ENDED = """ AND NOT EXISTS (SELECT 1 FROM signoff_runs WHERE id = r.run_id AND ended_at IS NULL)"""
_ENDED_APPROVALS = """SELECT a.id FROM signoff_approvals a WHERE a.given_args != '' AND a.closed_at < ?
    AND NOT EXISTS (SELECT 1 FROM signoff_rounds r WHERE r.id = a.round_id AND r.pruned = 0)"""
_APPROVAL = """UPDATE signoff_approvals
    SET args = '{}', given_args = '', note = NULL, summary = NULL, follow_ups = NULL, preview = ? WHERE id = ?"""


def prune(database: Database, before: str) -> Pruned:
    """`before` is a stored time."""
    expire(database)
    has_runs = "runs" in database.installed()
    # By name, since the journal is a layer above.
    threads = import_module("signoff.runs.journal.pruning").prune_threads(database, before) if has_runs else 0
    calls = _prune_rounds(database, before, has_runs)
    _prune_approvals(database, before)
    pruned = Pruned(receipts=_prune_receipts(database, before), calls=calls, threads=threads)
    if not overwrite_erased(database, (*CONVERSATION_TABLES, *_RECORD_TABLES)):
        raise DatabaseBusyError(
            "Everything was pruned, but another connection is still reading, so the old text is still on disk.",
            hint="Prune again when its transaction has ended.",
        )
    return pruned


def _prune_rounds(database: Database, before: str, has_runs: bool) -> int:
    calls = 0
    for ids, marks in pages_of(database, _ENDED_ROUNDS + _RUN_HAS_ENDED * has_runs, [before] * 3, "r.id"):
        with database.write() as sql:
            calls += store.erase(sql, f"id IN ({marks})", ids)
            sql.execute(f"UPDATE signoff_rounds SET pruned = 1 WHERE id IN ({marks})", ids)
    return calls


def _prune_approvals(database: Database, before: str) -> None:
    for ids, marks in pages_of(database, _ENDED_APPROVALS, [before], "a.id"):
        with database.write() as sql:
            for approval_id in ids:
                [(stored,)] = sql.execute("SELECT preview FROM signoff_approvals WHERE id = ?", (approval_id,))
                preview = stored and Preview.from_json(stored)
                without_rows = preview and Preview([], preview.counts, preview.digest, {}).to_json()
                sql.execute(_APPROVAL, (without_rows, approval_id))
            sql.execute(f"UPDATE signoff_decisions SET args = NULL WHERE approval_id IN ({marks})", ids)


def _prune_receipts(database: Database, before: str) -> int:
    count = 0
    for ids, marks in pages_of(
        database, "SELECT seq FROM signoff_receipts WHERE pruned = 0 AND at < ?", [before], "seq"
    ):
        with database.write() as sql:
            sql.execute(f"DELETE FROM signoff_receipt_rows WHERE receipt IN ({marks})", ids)
            sql.execute(
                f"UPDATE signoff_receipts SET pruned = 1, args = '{{}}', follow_ups = '[]' WHERE seq IN ({marks})", ids
            )
        count += len(ids)
    with database.write(durable=True) as sql:  # once, since this reads the whole index
        sql.execute(
            """DELETE FROM signoff_receipt_index WHERE number >= 0
            AND EXISTS (SELECT 1 FROM signoff_receipts WHERE seq = receipt AND pruned = 1)"""
        )
    return count
