"""One trip through the graph, in the four ways that callers take it: sync or async, whole or as events."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import wait
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.types import Durability

from signoff.events import Event, RunEnd
from signoff.graphs.graph import AgentGraph
from signoff.pipeline.feed import Feed
from signoff.results import AgentPipelineResult
from signoff.runs import entry
from signoff.runs.invocation import Invocation
from signoff.threads import Turns, off_loop, run_async, run_sync, spawn

Enter = Callable[[Invocation], dict[str, Any] | None]
"""Begins or claims a run, and returns the graph's input, or `None` if there is nothing to do."""


class GraphCall:
    """A trip that has not started yet."""

    def __init__(
        self,
        graph: AgentGraph,
        durability: Durability | None,
        enter: Enter,
        report: Callable[[Invocation], AgentPipelineResult],
        cancel: Callable[[str], object],
    ) -> None:
        assert graph.resolver.config is not None
        self._graph, self._enter, self._report, self._cancel = graph, enter, report, cancel
        self._durability = durability
        self._invocation = Invocation(graph.resolver.config)

    def run(self) -> AgentPipelineResult:
        return _on_its_own().run(run_sync, self._turns())

    async def arun(self) -> AgentPipelineResult:
        """Cancelling the task cancels the run."""
        try:
            return await asyncio.create_task(self._arun(), context=_on_its_own())
        except asyncio.CancelledError:
            await off_loop(self._abandon)
            raise

    def stream(self) -> Generator[Event]:
        woken = threading.Event()
        feed = self._invocation.listener = Feed(woken.set)
        running = spawn(self.run)
        running.add_done_callback(lambda _: woken.set())
        try:
            while True:
                woken.wait()
                woken.clear()
                done = running.done()
                yield from feed.drain()
                if done:
                    break
        except KeyboardInterrupt:
            self._invocation.interrupted = True  # the run stays as it is, to be resumed
            raise
        finally:
            feed.leave()
            wait([running])
        yield from self._last(running)

    async def astream(self, *, cancel_on_close: bool = True) -> AsyncGenerator[Event]:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        feed = self._invocation.listener = Feed(lambda: loop.call_soon_threadsafe(woken.set))
        running = asyncio.create_task(self._arun(), context=_on_its_own())
        running.add_done_callback(lambda _: woken.set())
        try:
            while True:
                await woken.wait()
                woken.clear()
                done = running.done()
                for event in feed.drain():
                    yield event
                if done:
                    break
        finally:
            if not running.done():
                self._invocation.interrupted = not cancel_on_close
                feed.leave()
                if self._invocation.next == "llm":
                    running.cancel()  # a model that has not begun to answer would keep the caller waiting
                await asyncio.wait([running])
                if (running.cancelled() or running.exception()) and cancel_on_close:
                    await off_loop(self._abandon)
        for event in self._last(running):
            yield event

    def _last(self, finished: Any) -> Generator[Event]:
        error = finished.exception()
        closing = entry.closing_event(self._invocation, error)
        yield closing.model_copy(update={"result": finished.result()}) if isinstance(closing, RunEnd) else closing
        if error:
            raise error

    async def _arun(self) -> AgentPipelineResult:
        self._invocation.awaits_model = True
        self._invocation.note_task()
        await self._invocation.database.wait_for_room()
        return await run_async(self._turns(), self._invocation.database.location)

    def _turns(self) -> Turns[AgentPipelineResult]:
        invocation, error = self._invocation, None
        try:
            if (input := self._enter(invocation)) is not None:
                yield from self._graph.walk(invocation, input, self._durability)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._graph.close(invocation, error)
        return self._report(invocation)

    def _abandon(self) -> None:
        invocation = self._invocation
        if invocation.claim and invocation.joined and not invocation.log.end and not invocation.log.open_approvals:
            self._cancel(invocation.log.run.id)


def _on_its_own() -> contextvars.Context:
    """A context in which the run is not taken for a subgraph of whichever graph is calling it."""
    context = contextvars.copy_context()
    context.run(var_child_runnable_config.set, None)
    return context
