"""The way into a run and out of it: begin or claim it before the graph starts, and let go of it afterwards."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from langgraph.checkpoint.base.id import uuid6
from langgraph.errors import GraphBubbleUp

from signoff import events
from signoff.errors import AgentPipelineError, AgentPresetResolutionError, NotAllowedError, ThreadBusyError
from signoff.gate import claims, store as rounds
from signoff.gate.claims import StateChangedError
from signoff.runs.invocation import Invocation
from signoff.runs.journal import lifecycle, queued, runs, tenants, views
from signoff.runs.journal.entries import Entry
from signoff.runs.journal.log import Run, RunLog
from signoff.runs.journal.records import End, Pause, Resume, Start
from signoff.runs.preset import ResolvedPreset
from signoff.runs.requester import Requester
from signoff.runs.resolution import Resolver


def new_run(
    resolved: ResolvedPreset, thread_id: str, text: str, requester: Requester, input_key: str | None = None
) -> Run:
    return Run.new(resolved.preset.apid, resolved.digest, thread_id, text, requester, input_key)


def begin(
    invocation: Invocation,
    resolved: ResolvedPreset,
    run: Run,
    start: Start,
    *,
    replace: bool = False,
) -> None:
    """Begin a run. An unfinished one in its way raises `ThreadBusyError`, unless it is idle and may be replaced."""
    for message in start.messages or ():
        if message["type"] == "human" and isinstance(message["content"], list):
            resolved.model.check_content(message["content"])  # once stored, it would fail every later turn
    database = invocation.database
    run.owner = invocation.claim = claims.new_claim(database)
    with database.write() as sql:
        for other in reversed(runs.under_way(sql, run.thread_id)):
            if other.status == "queued":
                raise _in_the_way(run, other)
            if run.checkpoint_ns not in ("", other.checkpoint_ns) and _side_by_side(run, other):
                continue
            if not replace or other.tenant != run.tenant or claims.is_live(database, other.owner):
                raise _in_the_way(run, other)
            lifecycle.cancel(sql, other.id)
        entry = lifecycle.begin(sql, run, resolved.snapshot, start)
    begun(invocation, resolved, run, entry)


def _in_the_way(run: Run, other: Run) -> AgentPipelineError:
    return other.busy() if other.tenant == run.tenant else tenants.wrong_tenant(run.thread_id, run.tenant)


def start(invocation: Invocation, resolver: Resolver, run: Run) -> None:
    """Begin a queued run, or raise `ThreadBusyError` if its turn has not come or has passed."""
    resolved = resolver.restore(RunLog(run))
    run.owner = invocation.claim = claims.new_claim(invocation.database)
    run.preset_digest = resolved.digest  # the level's limit on rounds was unknown when it was submitted
    with invocation.database.write() as sql:
        entry = queued.start(sql, run, resolved.snapshot)
    begun(invocation, resolved, run, entry)


def begun(invocation: Invocation, resolved: ResolvedPreset, run: Run, entry: Entry[Start]) -> None:
    invocation.log, invocation.preset = RunLog(run), resolved
    if not run.checkpoint_ns:
        invocation.forget_before = str(uuid6(clock_seq=0))
    invocation.committed([entry])


def _side_by_side(run: Run, other: Run) -> bool:
    """Whether `other` may go on beside a subgraph's run. One from an earlier step of the parent was abandoned."""
    return not other.checkpoint_ns or other.parent_checkpoint == run.parent_checkpoint


