"""The promises, checked against the bank's own tables and the outside world's record."""

import json
from collections import defaultdict
from itertools import pairwise

from langchain_core.messages import convert_to_messages

from signoff import ToolCall, ToolResult
from signoff.gate import store
from signoff.runs.journal.history import conversation
from signoff.testing import check_transcript
from tests.guarantee.bank import LETTERS, UNASKED, WRITES

DUPLICATE, LOSS, FORBIDDEN, NOT_AS_SHOWN = "duplicates", "losses", "rejected calls that ran", "writes not as shown"
REPAID, DECISION, HISTORY, STUCK = "replies paid twice", "overturned decisions", "invalid histories", "stuck runs"
KINDS = (DUPLICATE, LOSS, FORBIDDEN, NOT_AS_SHOWN, REPAID, DECISION, HISTORY, STUCK)

_PAYOUT = ("wallet", "n", "ref", "amount", "balance_before")
_UNFINISHED = ("running", "awaiting_approval")


def check(client, thread, *, finished=True):
    """Assert that nothing is wrong with a thread. One that is not `finished` may be at any point of a run."""
    found = [*faults(client.bank, thread, finished=finished), *unbalanced(client.bank)]
    assert not found, found
    if finished:
        check_state(client, thread)


def check_state(client, thread):
    """LangGraph's view of an idle thread is the journal's."""
    state, result = client.state(thread), client.pipeline.status(thread)
    shown = [request["id"] for pause in state.interrupts for request in pause.value["action_requests"]]
    assert shown == [approval.id for approval in result.approvals]
    assert bool(state.next) == bool(shown)
    assert state.values.get("status", result.status) == result.status
    if not shown:
        told = conversation(client.bank.database, thread)
        assert [message.content for message in state.values["messages"]] == [message["content"] for message in told]


def unbalanced(bank):
    """Half of a tool's writes would show as a wallet that does not add up."""
    query = """SELECT id FROM wallets w WHERE (deposits - balance, payouts) != (
        SELECT coalesce(sum(amount), 0), count(*) FROM payouts WHERE wallet = w.id)"""
    return [(LOSS, f"wallet {wallet} does not add up") for (wallet,) in bank.read(query)]


def check_gate(bank, thread, *, finished=True):
    """`check` for the calls that were requested directly under the tenant `thread`."""
    approvals = bank.approvals.history(tenant=thread, limit=None)[::-1]
    asked, payouts, letters = _facts(bank, thread, approvals)
    found = [*unbalanced(bank), *_decision_faults(approvals, bank.witnessed(thread, "decision"))]
    for (round_id,) in bank.read("SELECT id FROM signoff_rounds WHERE tenant = ?", thread):
        with bank.database.read() as sql:
            calls = store.load(sql, round_id).calls.values()
        for stored in calls:
            call = ToolCall(name=stored.tool, tool_input=json.loads(stored.arguments), call_id=stored.id)
            ended, ref = stored.result, call.tool_input["ref"]
            result = ended and ToolResult(name=call.name, ok=ended.error is None, error_type=ended.error_type)
            status = "running" if result is None else "cancelled" if result.error_type == "not_run" else "completed"
            if finished and result is None:
                found.append((STUCK, f"{ref} has no result"))
            if call.name in WRITES:
                found += _write_faults(call, asked[ref], payouts.pop(ref, []), result, status)
            elif call.name in LETTERS:
                found += _letter_faults(call, asked[ref], letters.pop(ref, []), result)
    found += [(FORBIDDEN, f"{ref} ran, and the gate has no such call") for ref in (*payouts, *letters)]
    assert not found, found


def _facts(bank, thread, approvals):
    """What was asked, paid and sent, each by `ref`."""
    asked, payouts = defaultdict(list), defaultdict(list)
    for approval in approvals:
        asked[approval.args["ref"]].append(approval)
    for row in bank.read("SELECT * FROM payouts WHERE ref LIKE ?", f"{thread}.%"):
        payouts[row[2]].append(dict(zip(_PAYOUT, row, strict=True)))
    return asked, payouts, bank.witnessed(thread, "letter")


