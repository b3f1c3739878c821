"""The compiled graph. Every call of it owns its run from before the first step until after the last checkpoint."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import EmptyInputError
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Durability, StateSnapshot

from signoff.errors import InvalidInputError
from signoff.graphs.inputs import NO_MESSAGE, RunFinder
from signoff.graphs.loop import can_run, is_traced, run_loop
from signoff.graphs.stale_checkpoints import caught_up, withdraw_late_checkpoints
from signoff.graphs.state import SubgraphOutput
from signoff.graphs.wiring import EDGES
from signoff.persistence.checkpoints import CALL_KEY, AsyncOffLoop, CallInProgress, Saver, calls_in_progress
from signoff.persistence.pointers import Places
from signoff.runs import entry
from signoff.runs.invocation import Invocation, active
from signoff.runs.journal import runs
from signoff.runs.preset import ResolvedPreset
from signoff.runs.resolution import Resolver
from signoff.threads import Turns, off_loop, run_async, run_sync


class AgentGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A preset's graph. Its calls come through `stream` and `astream`, or through `_call` if nobody is watching."""

    def __init__(
        self, *, resolver: Resolver, resolved: ResolvedPreset | None, keep_checkpoints: bool, **graph: Any
    ) -> None:
        super().__init__(**graph)
        self.resolver, self.resolved, self.keep_checkpoints = resolver, resolved, keep_checkpoints

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Generator[Any]:
        invocation, error = self._invocation(), None
        try:
            for attempt in self._attempts(invocation, self._open(invocation, input, config)):
                with suppress(*_missing_checkpoint(invocation)):
                    yield from super().stream(attempt, self._carrying(invocation, config), **options)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.close(invocation, error)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncGenerator[Any]:
        invocation, error = self._invocation(), None
        invocation.loop = asyncio.get_running_loop()
        try:
            for attempt in self._attempts(invocation, await off_loop(self._open, invocation, input, config)):
                with suppress(*_missing_checkpoint(invocation)):
                    stream = super().astream(attempt, self._carrying(invocation, config), **options)
                    async with aclosing(cast(AsyncGenerator[Any], stream)) as chunks:
                        async for chunk in chunks:
                            yield chunk
        except BaseException as raised:
            error = raised
            raise
        finally:
            await off_loop(self.close, invocation, error)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if self._is_unwatched(config, options):
            return run_sync(self._call(self._invocation(), input, config, **options))
        return _for_caller(super().invoke(input, config, **options), config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if self._is_unwatched(config, options):
            invocation = self._invocation()
            invocation.awaits_model = True
            invocation.note_task()
            await invocation.database.wait_for_room()
            return await run_async(self._call(invocation, input, config, **options), invocation.database.location)
        return _for_caller(await super().ainvoke(input, config, **options), config)

    def _is_unwatched(self, config: RunnableConfig | None, options: dict[str, Any]) -> bool:
        plain = type(self) is AgentGraph and options.keys() <= {"durability"}  # a subclass may have its own `stream`
        return plain and can_run(self, ensure_config(self.config, config))

    def _call(
        self, invocation: Invocation, input: Any, config: RunnableConfig | None, durability: Durability | None = None
    ) -> Turns[Any]:
        """What `stream` does for a call, with the last state as its only output."""
        error = output = None
        try:
            for attempt in self._attempts(invocation, self._open(invocation, input, config)):
                with suppress(*_missing_checkpoint(invocation)):
                    complete = ensure_config(self.config, self._carrying(invocation, config))
                    output = yield from run_loop(self, invocation, attempt, complete, durability or "async")
        except BaseException as raised:
            error = raised
            raise
        finally:
            self.close(invocation, error)
        return output

    def bulk_update_state(self, config: RunnableConfig, *arguments: Any, **options: Any) -> RunnableConfig:
        self._refuse_update_during_run(config)
        return super().bulk_update_state(config, *arguments, **options)

    async def abulk_update_state(self, config: RunnableConfig, *arguments: Any, **options: Any) -> RunnableConfig:
        await off_loop(self._refuse_update_during_run, config)
        return await super().abulk_update_state(config, *arguments, **options)

    def _refuse_update_during_run(self, config: RunnableConfig) -> None:
        """The journal decides what a run does, so the state would show calls or results that never happen."""
        assert self.resolver.database is not None
        with self.resolver.database.read() as sql:
            for run in runs.unfinished(sql, self._thread_of(config)):
                raise InvalidInputError(
                    f"update_state cannot change thread {run.thread_id!r} while it has an unfinished run.",
                    hint='To change a call, answer its pause with {"type": "edit", ...}. Or cancel the run first.',
                    thread_id=run.thread_id,
                    run_id=run.id,
                )

    def _thread_of(self, config: RunnableConfig) -> str:
        return str(ensure_config(self.config, config)["configurable"].get("thread_id"))

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return self._current(config, super().get_state(config, subgraphs=subgraphs))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await off_loop(self._current, config, await super().aget_state(config, subgraphs=subgraphs))

    def _current(self, config: RunnableConfig, saved: StateSnapshot) -> StateSnapshot:
        assert self.resolver.database is not None
        if config["configurable"].get("checkpoint_id"):
            return saved
        return caught_up(self.resolver.database, self._thread_of(config), saved)

    def walk(self, invocation: Invocation, input: Any, durability: Durability | None) -> Turns[None]:
        """Take a run that the caller has entered, and will `close`, to its pause or end."""
        thread: RunnableConfig = {"configurable": {"thread_id": invocation.log.run.thread_id}}
        config = ensure_config(self.config, self._carrying(invocation, thread))
        if not is_traced(config):
            yield from run_loop(self, invocation, input, config, durability or "exit")
        elif invocation.awaits_model:
            yield partial(_drain, super().astream(input, config, durability=durability, stream_mode=[]))
        else:
            deque(super().stream(input, config, durability=durability, stream_mode=[]), maxlen=0)

    def close(self, invocation: Invocation, error: BaseException | None) -> None:
        active.pop(invocation.id, None)
        calls_in_progress.pop(invocation.id, None)
        entry.leave(invocation, error)
        if invocation.next and invocation.log.end and not invocation.log.run.checkpoint_ns:
            withdraw_late_checkpoints(invocation.database, invocation.log)
        if invocation.forget_before and invocation.next and error is None and not self.keep_checkpoints:
            saver = cast(Saver, invocation.database.checkpointer)
            saver.forget_before(invocation.log.run.thread_id, invocation.forget_before)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        # LangGraph's own sends the graph to a web service to have it drawn.
        from signoff.display.notebook import graph_bundle

        return graph_bundle(self.get_name(), self.resolved.tool_names if self.resolved else [], EDGES)

    @property
    def _own_saver(self) -> BaseCheckpointSaver[Any] | None:
        """The checkpointer, if it is the user's own."""
        saver = self.checkpointer
        return saver if isinstance(saver, BaseCheckpointSaver) and not isinstance(saver, AsyncOffLoop) else None

    def _invocation(self) -> Invocation:
        assert self.resolver.config is not None
        return Invocation(self.resolver.config)

    def _carrying(self, invocation: Invocation, config: RunnableConfig | None) -> RunnableConfig:
        """The config, with the key by which the nodes and the saver find the invocation."""
        config = config or {}
        active[invocation.id] = invocation
        calls_in_progress[invocation.id] = CallInProgress(
            invocation.database,
            invocation.log.run.thread_id if invocation.joined else self._thread_of(config),
            lambda: invocation.log.run.id if invocation.joined else None,
            Places(),
        )
        return {**config, "configurable": {**(config.get("configurable") or {}), CALL_KEY: invocation.id}}

    def _open(self, invocation: Invocation, input: Any, config: RunnableConfig | None) -> Any:
        assert self.resolved is not None
        settings = ensure_config(self.config, config)["configurable"]
        finder = RunFinder(invocation, self.resolver, self.resolved, settings, self._own_saver)
        if settings.get("thread_id") is None and self.checkpointer and not finder.nested:
            hint = 'Pass {"configurable": {"thread_id": "..."}} as the config.'
            raise InvalidInputError("The graph needs a thread to keep the conversation in.", hint=hint)
        input = finder.open(input)
        if (
            input is None
            and not (invocation.claim or finder.nested or invocation.named_checkpoint)
            and self.checkpointer
        ):
            saved = super().get_state({"configurable": settings})
            if caught_up(invocation.database, self._thread_of(saved.config), saved) is not saved:
                return NO_MESSAGE
        return input

    def _attempts(self, invocation: Invocation, input: Any) -> Generator[Any]:
        yield input
        # After a crash the checkpoint may have nothing left to do, while the journal does.
        resuming = invocation.reenter or input is None or isinstance(input, Command)
        if invocation.claim and invocation.next is None and resuming:
            yield NO_MESSAGE


async def _drain(stream: AsyncIterator[Any]) -> None:
    async for _ in stream:
        pass


def _for_caller(output: Any, config: RunnableConfig | None) -> Any:
    nested = "__pregel_task_id" in ensure_config(config)["configurable"]
    return SubgraphOutput(output) if nested and isinstance(output, dict) and "status" in output else output


def _missing_checkpoint(invocation: Invocation) -> tuple[type[Exception], ...]:
    return (EmptyInputError,) if invocation.claim else ()
