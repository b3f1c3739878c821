"""Queueing runs for the workers, and receiving their live events, which are not in the journal yet."""

import asyncio
import time
from collections.abc import Iterable

import psycopg

from signoff.events import Event, StepStart, ToolStart
from signoff.logs import get_logger
from signoff.pipeline.pipeline import AgentPipeline
from signoff.pipeline.submitting import submit
from signoff.runs.jobs import for_workers
from signoff.runs.journal import queued, runs
from signoff.runs.live import CHANNEL, News
from signoff.runs.requester import Requester
from signoff.server.relay import Batches
from signoff.server.users import User
from signoff.server.wakeups import Wakeups
from signoff.threads import off_loop

_log = get_logger("signoff.server")
_POLL_SECONDS = 0.5
_MAX_TAILS = 2_000


class Tail:
    """A thread's live events since the journal entry `after`. The next entry will hold all of them again."""

    def __init__(self, after: int, wakeups: Wakeups) -> None:
        self.after = after
        self.events: list[Event] = []
        self.closed = False
        self._wakeups = wakeups

    async def read(self, position: int) -> Batches:
        """Yield events from `position` on, until the tail closes or it is time to read the journal again."""
        deadline = time.monotonic() + _POLL_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            if fresh := self.events[position:]:
                position += len(fresh)
                yield fresh
            elif self.closed:
                return
            else:
                await self._wakeups.wait(self, left)


class Dispatcher:
    """The server's side of the workers."""

    def __init__(self, pipeline: AgentPipeline, wakeups: Wakeups) -> None:
        self.tails: dict[str, Tail] = {}
        """By thread id, the least recently updated first."""
        self._pipeline, self._database, self._wakeups = pipeline, for_workers(pipeline.database), wakeups

    def submit(self, apid: str, text: str, thread_id: str, user: User, input_key: str) -> tuple[str, int]:
        """Queue a turn, unless the thread is busy. Returns the run's id, and the thread's last entry before the run."""
        with self._database.read() as sql:
            for run in filter(None, [runs.next_queued(sql, thread_id), *runs.unfinished(sql, thread_id)]):
                raise run.busy()
            after = queued.last_entry(sql, thread_id)
        resolver = self._pipeline.runner.resolver
        result = submit(
            self._pipeline.database,
            apid,
            text,
            thread_id,
            Requester.checked(**user.requester),
            manager=resolver.manager,
            max_tool_rounds=resolver.max_tool_rounds,
            streamed=True,
            input_key=input_key,
        )
        return result.run_id, after

    def retry(self, thread_id: str) -> bool:
        """Queue a failed run again. Returns whether the thread's latest run was submitted to the workers."""
        with self._database.write(durable=True) as sql:
            run = runs.require_latest(sql, thread_id)
            if run.submitted and run.status == "failed":
                queued.reopen(sql, run)
        return bool(run.submitted)

    async def listen(self) -> None:
        """Receive the workers' news, and reconnect if need be. Meanwhile, streams read the journal alone."""
        while True:
            try:
                with await off_loop(self._database.connect) as connection:
                    [(channel,)] = await off_loop(connection.execute, f"SELECT {CHANNEL}")
                    await off_loop(connection.execute, f"LISTEN {channel}")
                    while True:
                        heard = connection.notifies(timeout=_POLL_SECONDS, stop_after=1)
                        self._receive(await off_loop(list, (each.payload for each in heard)))
            except psycopg.Error as error:
                _log.warning("Cannot hear the workers: %s", " ".join(str(error).split()))
                self.tails.clear()  # they have missed news
                await asyncio.sleep(1)

    def _receive(self, payloads: Iterable[str]) -> None:
        for news in filter(None, map(News.parse, payloads)):
            tail = self.tails.pop(news.thread_id, None)
            if tail is None or tail.after != news.after or news.event is None:
                earlier, tail = tail, Tail(news.after, self._wakeups)
                if earlier:
                    earlier.closed = True
                    self._wakeups.fire(earlier)
                if earlier and news.ended:
                    started = (event for event in earlier.events if isinstance(event, ToolStart))
                    tail.events += (event for event in started if event.call_id != news.ended)
            self.tails[news.thread_id] = tail
            if news.event and (tail.events or isinstance(news.event, StepStart | ToolStart)):
                tail.events.append(news.event)  # text is dropped if the start of its step was missed
            self._wakeups.fire(tail, news.thread_id)
            if len(self.tails) > _MAX_TAILS:
                del self.tails[next(iter(self.tails))]