def faults(bank, thread, *, finished=True):
    """Each broken promise of one thread, as its kind and a description."""
    approvals = bank.approvals.history(thread, limit=None)[::-1]
    asked, payouts, letters = _facts(bank, thread, approvals)
    runs = bank.pipeline.runs(thread_id=thread, limit=1000)
    for run in runs:
        if finished and run.status in _UNFINISHED:
            yield STUCK, f"{thread} is {run.status}"
        events = bank.pipeline.run_events(run.run_id)
        if sum(event.type == "run_end" and event.result.status not in _UNFINISHED for event in events) > 1:
            yield HISTORY, f"a run of {thread} ended twice"
        results = {event.call_id: event.result for event in events if event.type == "tool_end"}
        for call in (call for event in events if event.type == "step_end" for call in event.tool_calls):
            ref, result = call.tool_input["ref"], results.get(call.call_id)
            if call.name in WRITES:
                yield from _write_faults(call, asked[ref], payouts.pop(ref, []), result, run.status)
            elif call.name in LETTERS:
                yield from _letter_faults(call, asked[ref], letters.pop(ref, []), result)
    for ref in (*payouts, *letters):
        yield FORBIDDEN, f"{ref} ran, and the journal has no such call"
    yield from _decision_faults(approvals, bank.witnessed(thread, "decision"))
    yield from _reply_faults(runs, bank.witnessed(thread, "reply"))
    if not any(run.status in _UNFINISHED for run in runs):
        try:
            check_transcript(convert_to_messages(conversation(bank.database, thread)))
        except AssertionError as error:
            yield HISTORY, f"{thread}: {error}"


def _write_faults(call, asked, rows, result, status):
    ref = call.tool_input["ref"]
    allowed = asked[-1].state == "approved" if asked else call.name in UNASKED
    if len(rows) > 1:
        yield DUPLICATE, f"{ref} was paid {len(rows)} times"
    if rows and not allowed:
        yield FORBIDDEN, f"{ref} was paid, and its approvals are {[approval.state for approval in asked]}"
    if bool(rows) != bool(result and result.ok):
        yield LOSS, f"{ref} has {len(rows)} payouts, and its result is {result!r}"
    not_run = status == "cancelled" and result and result.error_type == "not_run"
    if allowed and not rows and status not in _UNFINISHED and not not_run:
        yield LOSS, f"{ref} was allowed and never paid: {result!r}"
    if rows and asked and allowed:
        shown = {change.table: change for change in asked[-1].changes}
        balances = shown["wallets"].before["balance"], shown["wallets"].after["balance"]
        row = rows[-1]
        if row != shown["payouts"].after or balances != (row["balance_before"], row["balance_before"] - row["amount"]):
            yield NOT_AS_SHOWN, f"{ref} wrote {row}, and showed {asked[-1].changes}"


def _letter_faults(call, asked, keys, result):
    ref = call.tool_input["ref"]
    allowed = sum(approval.state == "approved" for approval in asked)
    if len(set(keys)) > 1:
        yield DUPLICATE, f"{ref} was sent under different idempotency keys"
    if call.name not in UNASKED and len(keys) > allowed:
        yield DUPLICATE if allowed else FORBIDDEN, f"{ref} was sent {len(keys)} times and approved {allowed} times"
    if result and result.error_type != "outcome_unknown" and result.ok != bool(keys):
        yield LOSS, f"{ref} was sent {len(keys)} times, and its result is {result!r}"


def _decision_faults(approvals, acknowledged):
    for approval in approvals:
        told = acknowledged[approval.id]
        if told not in ([], [approval.state]) or len(approval.decisions) > 1:
            yield DECISION, f"{approval.args['ref']} is {approval.state}, and its deciders were told {told}"
    for earlier, later in pairwise(sorted(approvals, key=lambda approval: approval.args["ref"])):
        if earlier.args["ref"] == later.args["ref"] and earlier.state not in ("approved", "edited"):
            yield DECISION, f"{later.args['ref']} was asked about again after it was {earlier.state}"


def _reply_faults(runs, bought):
    """A reply that was lost before it was recorded is bought again, but none after the recorded one."""
    for run in runs:
        for reply in run.raw_responses:
            where, receipt = reply["text"].split()
            if bought[where][-1] != receipt:
                yield REPAID, f"{where} was bought again after it was recorded"
