"""The ways in which an application drives a run, and the stories that it plays through them."""

import asyncio
import json
from typing import NamedTuple

from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.guarantee import traps
from tests.guarantee.bank import plan


class Story(NamedTuple):
    """What the model asks for, what the approver does, and the amounts that must be paid in the end."""

    rounds: list[list[str]]
    approver: str
    paid: list[int]


STORIES = {
    "approved": Story([["pay"]], "approves", [50]),
    "rejected": Story([["pay"]], "rejects", []),
    "auto": Story([["look_up", "tip"]], "approves", [50]),
    "edited": Story([["pay"]], "edits", [20]),
    "changed": Story([["pay"]], "is overtaken", [50]),
    "external": Story([["notify"]], "approves", []),
    "idempotent": Story([["ping"]], "approves", []),
    "mixed": Story([["look_up", "pay", "notify", "pay"], ["tip"]], "never repeats", [50, 50, 50]),
}

WAYS = (
    "pipeline",
    "pipeline-async",
    *(f"{graph}-{durability}" for graph in ("graph", "subgraph") for durability in ("exit", "async", "sync")),
)


def client_of(bank, way):
    kind, _, mode = way.partition("-")
    if kind == "gate":
        return GateClient(bank, asynchronous=bool(mode))
    if kind in ("middleware", "node", "toolset"):
        from tests.guarantee.adapter_clients import AdapterClient  # its frameworks are slow to import

        return AdapterClient(bank, kind, mode)
    if kind == "joined":
        from tests.guarantee.services import JoinedClient

        return JoinedClient(bank, mode)
    if kind == "pipeline":
        return PipelineClient(bank, asynchronous=bool(mode))
    return GraphClient(bank, nested=kind == "subgraph", durability=mode)


class Client:
    """What does not depend on the way. A subclass has `start`, `pick_up` and `answer`, which return what is asked."""

    def __init__(self, bank):
        self.bank, self.pipeline = bank, bank.pipeline

    def play(self, thread, name, after_crash=False):
        """Take a story to its end, and return the kinds of question that were asked on the way."""
        story, kinds = STORIES[name], []
        message = plan(thread, *story.rounds, turn=1)
        asked = self.pick_up(thread, message) if after_crash else self.start(thread, message)
        while asked:
            kinds += [request["kind"] for request in asked]
            assert len(kinds) < 10, f"The run keeps asking: {asked}"
            asked = self.answer(thread, [self._choose(story.approver, request) for request in asked])
        return kinds

    def _choose(self, approver, request):
        choice = {"id": request["id"], "by": "mei", "type": "approve"}
        if approver == "rejects" or (approver == "never repeats" and request["kind"] == "outcome_unknown"):
            return choice | {"type": "reject"}
        if approver == "edits" and request["args"]["amount"] != 20:
            return choice | {"type": "edit", "args": request["args"] | {"amount": 20}}
        if approver == "is overtaken" and request["kind"] == "call":
            self.bank.deposit(request["args"]["wallet"])
        return choice

    def decide(self, approval_id, verdict, by="mei", args=None):
        """Decide, and then tell the world so, as an application would tell its user."""
        if verdict == "reject":
            approval = self.bank.approvals.reject(approval_id, by=by)
        else:
            approval = self.bank.approvals.approve(approval_id, by=by, args=args)
        state = approval.state if approval.id == approval_id else "edited"
        self.bank.witness(approval.args["ref"].partition(".")[0], "decision", approval_id, state)
        return state

    def run(self, thread, message):
        return self.bank.agent.run(message, thread).status

    def resume(self, thread):
        return self.pipeline.resume(thread).status

    def cancel(self, thread):
        return self.pipeline.cancel(thread).status

    def recover(self):
        results = self.pipeline.recover()
        errors = [result.error for result in results if result.error]
        assert not errors, errors
        return [result.thread_id for result in results]

    def finish_all(self):
        """Approve whatever is open and recover, until nothing is left. It gives up on a run that never ends."""
        for _ in range(50):
            self.recover()
            if not (pending := self.bank.approvals.pending()):
                return
            for approval in pending:
                self.decide(approval.id, "approve")

    def recoverable(self):
        return self.pipeline.recoverable()

    def free_disk(self):
        traps.free_disk()

    def apply(self, function, *args):
        return function(self, *args)


