"""One pass through the graph: the run that it works on, its claim, and its writes and events."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Protocol

from langchain_core.runnables import RunnableConfig

from signoff import events
from signoff.approvals import ApprovalPolicy, Denial
from signoff.gate import claims, telling
from signoff.gate.config import GateConfig
from signoff.gate.planning import PlannedCall, Planner
from signoff.gate.records import LateResult, Result
from signoff.gate.requests import make_follow_ups
from signoff.gate.rounds import Call, Round, StoredApproval
from signoff.identifiers import new_id, stamp
from signoff.llm.tokens import truncate
from signoff.persistence.checkpoints import CALL_KEY
from signoff.persistence.database import Sql
from signoff.runs.journal import entries, lifecycle, runs, spending, views
from signoff.runs.journal.entries import Bill, Entry
from signoff.runs.journal.host import RunHost
from signoff.runs.journal.log import LoggedCall, RunLog
from signoff.runs.journal.records import End, Pause, Reply, Start
from signoff.runs.preset import ResolvedPreset
from signoff.runs.tool_runs import ToolRuns
from signoff.runs.window import Window, to_message
from signoff.threads import watch_task

active: dict[str, "Invocation"] = {}
"""By the id that travels in the graph's config, which servers may turn into JSON."""
Work = Callable[["Invocation", RunnableConfig], str | None]
"""A node's blocking code. It may name the next node, and otherwise the journal does."""


class Listener(Protocol):
    """The reader of a stream of events."""

    @property
    def left(self) -> bool: ...

    def put(self, event: events.Event) -> None: ...

    def wait(self) -> None:
        """Block until the reader wants another event, or has left."""


