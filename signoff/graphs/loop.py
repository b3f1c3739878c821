"""LangGraph's loop, for a call whose steps nobody streams or traces.

`Pregel.stream` surrounds that loop with what only an onlooker needs: callback managers, an output queue, and new
threads that save each checkpoint in a transaction of its own. Those cost more than our nodes do. So `agent.run` and a
bare `graph.invoke` turn the same loop from here. It loads and saves the same checkpoints and raises the same
interrupts, so either way of calling can go on with a run that the other began.

It is blocking code, written as a generator for `threads.run_async`. Under `arun`, a run with one tool round is three
turns on worker threads: up to the first model call, from its reply to the second, and from that reply to the end. The
two model calls wait on the event loop, and hold no thread.

This file uses LangGraph's private names, which is one reason why pyproject.toml caps its version.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, cast
from uuid import uuid4

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.pregel._loop import SyncPregelLoop
from langgraph.pregel._runner import PregelRunner
from langgraph.types import Durability, Interrupt, PregelExecutableTask

from signoff.graphs.node import ModelCallDue, calls_model
from signoff.nodes.llm import await_reply
from signoff.persistence.checkpoints import Saver
from signoff.runs.invocation import Invocation
from signoff.threads import Turns, check_cancelled

NO_STEP_LIMIT = 1_000_000
"""The graph's `recursion_limit`. The run's own limits end it, and LangGraph's would only get there first."""

_OPTIONS_OF_STREAM = (
    *("interrupt_before_nodes", "interrupt_after_nodes", "step_timeout", "debug"),
    *("store", "cache", "retry_policy", "cache_policy"),
)
"""What an app may set on its copy of the graph, and only LangGraph's own `stream` obeys."""
_FIRST_NODE = "branch:to:budget"
_SLOW_NODES = {"llm", "tools", "approval"}
_DONE: Future[None] = Future()
_DONE.set_result(None)


def is_traced(config: RunnableConfig) -> bool:
    """Whether callbacks listen: the config's own, or those of the environment, such as LangSmith's."""
    return bool(CallbackManager.configure(config.get("callbacks")).handlers)


def can_run(graph: Pregel[Any], config: RunnableConfig) -> bool:
    """Whether `run_loop` can take a plain call: not in a subgraph, at a named checkpoint or with an app's saver."""
    return (
        isinstance(graph.checkpointer, Saver)
        and not any(getattr(graph, name) for name in _OPTIONS_OF_STREAM)
        and not any(str(name).startswith(("__pregel", "checkpoint")) for name in config["configurable"])
        and config["recursion_limit"] == NO_STEP_LIMIT
        and not is_traced(config)
    )


class _Loop(SyncPregelLoop):
    """Holds its checkpoints until `save`, which writes them in one transaction on the caller's thread."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._held: list[Callable[[], object]] = []

    @property
    def submit(self) -> Any:
        return self._hold

    @submit.setter
    def submit(self, to_executor: Any) -> None:
        self.to_executor = to_executor

    def _hold(self, write: Callable[..., object], *args: Any) -> Future[None]:
        self._held.append(partial(write, *args))
        return _DONE

    def save(self) -> None:
        held, self._held = self._held, []
        if held:
            cast(Saver, self.checkpointer).write_together(self.config, held)


def run_loop(
    graph: Pregel[Any], invocation: Invocation, input: Any, config: RunnableConfig, durability: Durability
) -> Turns[Any]:
    """Take the graph to a pause or an end, and return what `invoke` would. `config` is complete and not nested."""
    invocation.steps_are_seen = durability != "exit"
    # Nobody listens, but a tool that dispatches an event or calls a `@task` expects a parent run.
    config["callbacks"] = CallbackManager([], parent_run_id=uuid4())
    if graph.checkpointer:
        config["configurable"]["__pregel_durability"] = durability  # for the graphs that tools call
    input_keys = graph.input_channels
    if isinstance(input, dict) and not invocation.steps_are_seen:  # do the work of the step `__start__` here
        input, input_keys = {**input, _FIRST_NODE: None}, [*input, _FIRST_NODE]
    loop = _Loop(
        input,
        stream=None,
        config=config,
        store=None,
        cache=None,
        checkpointer=graph._resolve_checkpointer(config),
        nodes=graph.nodes,
        specs=graph.channels,
        input_keys=input_keys,
        output_keys=graph.output_channels,
        stream_keys=graph.output_channels,
        trigger_to_nodes=graph.trigger_to_nodes,
        durability=durability,
    )
    try:
        with loop:
            yield from _steps(loop, invocation)
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            loop.save()
        raise
    loop.save()
    pauses: list[Interrupt] = [
        pause for _, channel, value in loop.checkpoint_pending_writes if channel == "__interrupt__" for pause in value
    ]
    return {**cast(dict[str, Any], loop.output), "__interrupt__": pauses} if pauses else loop.output


def _steps(loop: _Loop, invocation: Invocation) -> Turns[None]:
    runner = PregelRunner(submit=weakref.WeakMethod(loop.to_executor), put_writes=weakref.WeakMethod(loop.put_writes))
    while loop.tick():
        tasks = [task for task in loop.tasks.values() if not task.writes]
        if loop.durability == "sync" or any(task.name in _SLOW_NODES for task in tasks):
            loop.save()
        if invocation.awaits_model and invocation.stopping:
            yield check_cancelled
        reply_first = invocation.awaits_model and calls_model(invocation) and [task.name for task in tasks] == ["llm"]
        while reply_first or not _run_tasks(loop, runner, tasks):
            invocation.settle_reply, reply_first = (yield partial(await_reply, invocation, tasks[0].config)), False
        loop.after_tick()


def _run_tasks(loop: _Loop, runner: PregelRunner, tasks: list[PregelExecutableTask]) -> bool:
    """Returns false if the step has stopped for a model call."""
    try:
        for _ in runner.tick(tasks, schedule_task=loop.accept_push):
            pass
    except ModelCallDue:
        return False
    return True
