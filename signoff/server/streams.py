"""Server-sent events: a thread's events, and changes to the inbox.

A thread's events have three sources. The journal has all that is stored. A `Relay` has the live events of a run in this
process, and a `Tail` those of a run on a worker. `thread_events` reads the journal up to where a live source begins,
follows that source until it closes, and returns to the journal. Where two sources overlap, the `Cursor` drops what the
client already has.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from signoff.errors import NotFoundError
from signoff.events import Event, RunEnd, RunError
from signoff.gate import claims
from signoff.persistence.database import Sql
from signoff.runs.journal import runs
from signoff.server.cursor import Cursor
from signoff.server.numbering import Numbering
from signoff.server.relay import Batches, Relay
from signoff.server.schemas import InboxChanged
from signoff.server.service import Service
from signoff.server.thread_names import NamedThread
from signoff.server.users import User, identify
from signoff.server.wakeups import INBOX
from signoff.threads import off_loop

_POLL_SECONDS = 0.5
_LOGIN_SECONDS = 1.0
_PING_SECONDS = 15.0
# SSE and JSON allow these as they are, but clients built on `splitlines` would end the line there.
_BREAKS = re.compile("[\x85\u2028\u2029]")


class EventStream(StreamingResponse):
    """Sends chunks until the client disconnects or its login ends.

    `chunks` must yield about every second, if only an empty string, since the checks run between chunks.
    """

    def __init__(self, request: Request, chunks: AsyncIterator[str]) -> None:
        super().__init__(
            self._while_connected(chunks), headers={"x-accel-buffering": "no"}, media_type="text/event-stream"
        )
        self._request = request
        self._disconnect: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Starlette's own method starts a task group to watch for a disconnect, which slows a short turn down.
        try:
            await self.stream_response(send)
        except OSError as error:  # how some ASGI servers report a disconnect
            raise ClientDisconnect from error
        finally:
            if self._disconnect:
                self._disconnect.cancel()

    async def _while_connected(self, chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        service: Service = self._request.app.state.service
        checked = sent = time.monotonic()
        async for chunk in chunks:
            now = time.monotonic()
            if now - checked >= _LOGIN_SECONDS:
                checked = now
                if not await self._is_connected(service):
                    return
            if chunk or now - sent >= _PING_SECONDS:
                sent = now
                yield chunk or ": ping\n\n"  # proxies close an idle connection
            if service.closing:
                return

    async def _is_connected(self, service: Service) -> bool:
        """Whether the client is still there, and its login is what it was."""
        request = self._request
        self._disconnect = self._disconnect or asyncio.create_task(self.listen_for_disconnect(request.receive))
        try:
            return await identify(service.login, request) == request.state.signoff_user and not self._disconnect.done()
        except HTTPException:
            return False


async def frames(service: Service, batches: Batches, cursor: Cursor, thread: NamedThread) -> AsyncIterator[str]:
    numbering = Numbering()

    def number(batch: list[Event]) -> list[Event]:
        with service.database.read() as sql:
            return numbering.apply(sql, batch)

    async for batch in batches:
        numbered = await off_loop(number, batch) if any(event.seq for event in batch) else batch
        unseen = (each for event in thread.shown(numbered) for each in cursor.advance(event))
        new = (f"id: {cursor}\ndata: {each.model_dump_json()}\n\n" for each in unseen)
        yield _BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(new))


async def thread_events(service: Service, thread_id: str, after: int, *, follow: bool) -> Batches:
    """A thread's events after the entry `after`, until it pauses or ends. With `follow` there is no end."""
    tails = service.dispatcher.tails if service.dispatcher else {}
    shown, position = None, 0
    while True:
        if (relay := service.launcher.relays.get(thread_id)) and await _is_current(service, thread_id, relay):
            if after < relay.first:
                yield await off_loop(_stored, service, thread_id, after, relay.first)
            async for batch in relay.read(after):
                yield batch
                after = max([after, *(event.seq or 0 for event in batch)])
                if not batch and not await _is_current(service, thread_id, relay):
                    break
        tail = tails.get(thread_id)  # taken first, so that the journal read below reaches the tail's start
        # Checked before the journal is read, so that the last read has all that the run did before it stopped.
        last_round = not follow and not await off_loop(_expects_events, service, thread_id)
        batch = await off_loop(_stored, service, thread_id, after)
        yield batch
        if last_round:
            return
        if batch:
            after = batch[-1].seq or after
        elif tail and tail.events and tail.after == after:  # not one of a deleted run
            shown, position = tail, position if tail is shown else 0
            async for batch in tail.read(position):
                position += len(batch)
                yield batch
        elif thread_id not in service.launcher.relays and tails.get(thread_id) is tail:
            await service.wakeups.wait(thread_id, _POLL_SECONDS)