class PipelineClient(Client):
    def __init__(self, bank, *, asynchronous):
        super().__init__(bank)
        self._asynchronous = asynchronous

    def start(self, thread, message):
        agent = self.bank.agent
        return _asked(asyncio.run(agent.arun(message, thread)) if self._asynchronous else agent.run(message, thread))

    def pick_up(self, thread, message):
        self.recover()
        if message not in [run.user_input for run in self.pipeline.runs(thread_id=thread)]:
            return self.start(thread, message)
        return _asked(self.pipeline.status(thread))

    def answer(self, thread, choices):
        for choice in choices:
            self.decide(choice["id"], choice["type"], args=choice.get("args"))
        pipeline = self.pipeline
        return _asked(asyncio.run(pipeline.aresume(thread)) if self._asynchronous else pipeline.resume(thread))

    def state(self, thread):
        return self.bank.agent.graph.get_state(_config(thread))


class GraphClient(Client):
    """Plain LangGraph calls. Those with the durability `async` are made from a coroutine."""

    def __init__(self, bank, *, nested, durability):
        super().__init__(bank)
        self._graph, self._nested, self._durability = bank.agent.graph, nested, durability
        if nested:
            builder = StateGraph(MessagesState).add_node("agent", self._graph).add_edge(START, "agent")
            self._graph = builder.compile(checkpointer=bank.database.checkpointer)

    def start(self, thread, message):
        return self._invoke(thread, {"messages": [HumanMessage(message, id=message)]})

    def pick_up(self, thread, message):
        if self._nested:  # only a parent's checkpoint can say where the parent was
            arrived = [each.id for each in self.state(thread).values.get("messages", [])]
        else:
            arrived = [run.user_input for run in self.pipeline.runs(thread_id=thread)]
        return self._invoke(thread, None) if message in arrived else self.start(thread, message)

    def answer(self, thread, choices):
        return self._invoke(thread, Command(resume={"decisions": choices}))

    def state(self, thread):
        return self._graph.get_state(_config(thread))

    def _invoke(self, thread, input):
        if self._durability == "async":
            state = asyncio.run(self._graph.ainvoke(input, _config(thread), durability="async"))
        else:
            state = self._graph.invoke(input, _config(thread), durability=self._durability)
        asked = [request for pause in state.get("__interrupt__", ()) for request in pause.value["action_requests"]]
        if not asked and state.get("status") != "cancelled":
            assert state["messages"][-1].content == self.pipeline.status(thread).output_text
        return asked


class GateClient(Client):
    """Direct requests. Each round of a message is requested under a key of its own, and `thread` is only a name."""

    def __init__(self, bank, *, asynchronous):
        super().__init__(bank)
        self._gate, self._asynchronous, self._messages = bank.gate, asynchronous, {}

    def request(self, thread, names, wallet=None, turn=1, step=0):
        key = f"{thread}.{turn}.{step}"
        calls = [(name, {"wallet": wallet or thread, "ref": f"{key}.{index}"}) for index, name in enumerate(names)]
        if self._asynchronous:
            return asyncio.run(self._gate.arequest_all(calls, key=key, tenant=thread))
        return self._gate.request_all(calls, key=key, tenant=thread)

    def start(self, thread, message):
        self._messages[thread] = message
        for step, names in enumerate(json.loads(message)["rounds"]):
            if asked := [result.approval for result in self.request(thread, names, step=step) if result.approval]:
                return [approval.model_dump(include={"id", "kind", "args"}) for approval in asked]
        return []

    pick_up = start  # after a crash, the same keys are simply requested again

    def answer(self, thread, choices):
        for choice in choices:
            self.decide(choice["id"], choice["type"], args=choice.get("args"))
        return self.start(thread, self._messages[thread])

    def resume(self, thread, turn=1):
        return self._gate.resume(f"{thread}.{turn}.0", thread)

    def cancel(self, thread, turn=1):
        return self._gate.cancel(f"{thread}.{turn}.0", thread)

    def undo(self, receipt_id, user=None):
        """Ask for an undo, or join it. It is approved by whoever calls this first."""
        call = self._gate.undo(receipt_id, user=user)
        if call.approval:
            self._gate.approvals.approve(call.approval.id, by="mei")
            call = self._gate.resume(call.key, call.approval.tenant)
        return call.status

    def recover(self):
        return [result.key for result in self._gate.recover()]


def _asked(result):
    return [approval.model_dump(include={"id", "kind", "args"}) for approval in result.approvals]


def _config(thread):
    return {"configurable": {"thread_id": thread}}
