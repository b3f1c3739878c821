"""The part of the pipeline that runs things. It is loaded on first use, since it brings in LangGraph."""

from collections.abc import Callable, Collection
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.types import Durability

from signoff.encoding import dumps
from signoff.errors import InvalidInputError
from signoff.gate import claims
from signoff.gate.records import Decided
from signoff.graphs.building import build_graph
from signoff.graphs.graph import AgentGraph
from signoff.graphs.inputs import NO_MESSAGE
from signoff.identifiers import new_id
from signoff.limits import check_id
from signoff.pipeline.graph_call import Enter, GraphCall
from signoff.pipeline.reports import report
from signoff.pipeline.turn_input import Content, check_content, thread_or_new
from signoff.results import AgentPipelineResult
from signoff.runs import entry
from signoff.runs.invocation import Invocation
from signoff.runs.journal import lifecycle, runs
from signoff.runs.journal.host import run_row
from signoff.runs.journal.log import RunLog
from signoff.runs.journal.records import Pause, RequestedCall, Start
from signoff.runs.preset import ResolvedPreset
from signoff.runs.requester import NOBODY, Requester
from signoff.runs.resolution import Resolver
from signoff.runs.window import to_fields


class Runner:
    """Makes the turns of one pipeline."""

    def __init__(self, resolver: Resolver, durability: Durability, keep_checkpoints: bool) -> None:
        assert resolver.database is not None
        self.resolver, self._database = resolver, resolver.database
        self._durability, self._keep_checkpoints = durability, keep_checkpoints

    def graph_of(self, resolved: ResolvedPreset | None) -> AgentGraph:
        return build_graph(self.resolver, resolved, keep_checkpoints=self._keep_checkpoints)

    def turn(self, enter: Enter) -> GraphCall:
        return GraphCall(self._graph, self._durability, enter, self._report, self.cancel)

    def new(
        self,
        resolved: ResolvedPreset,
        content: Content,
        thread_id: str | None,
        requester: Requester = NOBODY,
        input_key: str | None = None,
    ) -> GraphCall:
        text, content = check_content(content, thread_id)
        thread_id = thread_or_new(thread_id)
        return self.turn(partial(self._begin, resolved, text, content, thread_id, requester, None, input_key=input_key))

    def call(
        self, resolved: ResolvedPreset, tool: str, args: dict[str, Any], thread_id: str | None, requester: Requester
    ) -> GraphCall:
        call = RequestedCall(id=f"call_{new_id()}", name=check_id("tool", tool), arguments=dumps(args))
        text = f"Call {tool}."
        return self.turn(partial(self._begin, resolved, text, text, thread_or_new(thread_id), requester, call))

    def walk_inner(self, enter: Callable[[Invocation], None]) -> None:
        """Take a run that another agent called to its pause or end. It needs no checkpoints: the journal has it all."""

        def entered(invocation: Invocation) -> dict[str, Any]:
            enter(invocation)
            return NO_MESSAGE

        GraphCall(self._graph_without_checkpoints, None, entered, self._report, self.cancel).run()

    def resume(self, thread_id: str) -> GraphCall:
        return self.turn(partial(self._resume, thread_id))

    def cancel(self, *run_ids: str, roles: Collection[str] | None = None) -> None:
        """Cancel all of these runs, or none if `roles` lacks one that their open approvals name."""
        with self._database.write(durable=True) as sql:
            claims.lock(sql, *map(run_row, run_ids))
            cancelled = [lifecycle.cancel(sql, run_id, roles) for run_id in run_ids]
        for was in filter(None, cancelled):
            # A live owner moves the checkpoint on by itself, and a subgraph's belongs to its parent.
            if was.status != "queued" and not was.checkpoint_ns and not claims.is_live(self._database, was.owner):
                self.show_ending(was.id)

    def show_ending(self, run_id: str) -> None:
        """Move the checkpoint on, after a run was ended from outside the graph."""
        self.turn(partial(self._show, run_id)).run()

    @cached_property
    def _graph(self) -> AgentGraph:
        return self.graph_of(None)

    @cached_property
    def _graph_without_checkpoints(self) -> AgentGraph:
        return build_graph(self.resolver, None, checkpointer=False)

    def _begin(
        self,
        resolved: ResolvedPreset,
        text: str,
        content: Content,
        thread_id: str,
        requester: Requester,
        call: RequestedCall | None,
        invocation: Invocation,
        input_key: str | None = None,
    ) -> dict[str, Any]:
        run = entry.new_run(resolved, thread_id, text, requester, input_key)
        message = HumanMessage(content, id=run.id)
        start = Start(call=call) if isinstance(content, str) else Start(messages=[to_fields(message)])
        entry.begin(invocation, resolved, run, start)
        return {"messages": [message]}

    def _resume(self, thread_id: str, invocation: Invocation) -> dict[str, Any] | None:
        with self._database.read() as sql:
            run = runs.require_latest(sql, thread_id)
        if run.checkpoint_ns and run.status in (*runs.UNFINISHED, "failed"):
            raise InvalidInputError(
                f"The run on thread {thread_id!r} belongs to a subgraph, so only its parent graph can resume it.",
                hint="Call parent.invoke(None, config) once its approvals are decided.",
                thread_id=thread_id,
                run_id=run.id,
            )
        waiting = runs.current_log(self._database, run.id) if run.status == "awaiting_approval" else None
        if waiting and waiting.open_approvals and not _edited_since_pause(waiting):
            # Entering the graph would only give the same pause a new interrupt id.
            self.resolver.restore(waiting)
            entry.watch(invocation, waiting)
            return None
        entry.resume(invocation, self.resolver, run, log=waiting)
        return NO_MESSAGE if invocation.claim else None

    def _show(self, run_id: str, invocation: Invocation) -> dict[str, Any]:
        with self._database.read() as sql:
            entry.watch(invocation, runs.load(sql, run_id))
        return NO_MESSAGE

    def _report(self, invocation: Invocation) -> AgentPipelineResult:
        result = report(self._database, invocation.log)
        answered = next((call.key for call in reversed(invocation.log.calls.values()) if call.result), None)
        if result.tool_result and result.tool_result.ok and answered in invocation.values:
            result.tool_result.content = invocation.values[answered]
        return result


def _edited_since_pause(log: RunLog) -> bool:
    """Whether the checkpoint's interrupt shows an approval that an edit has replaced."""
    since = takewhile(lambda record: not isinstance(record, Pause), (entry.record for entry in reversed(log.entries)))
    return any(isinstance(record, Decided) and record.state == "edited" for record in since)