def resume(
    invocation: Invocation,
    resolver: Resolver,
    run: Run,
    resolved: ResolvedPreset | None = None,
    log: RunLog | None = None,
) -> None:
    """Claim an unfinished or failed run. Any other is only joined, so that the graph reports it and does nothing.

    `log` is its `current_log`, if the caller has just read that.
    """
    database = invocation.database
    if claims.is_live(database, run.owner):
        raise run.busy()
    log = log or runs.current_log(database, run.id)
    if log.run.status not in (*runs.UNFINISHED, "failed") or log.start.pruned:
        return watch(invocation, log)
    try:
        invocation.preset = resolver.restore(log, resolved)
    except AgentPresetResolutionError as error:
        if log.approvals:
            with database.write() as sql:
                rounds.note_delay(sql, log.new_round().id, error)
        raise
    claim = invocation.claim = claims.new_claim(database)
    with database.write() as sql:
        log.apply(lifecycle.take(sql, run, claim))
        log = runs.reload(sql, log)
    watch(invocation, log)
    invocation.follow_up(call.result for call in log.round)  # those that a crash has left


def watch(invocation: Invocation, log: RunLog) -> None:
    """Join a run, and tell the listener what was decided while it was paused."""
    invocation.log = log
    if invocation.watched:
        start = events.RunStart(**invocation.stamp(), apid=log.run.apid, user_input=log.run.input, resumed=True)
        if invocation.claim:
            invocation.emit(start)
            for entry in _while_paused(log):
                invocation.announce(entry)
        elif invocation.listener:
            invocation.listener.put(start)


def _while_paused(log: RunLog) -> Sequence[Any]:
    pauses = [index for index, entry in enumerate(log.entries) if isinstance(entry.record, Pause)]
    resumes = [index for index, entry in enumerate(log.entries) if isinstance(entry.record, Resume)]
    return log.entries[pauses[-1] + 1 : -1] if pauses and resumes[-2:-1] < pauses[-1:] else []


def leave(invocation: Invocation, error: BaseException | None) -> None:
    """Give up the claim. The run is then paused, ended, or ready for whoever resumes it."""
    if invocation.claim is None:
        return
    if invocation.outer is None:
        _give_up_claim(invocation, invocation.claim, error)
    elif invocation.joined and not invocation.log.end:
        _release(invocation, error)  # the claim is the outer run's to give up
    if invocation.joined:
        closing = closing_event(invocation, error) if events.observers else None
        for observer in events.observers:
            observer(closing)  # type: ignore[arg-type]


def _give_up_claim(invocation: Invocation, claim: str, error: BaseException | None) -> None:
    try:
        if invocation.joined and not invocation.log.end:
            _release(invocation, error)
        elif not invocation.joined and not isinstance(error, ThreadBusyError | NotAllowedError):
            claims.abandon_claim(invocation.database, claim)  # its commit may have gone through
    except BaseException as failure:
        claims.abandon_claim(invocation.database, claim)
        if error is None or not isinstance(failure, Exception):  # otherwise the first error is the one to report
            raise
    finally:
        claims.drop_claim(claim)


def _release(invocation: Invocation, error: BaseException | None) -> None:
    # After a fault the checkpoint may lack the pause, so the run is left for recovery to pause it properly.
    fault = isinstance(error, Exception) and not isinstance(error, AgentPipelineError | GraphBubbleUp)
    with suppress(StateChangedError):
        with invocation.writing() as sql:
            pause = lifecycle.release(sql, invocation.log, may_pause=not fault)
        invocation.committed([pause] if pause else [])
    invocation.refresh()


def closing_event(invocation: Invocation, error: BaseException | None) -> events.RunEnd | events.RunError:
    """The last event of an invocation."""
    ids: dict[str, Any]
    if invocation.joined:
        marks = [entry for entry in invocation.log.entries if isinstance(entry.record, End | Pause | Resume)]
        last = max(marks, key=lambda entry: entry.seq, default=None)
        ids = invocation.stamp() | {"seq": last.seq if last and not isinstance(last.record, Resume) else None}
    else:
        ids = {name: getattr(error, name, None) or "" for name in ("thread_id", "run_id")} | {"at": datetime.now(UTC)}
    if error is None:
        return events.RunEnd(**ids, result=views.result_of(invocation.log))
    return events.RunError(**ids, error=str(error) or "The run was interrupted.", error_type=type(error).__name__)
