"""What the routes of one app share, and the work that goes on between requests."""

import asyncio
import contextvars
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from signoff.gate.approvals.expiry import expire
from signoff.persistence.database import Sql
from signoff.pipeline.pipeline import AgentPipeline
from signoff.runs.jobs import for_workers
from signoff.runs.recovery import Recovery
from signoff.server import thread_names
from signoff.server.launcher import Launcher
from signoff.server.notices import Channel, announce
from signoff.server.scope import Scope, reading
from signoff.server.users import Login, token_login
from signoff.server.wakeups import INBOX, Wakeups
from signoff.threads import off_loop

if TYPE_CHECKING:
    from signoff.server.dispatcher import Dispatcher

T = TypeVar("T")


class Service:
    """A pipeline, being served."""

    def __init__(self, pipeline: AgentPipeline, login: Login | None, channels: list[Channel], workers: bool) -> None:
        self.pipeline, self.database = pipeline, pipeline.database
        self.database.install("server", "checkpoints")
        self.uses_tokens = login is None
        self.login: Login = login or partial(token_login, self.database)
        self.wakeups = Wakeups()
        self.launcher: Launcher = Launcher(pipeline, self.wakeups, lambda: self.recovery.nudge())
        self.recovery = Recovery(self.launcher.recoverable, self.launcher.recover)
        self.dispatcher: Dispatcher | None = None
        """With one, new turns go to the workers."""
        if workers:
            for_workers(self.database)  # says what is missing, where the import below would only fail
            from signoff.server import dispatcher

            self.dispatcher = dispatcher.Dispatcher(pipeline, self.wakeups)
        self.closing = False
        self._channels = channels
        self._tasks: list[asyncio.Task[None]] = []

    async def read(self, scope: Scope, query: Callable[[Sql], T]) -> T:
        """Run a query off the loop, on the rows that a person sees. Threads come back under their names."""

        def run() -> T:
            expire(self.database)
            with reading(self.database, scope) as sql:
                return thread_names.shown(sql, scope.tenant, query(sql))

        return await off_loop(run)

    def changed(self, *thread_ids: str) -> None:
        """Have open streams and recovery look now at what a request has just written."""
        self.wakeups.fire(INBOX, *thread_ids)
        self.recovery.nudge()

    def start(self) -> None:
        """Begin the background work, unless it is under way. A mounted app gets no lifespan, so requests call this."""
        if self._tasks and not self._tasks[0].done():
            return
        self.closing = False
        work = [self.recovery.run()]
        if self.dispatcher:
            work.append(self.dispatcher.listen())
        work += [announce(channel, self.database, self.wakeups) for channel in self._channels]
        self._tasks = [asyncio.create_task(each, context=contextvars.Context()) for each in work]
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(previous := signal.getsignal(number)):
                    signal.signal(number, partial(self._on_signal, previous))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await off_loop(lambda: self.pipeline.runner)  # the slow imports, before anyone waits for them
        self.start()
        try:
            yield
        finally:
            self.closing = True
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self.launcher.close()

    def _on_signal(self, previous: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        # An ASGI server tells the app to shut down only once its responses are over, and a stream may never be.
        self.closing = True
        previous(number, frame)