class Invocation:
    """What the nodes of one graph call share. It is the gate's `Caller` for the run's rounds."""

    log: RunLog
    preset: ResolvedPreset
    window: Window

    def __init__(self, config: GateConfig) -> None:
        self.id = new_id()
        self.config, self.database = config, config.database
        self.listener: Listener | None = None
        self.join: Callable[[Mapping[str, Any], RunnableConfig], None] | None = None
        """Finds the run, where only the first node's state can tell which it is."""
        self.claim: str | None = None
        self.outer: Invocation | None = None
        """That of the run which called this one as a tool, and whose claim this one shares."""
        self.in_tool = False
        """Whether a tool's own code called the graph, so that nothing could resume it after a pause."""
        self.pace: Callable[[Invocation], None] | None = None
        """Puts an inner run under the limit on model calls that this one is under."""
        self.loop: asyncio.AbstractEventLoop | None = None
        """An async caller's loop, which runs the async tools."""
        self.interrupted = False
        """Whether the caller wants the run left as it is, to be resumed, rather than cancelled."""
        self.next: str | None = None
        self.steps_are_seen = True
        """Whether the graph's steps may be streamed or checkpointed."""
        self.awaits_model = False
        """Whether the model is called on the caller's event loop."""
        self.settle_reply: Work | None = None
        """After such a call, the work that records its reply."""
        self.reenter = False
        """Whether the graph must be entered again from its start, since it ended while the run had work left."""
        self.shown: dict[str, str] = {}
        """The ids and digests of the approvals that the next interrupt shows."""
        self.note: str | None = None
        self.named_checkpoint = False
        self.error: Exception | None = None
        """To be raised by the next node, once the state has moved past its cause."""
        self.values: dict[str, Any] = {}
        """What tools returned in this process, by call."""
        self.forget_before: str | None = None
        self.tool_runs: ToolRuns | None = None
        """Set while the `tools` node runs, if LangChain has callbacks that listen."""
        self._rulings: dict[str, ApprovalPolicy | Denial] = {}
        self._started: set[str] = set()
        self._planner: Planner | None = None
        self._plan: list[PlannedCall] | None = None
        self._task_cancelled: Callable[[], bool] = bool

    @classmethod
    def of(cls, config: RunnableConfig) -> "Invocation":
        return active[config["configurable"][CALL_KEY]]

    @property
    def joined(self) -> bool:
        return "log" in vars(self)

    @property
    def plan(self) -> list[PlannedCall]:
        """What to do next with each call that has no result: run, ask, wait or refuse."""
        if self._plan is None:
            self._plan = self.planner.plan()
        return self._plan

    @property
    def planner(self) -> Planner:
        while self._planner is None:
            with self.database.read() as sql:
                round = runs.round_of(sql, self.log)
            if len(round.unanswered) < len(self.log.unanswered):
                self.refresh()  # a late result came after the log was read
            else:
                self._plan_for(round)
        return self._planner

    @property
    def host(self) -> RunHost:
        return self.log.run.host

    @property
    def stopping(self) -> bool:
        """Whether the caller has gone, so that nothing more should start."""
        return bool(self.listener and self.listener.left) or self._task_cancelled()

    def has_lost_claim(self) -> bool:
        with self.database.read() as sql:
            return runs.get(sql, self.host.row.id).owner != self.claim

    def note_task(self) -> None:
        """Remember the async task that is running a node, so that work off its loop can tell if it is cancelled."""
        self.loop, self._task_cancelled = watch_task()

    def _plan_for(self, round: Round) -> None:
        if not round.stored:
            round.guards = self.config.guards
        self._planner = Planner(self.config, round, self.preset.find_tool, self.preset.policies, self._rulings)

    # Writing

    @contextmanager
    def writing(self) -> Iterator[Sql]:
        """A transaction as the run's owner. It raises `StateChangedError` if the run was cancelled or taken over."""
        with self.database.write() as sql:
            claims.check_owner(sql, self.host.row, self.claim)
            yield sql

    def record(self, record: object, bill: Bill = entries.NO_BILL) -> None:
        try:
            with self.writing() as sql:
                entry = entries.append(sql, self.log.run.thread_id, self.log.run.id, record, bill)
        except claims.StateChangedError:
            if bill != entries.NO_BILL:  # the reply is dropped, but it has been paid for
                with self.database.write() as sql:
                    spending.add_bill(sql, self.log.run, bill)
            raise
        self.committed([entry])

    def end(self, ending: End) -> None:
        with self.writing() as sql:
            entry = lifecycle.end(sql, self.log, ending)
        if self.log.unanswered:
            self.refresh()  # their results were recorded too
        else:
            self.committed([entry])

    def fail(self, error: Exception) -> None:
        self.end(End("failed", str(error), type(error).__name__))
        self.error = error

    def committed(self, notes: Sequence[Entry[object]]) -> None:
        """Take entries into the log, and send their events."""
        self._plan = None
        if self._planner:
            self.log.approvals.update((each.approval.id, each) for each in self._planner.round.approvals.values())
        for entry in notes:
            self.log.apply(entry)
            if isinstance(entry.record, Reply | Start) and self.log.round:
                if self.preset.lacking:  # the model was not offered those, so its new calls of them simply fail
                    self.preset = replace(self.preset, lacking={})
                self._plan_for(self.log.new_round())
            self.announce(entry)

    def refresh(self, *, whole: bool = False) -> None:
        """Take in what others wrote: decisions, late results, a cancellation.

        `whole` reads the approvals even if the journal has nothing new, as after someone has edited their table.
        """
        with self.database.read() as sql:
            fresh = runs.load(sql, self.log.run.id) if whole else runs.reload(sql, self.log)
        known = {entry.seq for entry in self.log.entries}
        self.log.run, self.log.approvals, self._planner, self._plan = fresh.run, fresh.approvals, None, None
        for entry in fresh.entries:
            if entry.seq not in known:
                self.log.apply(entry)
                self.announce(entry)

    def end_if_deleted(self) -> bool:
        """If the run's thread has been deleted, end the run as cancelled, in memory only. Returns whether it was."""
        with self.database.read() as sql:
            if runs.exists(sql, self.log.run.id):
                return False
        if not self.log.end:
            self.log.apply(Entry(self.log.entries[-1].seq + 1, self.log.run.id, stamp(), End("cancelled"), Bill()))
        return True

    def for_model(self, result: Result, call: Call, approved: StoredApproval | None) -> Result:
        """The result, cut to the preset's limit, and with a note if the approver edited the arguments."""
        limit = self.preset.preset.max_result_tokens
        shown = truncate(result.told, limit) if limit and result.error is None else result.told
        return telling.for_model(result, shown, call, approved)

    def follow_up(self, results: Iterable[Result | None]) -> None:
        """Make the calls that these results' writes have queued."""
        make_follow_ups(self.config, results, self.log.run.tenant, self.loop, self._task_cancelled)

    # Events

    @property
    def watched(self) -> bool:
        return bool(self.listener or events.observers)

    def stamp(self) -> dict[str, Any]:
        return {"thread_id": self.log.run.thread_id, "run_id": self.log.run.id, "at": datetime.now(UTC)}

    def emit(self, event: events.Event) -> None:
        if self.listener:
            self.listener.put(event)
        for observer in events.observers:
            observer(event)

    def between_calls(self) -> None:
        if self.listener:
            self.listener.wait()

    def call_started(self, call: Call) -> None:
        if self.tool_runs:
            self.tool_runs.start(call.key, views.tool_start(self.log, self.log.calls[call.key], datetime.now(UTC)))
        self._announce_start(call)

    def _announce_start(self, call: Call | LoggedCall) -> None:
        if self.watched and call.key not in self._started:
            self._started.add(call.key)
            self.emit(views.tool_start(self.log, self.log.calls[call.key], datetime.now(UTC)))

    def announce(self, entry: Entry[object]) -> None:
        record = entry.record
        if self.tool_runs and isinstance(record, Result):
            self.tool_runs.end(record.call, to_message(self.log.result_message(self.log.calls[record.call])))
        # The closing event waits until the thread is free.
        if self.watched and not isinstance(record, End | Pause | LateResult):
            if isinstance(record, Result):
                self._announce_start(self.log.calls[record.call])
            if event := views.event_of(self.log, entry):
                self.emit(event)
