"""An agent as the tool of another: each call is an inner run, on the caller's thread and under the caller's claim.

Say `desk` calls `billing`, and billing asks to refund an order:

1. Desk's journal gets `delegated`, in the transaction that begins billing's run. The inner run's id is made of the
   outer run's id and the call's key, so every later attempt at the call finds the same run.
2. Billing opens its approval and pauses. `RunHost` copies `asked` and `decided` into desk's journal, so to everyone
   else it is desk's run that waits, and that is ready after the decision.
3. Whoever resumes desk reaches the same call again, which has no result yet. That resumes billing, and billing's answer
   becomes the result.

Only the outermost run is ever claimed or recovered, and every writer locks that run's row. So an inner run has no owner
of its own to lose, and cancelling ends both in one transaction.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from signoff import limits
from signoff.encoding import clean
from signoff.errors import AgentPipelineError, InvalidInputError
from signoff.events import Event
from signoff.gate.caller import recording, result_of
from signoff.gate.planning import ReadyCall
from signoff.runs import entry
from signoff.runs.invocation import Invocation
from signoff.runs.journal import lifecycle, runs, views
from signoff.runs.journal.host import inner_id, lineage
from signoff.runs.journal.records import Delegated, Start
from signoff.runs.max_cost import cost_limits
from signoff.runs.preset import ResolvedPreset
from signoff.runs.resolution import Resolver
from signoff.tools.hiding import without_secrets
from signoff.tools.outcome import Outcome


@dataclass(frozen=True, eq=False)
class InnerAgent:
    """The function of a tool that `as_tool` made. The `tools` node runs it with `delegate`, and never calls it."""

    resolver: Resolver
    resolved: ResolvedPreset
    walk: Callable[[Callable[[Invocation], None]], object]
    """Takes the agent's graph to a pause or an end, after a function has begun or claimed the run."""

    def __call__(self, text: str) -> str:
        """Hand a task to the agent.

        Args:
            text: The task, with every fact that it needs. The agent sees nothing else of this conversation.
        """
        raise InvalidInputError(
            f"The agent {self.resolved.preset.apid!r} can be a tool only in another agent's run, which waits for it.",
            hint="List it in a preset's tools, with its effect unchanged. Elsewhere, use agent.run or agent.graph.",
        )


def delegate(outer: Invocation, ready: ReadyCall, agent: InnerAgent) -> None:
    """Take the call's inner run as far as it can go, and record the call's result if that run has ended."""
    key, text, began = ready.call.key, ready.bound.arguments.values["text"], time.monotonic()
    outer.call_started(ready.call)
    outcome = None if key in outer.log.delegated else _refusal(outer, agent, text)
    if outcome := outcome or _advance(outer, agent, key, text):
        with recording(outer, key, keep=False) as recorder:
            recorder.add(result_of(outer, ready, without_secrets(outcome, outer.config.secrets), began))


def _refusal(outer: Invocation, agent: InnerAgent, text: str) -> Outcome | None:
    if agent.resolver.database is not outer.database:
        return Outcome.failure("tool_error", "The agent was not run, because it uses another database than its caller.")
    if len(lineage(outer.log.run.id)) > limits.MAX_AGENT_DEPTH:
        return Outcome.failure(
            "tool_error", f"The agent was not run: agents may be nested {limits.MAX_AGENT_DEPTH} deep."
        )
    if any(cost_limits(outer)) and not agent.resolved.model.priced:
        why = f"its caller has a max_cost, and no price is known for the model {agent.resolved.model.name!r}"
        return Outcome.failure("tool_error", f"The agent was not run: {why}. Give the level's LLMConfig its prices.")
    return None if text.strip() else Outcome.failure("invalid_arguments", "`text` is empty. Say what the task is.")


def _advance(outer: Invocation, agent: InnerAgent, key: str, text: str) -> Outcome | None:
    """What came of the inner run, or `None` if it has paused or was stopped."""
    run_id = inner_id(outer.log.run.id, key)

    def outcome() -> Outcome | None:
        with outer.database.read() as sql:
            log = runs.load(sql, run_id)
        if log.ending != "completed":
            return Outcome.failure("agent_stopped", log.why_stopped()) if log.end else None
        result = views.result_of(log)
        return Outcome.success(result.output_text if result.output is None else result.output)

    def enter(inner: Invocation) -> None:
        inner.outer, inner.claim, inner.loop, inner.interrupted = outer, outer.claim, outer.loop, True
        inner.listener = _Outer(outer) if outer.listener or outer.loop else None
        if key in outer.log.delegated:
            _resume(outer, inner, agent, run_id)
        else:
            _begin(outer, inner, agent, key, text)
        if outer.pace:
            outer.pace(inner)

    if key in outer.log.delegated and (ended := outcome()):
        return ended  # the last process stopped between the inner run's end and the call's result
    try:
        agent.walk(enter)
    except AgentPipelineError:
        if key not in outer.log.delegated or outcome() is None:  # otherwise the run failed, which is its outcome
            raise
    outer.refresh()
    return outcome()


def _begin(outer: Invocation, inner: Invocation, agent: InnerAgent, key: str, text: str) -> None:
    parent = outer.log.run
    run = entry.new_run(agent.resolved, parent.thread_id, clean(text), parent.requester)
    run.id, run.parent_id, run.owner = inner_id(parent.id, key), parent.id, outer.claim
    run.checkpoint_ns = f"agent:{run.id}"  # as with a subgraph's task, it has no history and does not fill the thread
    with outer.writing() as sql:
        delegated = parent.host.record(sql, Delegated(key))
        start = lifecycle.begin(sql, run, agent.resolved.snapshot, Start(request=outer.log.request))
    outer.committed([delegated])
    entry.begun(inner, agent.resolved, run, start)


def _resume(outer: Invocation, inner: Invocation, agent: InnerAgent, run_id: str) -> None:
    assert outer.claim is not None
    with outer.database.read() as sql:
        log = runs.load(sql, run_id)
    inner.preset = agent.resolver.restore(log, agent.resolved)
    with outer.writing() as sql:
        lifecycle.take(sql, runs.get(sql, run_id), outer.claim)
        log = runs.load(sql, run_id)
    entry.watch(inner, log)


class _Outer:
    """An inner run's listener. It passes no event on, and makes the run stop when the outer one's caller has gone."""

    def __init__(self, outer: Invocation) -> None:
        self._outer = outer

    @property
    def left(self) -> bool:
        return self._outer.stopping

    def put(self, event: Event) -> None: ...

    def wait(self) -> None:
        self._outer.between_calls()
