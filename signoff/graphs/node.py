"""The shell around each node's work: catching up with the journal before it, and routing after it."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END
from langgraph.types import Command

from signoff.encoding import portable
from signoff.errors import NotFoundError
from signoff.gate import claims
from signoff.nodes.approval import approval
from signoff.nodes.budget import budget
from signoff.nodes.endings import ENDINGS
from signoff.nodes.llm import await_reply, llm
from signoff.nodes.tools import tools
from signoff.persistence.checkpoints import calls_in_progress
from signoff.runs.invocation import Invocation, Work
from signoff.runs.journal import history
from signoff.runs.routing import EDGES, next_node
from signoff.runs.window import Window
from signoff.threads import off_loop

State = Mapping[str, Any]


WORK: dict[str, Work] = {"budget": budget, "llm": llm, "approval": approval, "tools": tools, **ENDINGS}


class ModelCallDue(GraphBubbleUp):
    """Asks `run_loop` to await the model's reply, and then to run the same step again, which goes on from there."""


class Node(Runnable[State, Command[Any]]):
    """A node of the graph. An async caller's event loop waits for the model, and all other work runs off it."""

    name: str

    def __init__(self, name: str) -> None:
        self.name = name

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Command[Any]:
        assert config is not None
        invocation, name = Invocation.of(config), self.name
        if invocation.next is None:
            _arrive(name, invocation, input, config)
        while True:
            if invocation.next == name:
                _work(name, invocation, config)
            if invocation.next == name or not _shares_this_step(invocation):
                break
            invocation.window.follow(invocation.log)
            name = str(invocation.next)
        update = _update(invocation, input)
        return Command(goto=_edge_from(name, invocation), update=update)

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Command[Any]:
        assert config is not None
        invocation = Invocation.of(config)
        invocation.note_task()
        if self.name == "llm":
            if invocation.next is None:
                await off_loop(_arrive, "llm", invocation, input, config)
            if calls_model(invocation):
                invocation.settle_reply = await await_reply(invocation, config)
        return await off_loop(self.invoke, input, config)


def calls_model(invocation: Invocation) -> bool:
    """False if the `llm` node will only pass the run on, or ask for the last answer to be repaired."""
    return invocation.next == "llm" and not invocation.log.answer


def _arrive(name: str, invocation: Invocation, state: State, config: RunnableConfig) -> None:
    """At an invocation's first node, compare the checkpoint with the journal, and find the node that is due."""
    if not invocation.joined:
        assert invocation.join is not None
        invocation.join(state, config)
    log, mark = invocation.log, state.get("journal")
    past = history.Past([], [], {})
    # A subgraph's task has no history of its own.
    if ":" not in log.run.checkpoint_ns and not (log.start.forgets and not log.end):
        with invocation.database.read() as sql:
            past = history.past(
                sql,
                log.run.thread_id,
                checkpoint_ns=log.run.checkpoint_ns,
                after=mark["cursor"] if mark else 0,
                without="" if log.end else log.run.id,
            )
    invocation.window = Window(state, past, log, calls_in_progress[invocation.id].places)
    if not mark:
        invocation.forget_before = None
    if invocation.listener:
        invocation.listener.wait()
    invocation.next = next_node(invocation)
    if name == "approval" and (pause := state.get("pause")):
        # An answer may be waiting, and it belongs to the requests that this checkpoint showed.
        invocation.next, invocation.shown, invocation.note = "approval", pause["shown"], pause["note"]
    elif name == "llm" and invocation.next == "budget" and not invocation.window.stale:
        invocation.next = "llm"


def _work(name: str, invocation: Invocation, config: RunnableConfig) -> None:
    """Do a node's work, and find the node that is due next."""
    if invocation.awaits_model and calls_model(invocation) and not invocation.settle_reply:
        raise ModelCallDue
    work, invocation.settle_reply = invocation.settle_reply or WORK[name], None
    try:
        target = _attempt(work, invocation, config)
    except NotFoundError:
        target = None
        if not invocation.end_if_deleted():
            raise
    if invocation.listener and target != END:
        invocation.listener.wait()
    leaving = target == "llm" and invocation.stopping
    invocation.next = target if target and not leaving else next_node(invocation)


def _attempt(work: Work, invocation: Invocation, config: RunnableConfig) -> str | None:
    """Do a node's work. If someone else has changed the run, read it again and leave the next node to the journal."""
    try:
        return work(invocation, config)
    except claims.StateChangedError:
        invocation.refresh(whole=True)
        if not invocation.log.end and invocation.has_lost_claim():
            invocation.refresh()  # it may have been cancelled just now
            if not invocation.log.end:
                raise invocation.log.run.busy() from None
        return None


def _shares_this_step(invocation: Invocation) -> bool:
    """Whether the node that is due runs at once. A step of its own costs more than most nodes' work."""
    if invocation.steps_are_seen:
        return False
    match invocation.next:
        case "budget" | "completed":
            return True
        case "approval":  # to pause or raise, it needs the state to be up to date
            return not (invocation.shown or invocation.error)
        case "llm" | "tools":
            return not invocation.stopping
    return False


def _edge_from(name: str, invocation: Invocation) -> str:
    """The edge that leads towards the node that is due."""
    if invocation.next in EDGES[name]:
        return str(invocation.next)
    if "budget" in EDGES[name]:
        return "budget"
    # An ending of an old checkpoint was replayed. If the thread's present run has work left, it enters afresh.
    invocation.next, invocation.reenter = None, not invocation.log.end
    return END


def _update(invocation: Invocation, state: State) -> dict[str, Any]:
    log = invocation.log
    invocation.window.follow(log)
    waiting = invocation.next == "approval" and invocation.shown
    now = {
        "status": log.ending or ("awaiting_approval" if waiting else "running"),
        "pause": {"shown": invocation.shown, "note": invocation.note} if waiting else None,
        "structured_response": log.end and portable(log.end.record.output),
    }
    return invocation.window.update() | {key: value for key, value in now.items() if state.get(key) != value}
