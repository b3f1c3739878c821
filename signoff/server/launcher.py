"""Starting and resuming runs in the server's own process. `dispatcher` hands them to workers instead."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from signoff.errors import AgentPipelineError
from signoff.events import ApprovalDecided, ApprovalRequested, Event, RunEnd, RunError, RunStart
from signoff.logs import get_logger
from signoff.pipeline.agent import Agent
from signoff.pipeline.pipeline import AgentPipeline
from signoff.runs.requester import Requester
from signoff.server.relay import Batches, Relay
from signoff.server.users import User
from signoff.server.wakeups import INBOX, Wakeups
from signoff.threads import off_loop

_log = get_logger("signoff.server")
_Begun = asyncio.Future[Relay | None]
Work = str | tuple[str, str | None]
"""A thread's id, or the key and tenant of a direct request."""


class Launcher:
    """Runs turns as tasks of this process, so that they go on when their client leaves."""

    def __init__(self, pipeline: AgentPipeline, wakeups: Wakeups, on_pause: Callable[[], None]) -> None:
        self.relays: dict[str, Relay] = {}
        """By thread id. A thread with no relay is read from the journal."""
        self._pipeline, self._wakeups, self._on_pause = pipeline, wakeups, on_pause
        self._tasks: set[asyncio.Task[bool]] = set()

    async def start(self, agent: Agent, text: str, thread_id: str, user: User, input_key: str) -> Batches:
        """Begin a turn, and return its events up to its first pause or its end. If it cannot begin, raise."""
        turn = self._pipeline.runner.new(
            agent.resolved, text, thread_id, Requester.checked(**user.requester), input_key
        )
        begun, _ = self._launch(turn.astream(cancel_on_close=False))
        relay = await asyncio.shield(begun)
        assert relay is not None
        return relay.read()

    async def resume(self, thread_id: str) -> asyncio.Future[bool]:
        """Resume the thread's run, or raise. The future says whether it paused or ended without an error."""
        begun, task = self._launch(self._pipeline.aresume_stream(thread_id, cancel_on_close=False))
        await asyncio.shield(begun)
        return task

    def recoverable(self) -> list[Work]:
        return [*self._pipeline.recoverable(), *self._pipeline.gate.recoverable()]

    async def recover(self, work: Work) -> bool:
        """Go on with a run or a call. Returns whether it reached a pause or an end without an error."""
        if isinstance(work, str):
            return await asyncio.shield(await self.resume(work))
        await off_loop(self._pipeline.gate.recover_one, *work)
        self._wakeups.fire(INBOX)  # it may have asked again
        return True

    async def close(self) -> None:
        """Stop each run at its next safe point, and leave it for the next server to resume."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _launch(self, events: AsyncGenerator[Event]) -> tuple[_Begun, asyncio.Task[bool]]:
        begun: _Begun = asyncio.get_running_loop().create_future()
        # The run outlives the request, and must not see its context variables.
        task = asyncio.create_task(self._run(events, begun), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return begun, task

    async def _run(self, events: AsyncGenerator[Event], begun: _Begun) -> bool:
        try:
            async with aclosing(events):
                first = await anext(events)
                if isinstance(first, RunStart):
                    await self._relay(first, events, begun)
                async for _ in events:
                    pass  # a run that cannot begin yields one event, and then raises
        except Exception as error:
            if begun.done():
                # Our own errors explain themselves, so they are logged without a traceback.
                _log.warning("A run stopped: %s", error, exc_info=not isinstance(error, AgentPipelineError))
            else:
                begun.set_exception(error)
            return False
        finally:
            begun.cancel()
        return True

    async def _relay(self, start: RunStart, events: AsyncGenerator[Event], begun: _Begun) -> None:
        recorded = start if start.seq else await off_loop(self._resumption, start.run_id)
        if recorded is None:
            return begun.set_result(None)
        thread_id, asked = start.thread_id, False
        relay = self.relays[thread_id] = Relay(recorded, self._wakeups)
        begun.set_result(relay)
        self._wakeups.fire(thread_id)
        try:
            async for event in events:
                if event.seq and event.seq > relay.last and (asked or isinstance(event, ApprovalDecided)):
                    # Other processes record decisions, so the run may skip their entries. Fill the gap, in order.
                    for stored in await off_loop(self._pipeline.thread_events, thread_id, relay.last):
                        if stored.seq and stored.seq < event.seq:
                            relay.put(stored)
                asked = asked or isinstance(event, ApprovalRequested)
                relay.put(event)
        finally:
            relay.close()
            if self.relays.get(thread_id) is relay:
                del self.relays[thread_id]
            if asked:
                self._wakeups.fire(INBOX)
                self._on_pause()

    def _resumption(self, run_id: str) -> RunStart | None:
        """The journal's `run_start` for this resumption, or `None` if there was nothing to resume."""
        marks = (e for e in reversed(self._pipeline.run_events(run_id)) if isinstance(e, RunStart | RunEnd | RunError))
        last = next(marks)
        return last if isinstance(last, RunStart) else None
