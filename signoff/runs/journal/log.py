"""A run's entries, folded into where the run stands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from signoff.approvals import Approval
from signoff.encoding import loads_unrounded, portable
from signoff.errors import ThreadBusyError
from signoff.gate.records import LateResult, Result
from signoff.gate.rounds import Call, Round, StoredApproval
from signoff.gate.telling import tool_message
from signoff.identifiers import new_id, stamp
from signoff.runs.journal.entries import Entry
from signoff.runs.journal.host import RunHost, inner_id, lineage
from signoff.runs.journal.records import Delegated, End, Message, Repair, Reply, RequestedCall, Resume, Start
from signoff.runs.requester import Requester


@dataclass
class Run:
    """A row of `signoff_runs`."""

    id: str
    thread_id: str
    checkpoint_ns: str
    input_key: str
    apid: str
    preset_digest: str
    input: str
    status: str
    owner: str | None
    parent_checkpoint: str | None
    started_at: str
    submitted: int = 0
    streamed: int = 0
    requested_by: str | None = None
    tenant: str | None = None
    context: str = "{}"
    parent_id: str | None = None
    """The run that called this one as a tool."""

    @classmethod
    def new(
        cls,
        apid: str,
        preset_digest: str,
        thread_id: str,
        text: str,
        requester: Requester,
        input_key: str | None = None,
    ) -> "Run":
        identity = new_id()
        return cls(
            id=identity,
            thread_id=thread_id,
            checkpoint_ns="",
            input_key=input_key or identity,
            apid=apid,
            preset_digest=preset_digest,
            input=text,
            status="running",
            owner=None,
            parent_checkpoint=None,
            started_at=stamp(),
            requested_by=requester.user,
            tenant=requester.tenant,
            context=requester.context,
        )

    @property
    def requester(self) -> Requester:
        return Requester(self.requested_by, self.tenant, self.context)

    @property
    def host(self) -> RunHost:
        return RunHost(self.thread_id, self.id)

    def busy(self) -> ThreadBusyError:
        """The error for whoever finds this run in their way."""
        if self.status == "awaiting_approval":
            state, hint = "is waiting for approval", "Decide its approvals and resume it, or cancel it."
        elif self.status == "queued":
            state, hint = "has a turn that waits for a worker", "Submit this one too, wait for it, or cancel it."
        else:
            state, hint = "has an unfinished run", "Wait for it, resume it if its process stopped, or cancel it."
        message = f"Thread {self.thread_id!r} {state}."
        return ThreadBusyError(message, hint=hint, thread_id=self.thread_id, run_id=self.id)


@dataclass
class LoggedCall:
    """One tool call of the conversation."""

    key: str
    """The reply's number and the call's index. Providers' ids repeat, so they identify nothing."""
    id: str
    name: str
    arguments: str
    result: Result | None = None
    """The latest that is known: a late result takes the place of the one that said "unknown"."""

    @property
    def args(self) -> dict[str, Any]:
        """The arguments for display and for the transcript, where they must be a JSON object."""
        try:
            args = portable(loads_unrounded(self.arguments))
        except (ValueError, RecursionError):
            return {}
        return args if isinstance(args, dict) else {}