async def _is_current(service: Service, thread_id: str, relay: Relay) -> bool:
    """False for a run that was cancelled or deleted while its tool is still at work. Its relay is then set aside."""

    def goes_on() -> bool:
        with service.database.read() as sql:
            query = "SELECT 1 FROM signoff_runs WHERE id = ? AND status != 'cancelled'"
            return bool(sql.execute(query, (relay.run_id,)).fetchall())

    if await off_loop(goes_on):
        return True
    if service.launcher.relays.get(thread_id) is relay:
        del service.launcher.relays[thread_id]
    return False


async def while_kept(service: Service, run_id: str, batches: Batches) -> Batches:
    """Raise `NotFoundError` once this run is deleted, and before any event of a later conversation under its id."""

    def check() -> None:
        with service.database.read() as sql:
            runs.get(sql, run_id)

    known, checked = {run_id}, time.monotonic()
    async for batch in batches:
        run_ids = {event.run_id for event in batch}
        if not run_ids <= known or time.monotonic() - checked >= _POLL_SECONDS:
            await off_loop(check)
            known, checked = run_ids or known, time.monotonic()
        yield batch


async def until_deleted(thread: NamedThread, chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    """End a stream with the event `deleted` if its thread is."""
    try:
        async for chunk in chunks:
            yield chunk
    except NotFoundError:
        yield f"event: deleted\ndata: {json.dumps({'type': 'thread_deleted', 'thread_id': thread.name})}\n\n"


async def run_events(service: Service, thread_id: str, run_id: str, after: int) -> Batches:
    """The events of a run that the workers have, up to its first pause or its end."""
    async for batch in thread_events(service, thread_id, after, follow=False):
        own = [event for event in batch if event.run_id == run_id]
        ends = [index for index, event in enumerate(own) if isinstance(event, RunEnd | RunError)]
        yield own[: ends[0] + 1] if ends else own
        if ends:
            return


async def inbox_changes(service: Service, user: User) -> AsyncIterator[str]:
    known = None
    while True:
        state = await service.read(user.scope, _inbox_state)
        yield "" if state == known else f"data: {InboxChanged(open=state[0]).model_dump_json()}\n\n"
        known = state
        await service.wakeups.wait(INBOX, 2 * _POLL_SECONDS)


def _inbox_state(sql: Sql) -> tuple[int, ...]:
    """How many approvals are open, then numbers that change when one is opened, voted on or closed."""
    query = """SELECT count(*), coalesce(sum(a.seq), 0),
        coalesce(sum((SELECT count(*) FROM signoff_decisions WHERE approval_id = a.id)), 0)
        FROM signoff_approvals a WHERE a.state = 'open'"""
    return tuple(map(int, sql.execute(query).fetchall()[0]))


def _stored(service: Service, thread_id: str, after: int, before: int | None = None) -> list[Event]:
    """Events in the order of their entries, even where the runs of two subgraphs overlap."""
    groups: dict[int, list[Event]] = {}
    group: list[Event] = []
    for event in service.pipeline.thread_events(thread_id, after):
        group.append(event)
        if event.seq:
            groups[event.seq], group = group, []
    return [event for seq in sorted(groups) if before is None or seq < before for event in groups[seq]]


def _expects_events(service: Service, thread_id: str) -> bool:
    """Whether more events will come with no action by a person: a run is running, queued or about to be resumed."""
    with service.database.read() as sql:
        waiting = runs.next_queued(sql, thread_id)
        unfinished = [runs.load(sql, run.id) for run in runs.unfinished(sql, thread_id)]
    if waiting and not unfinished:
        return True
    return any(
        claims.is_live(service.database, log.run.owner)
        or not (log.open_approvals or log.run.checkpoint_ns or service.recovery.is_stuck(thread_id))
        for log in unfinished
    )
