"""Server-sent events: a thread's events from the journal and from live runs, and news of the inbox."""

import re
import time
from collections.abc import AsyncIterator

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse

from signoff.events import Event
from signoff.persistence import notices
from signoff.persistence.journal import claims, runs
from signoff.server.cursor import Cursor
from signoff.server.pulse import INBOX
from signoff.server.relay import Batches
from signoff.server.schemas import InboxChanged
from signoff.server.service import Service
from signoff.server.users import User, identify
from signoff.threads import off_loop

_POLL_SECONDS = 0.5
_LOGIN_SECONDS = 1.0
_PING_SECONDS = 15.0
# SSE and JSON allow these as they are, but clients built on `splitlines` would end the line there.
_BREAKS = re.compile("[\x85\u2028\u2029]")


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


def respond(request: Request, chunks: AsyncIterator[str]) -> EventStream:
    return EventStream(_while_welcome(request, chunks), headers={"x-accel-buffering": "no"})


async def frames(batches: Batches, cursor: Cursor) -> AsyncIterator[str]:
    async for batch in batches:
        new = (f"id: {cursor}\ndata: {each.model_dump_json()}\n\n" for event in batch for each in cursor.advance(event))
        yield _BREAKS.sub(lambda found: f"\\u{ord(found[0]):04x}", "".join(new))


async def thread_events(service: Service, thread_id: str, after: int, *, follow: bool) -> Batches:
    """A thread's events after an entry, until it comes to rest, or with `follow` for as long as they are read."""
    while True:
        if relay := service.launcher.relays.get(thread_id):
            if after < relay.first:
                yield await off_loop(_stored, service, thread_id, after, relay.first)
            async for batch in relay.read(after):
                yield batch
            after = max(after, relay.last)
        # In this order: whatever a thread did before it came to rest is then in the journal.
        last_round = not follow and not await off_loop(_is_moving, service, thread_id)
        batch = await off_loop(_stored, service, thread_id, after)
        yield batch
        if last_round:
            return
        if batch:
            after = batch[-1].seq or after
        elif thread_id not in service.launcher.relays:
            await service.pulse.wait(thread_id, _POLL_SECONDS)


async def inbox_changes(service: Service, user: User) -> AsyncIterator[str]:
    known = None
    while True:
        state = await service.read(user.scope, notices.inbox_state)
        yield "" if state == known else f"data: {InboxChanged(open=state[0]).model_dump_json()}\n\n"
        known = state
        await service.pulse.wait(INBOX, 2 * _POLL_SECONDS)


def _stored(service: Service, thread_id: str, after: int, before: int | None = None) -> list[Event]:
    """Events in the order of their entries, even where the runs of two subgraphs overlap."""
    groups: dict[int, list[Event]] = {}
    group: list[Event] = []
    for event in service.pipeline.thread_events(thread_id, after):
        group.append(event)
        if event.seq:
            groups[event.seq], group = group, []
    return [event for seq in sorted(groups) if before is None or seq < before for event in groups[seq]]


def _is_moving(service: Service, thread_id: str) -> bool:
    """Whether more events will come without anyone's doing: a run is under way, queued, or about to be resumed."""
    with service.database.read() as sql:
        if runs.page(sql, limit=1, status="queued", thread_id=thread_id):
            return True
        unfinished = [runs.load(sql, run.id) for run in runs.unfinished(sql, thread_id)]
    return any(
        claims.is_live(service.database, log.run.owner)
        or not (log.open_approvals or log.run.checkpoint_ns or service.recovery.is_stuck(thread_id))
        for log in unfinished
    )


async def _while_welcome(request: Request, chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    """Pass chunks on until the server stops or the login is no longer what it was, and keep proxies from hanging up."""
    service: Service = request.app.state.service
    checked = sent = time.monotonic()
    async for chunk in chunks:
        now = time.monotonic()
        if now - checked >= _LOGIN_SECONDS:
            checked = now
            if not await _is_logged_in(service, request):
                return
        if chunk or now - sent >= _PING_SECONDS:
            sent = now
            yield chunk or ": ping\n\n"
        if service.closing:
            return


async def _is_logged_in(service: Service, request: Request) -> bool:
    try:
        return bool(await identify(service.login, request) == request.state.signoff_user)
    except HTTPException:
        return False