class RunLog:
    """Everything recorded about one run."""

    def __init__(
        self, run: Run, entries: Iterable[Entry[object]] = (), approvals: Iterable[StoredApproval] = ()
    ) -> None:
        self.run = run
        self.approvals = {stored.approval.id: stored for stored in approvals}
        """Its own, and those of its inner runs."""
        self.delegated: list[str] = []
        """The keys of the calls that have begun an inner run."""
        self.entries: list[Entry[object]] = []
        self.start = Start()
        self.replies: list[Reply] = []
        self.calls: dict[str, LoggedCall] = {}
        self.round: list[LoggedCall] = []
        """The calls of the latest reply."""
        self.rounds = 0
        self.repairs = 0
        self.answer: Reply | None = None
        """The latest reply, if it has no calls and no repair was asked for."""
        self.end: Entry[End] | None = None
        self._rounds: dict[int, list[LoggedCall]] = {}
        self._missing = 0
        self._completed: dict[int, list[LoggedCall]] = {}
        """Each finished round, by the entry of its last result."""
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: Entry[Any]) -> None:
        self.entries.append(entry)
        match entry.record:
            case Reply() as reply:
                self.replies.append(reply)
                self._open_round(reply.step, reply.calls)
                self.rounds += bool(self.round)
                self.answer = None if self.round else reply
            case Result() as result:
                self.calls[result.call].result = result
                if not isinstance(result, LateResult):
                    self._missing -= 1
                    if not self._missing:
                        self._completed[entry.seq] = self.round
            case Start() as start:
                self.start = start
                if start.call:
                    self._open_round(0, [start.call, *(start.other_calls or ())])
            case Delegated(key):
                self.delegated.append(key)
            case End():
                self.end = entry
            case Repair():
                self.repairs += 1
                self.answer = None
            case Resume() if self.end:
                self.end, self.repairs = None, 0

    def _open_round(self, step: int, calls: list[RequestedCall]) -> None:
        self.round = [LoggedCall(f"{step}.{index}", **call) for index, call in enumerate(calls)]
        self._rounds[step], self._missing = self.round, len(calls)
        self.calls.update((call.key, call) for call in self.round)

    @property
    def direct(self) -> bool:
        """Whether its calls were made without a model."""
        return self.start.call is not None

    @property
    def tool_answer(self) -> str | None:
        """The latest round's results, if every one is from a tool with `return_direct`."""
        results = [call.result for call in self.round if call.result and call.result.direct]
        if not results or len(results) < len(self.round):
            return None
        return "\n".join(result.shown or result.text if result.images else result.text for result in results)

    @property
    def ending(self) -> str | None:
        return self.end.record.status if self.end else None

    @property
    def unanswered(self) -> list[LoggedCall]:
        return [call for call in self.round if call.result is None]

    @property
    def open_approvals(self) -> list[Approval]:
        """In call order."""
        asked = (approval for call in self.round for approval in self.asked_for(call)) if self.approvals else ()
        return [approval for approval in asked if approval.state == "open"]

    def approval_of(self, call: LoggedCall) -> Approval | None:
        """The call's latest approval."""
        asked = (each.approval for each in reversed(self.approvals.values()) if each.call_key == call.key)
        return next((approval for approval in asked if approval.run_id == self.run.id), None)

    def asked_for(self, call: LoggedCall) -> list[Approval]:
        """The call's latest approval, and if it is a call of another agent, every approval of that agent's run."""
        own = [approval] if (approval := self.approval_of(call)) else []
        if call.key not in self.delegated:
            return own
        inner = inner_id(self.run.id, call.key)
        return own + [each.approval for each in self.approvals.values() if inner in lineage(each.approval.run_id or "")]

    @property
    def request(self) -> str:
        """The user's message, which approvers are shown."""
        return self.run.input if self.start.request is None else self.start.request

    def why_stopped(self) -> str:
        """What the caller of an inner run is told if that run did not complete, so that it repeats nothing blindly."""
        assert self.end is not None
        said = [f"The agent's run ended as {self.ending}.", self.end.record.error]
        results = [(call.name, call.result) for call in self.calls.values() if call.result]
        done = [name for name, result in results if result.error is None]
        unsure = [name for name, result in results if result.error_type in ("outcome_unknown", "agent_stopped")]
        said.append(f"These calls of its own were done, and stay done: {', '.join(done)}." if done else None)
        said.append(f"These may have taken effect: {', '.join(unsure)}." if unsure else None)
        return " ".join(filter(None, said))

    def new_round(self) -> Round:
        """The latest reply's calls as a round of the gate, as far as the journal knows them."""
        run = self.run
        calls = {
            call.key: Call(call.key, call.id, call.name, call.arguments, result=call.result) for call in self.round
        }
        own = (stored for stored in self.approvals.values() if stored.approval.run_id == run.id)
        return Round(
            id=f"{run.id}-{len(self.replies)}",
            thread_id=run.thread_id,
            run_id=run.id,
            apid=run.apid,
            user=run.requested_by,
            tenant=run.tenant,
            context=run.context,
            request=self.request,
            calls=calls,
            approvals={stored.call_key: stored for stored in own if stored.call_key in calls},
        )

    def transcript(self, start: int = 0) -> Iterator[Message]:
        """The messages of the entries from index `start` on.

        A round's results come in call order, at the entry that completed it.
        """
        for entry in self.entries[start:]:
            match entry.record:
                case Start() as begun:
                    plain = {"type": "human", "id": begun.id or self.run.id, "content": self.run.input}
                    yield from begun.messages or [plain]
                    if self.direct:
                        yield self._reply_message(0, "", {})
                case Reply() as reply if reply.text.strip() or reply.calls:
                    yield self._reply_message(reply.step, reply.text, reply.extra)
                case Repair(text):
                    identity = f"{self.run.id}-repair-{entry.seq}"
                    yield {"type": "human", "id": identity, "content": text, "additional_kwargs": {"repair": True}}
                case _ if entry.seq in self._completed:
                    yield from map(self.result_message, self._completed[entry.seq])

    def calls_of(self, step: int) -> list[LoggedCall]:
        return self._rounds[step]

    def _reply_message(self, step: int, text: str, extra: dict[str, Any]) -> Message:
        calls = [
            {"name": call.name, "args": call.args, "id": call.id, "type": "tool_call"} for call in self.calls_of(step)
        ]
        message = {"type": "ai", "id": f"{self.run.id}-{step}", "content": text}
        return {**message, "tool_calls": calls, "additional_kwargs": extra}

    def result_message(self, call: LoggedCall) -> Message:
        assert call.result is not None
        return {"id": f"{self.run.id}-{call.key}", **tool_message(call.result, call.id, call.name)}
