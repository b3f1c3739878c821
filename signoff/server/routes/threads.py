"""Conversations: sending a message, reading the events, and stopping or erasing."""

from typing import Annotated

from fastapi import APIRouter, Header, Request
from fastapi.responses import StreamingResponse

from signoff.crm.managers.settings import AgentPresetManager
from signoff.errors import InvalidInputError, NotAllowedError, NotFoundError, ThreadBusyError
from signoff.limits import check_message
from signoff.persistence.database import Sql
from signoff.pipeline.agent import Agent
from signoff.results import AgentPipelineResult
from signoff.runs.journal import runs
from signoff.server import numbering, ownership, repeats, streams, thread_names
from signoff.server.bodies import BoundedRoute
from signoff.server.cursor import Cursor
from signoff.server.relay import Batches
from signoff.server.routes import caller, stream_of
from signoff.server.schemas import Id, Message, Page, PageSize, Search
from signoff.server.scope import Scope, reading
from signoff.server.thread_names import NamedThread
from signoff.threads import off_loop
from signoff.tools.ready_made import READY_MADE_PRESETS

router = APIRouter(prefix="/api/threads", tags=["threads"], route_class=BoundedRoute)


@router.post("/{thread_id:path}/runs", response_class=StreamingResponse, responses=stream_of("Event"))
async def start_run(
    request: Request, thread_id: Id, message: Message, idempotency_key: Annotated[Id | None, Header()] = None
) -> StreamingResponse:
    """Start a turn, and stream its events up to a pause or the end. The run goes on if the client leaves.

    A message with an `Idempotency-Key` that the thread has had starts nothing, and gets that turn's events again.
    """
    service, user = caller(request)
    thread, agent = await off_loop(_prepare, request, thread_id, message)
    key = repeats.input_key(idempotency_key)

    async def repeated() -> Batches | None:
        sent = await off_loop(repeats.find, service.database, thread.id, key, message) if idempotency_key else None
        return streams.run_events(service, thread.id, *sent) if sent else None

    async def start() -> Batches:
        if agent:
            return await service.launcher.start(agent, message.text, thread.id, user, key)
        assert service.dispatcher is not None
        sent = await off_loop(service.dispatcher.submit, message.apid, message.text, thread.id, user, key)
        return streams.run_events(service, thread.id, *sent)

    try:
        batches = await repeated() or await start()
    except ThreadBusyError:
        if not (again := await repeated()):  # the first of two may have begun just now
            raise
        batches = again
    return streams.EventStream(request, streams.frames(service, batches, Cursor(), thread))


@router.get("/{thread_id:path}/events", response_class=StreamingResponse, responses=stream_of("Event"))
async def thread_events(
    request: Request,
    thread_id: Id,
    follow: bool = False,
    after: str | None = None,
    last_event_id: Annotated[str | None, Header()] = None,
) -> StreamingResponse:
    """The thread's events after `Last-Event-ID`, or else after `after`, or else from its start.

    The stream ends when the thread has ended its run or waits for a person. With `follow` it stays open.
    If the thread is deleted, its last event is named `deleted`.
    """
    (service, user), thread = caller(request), await _require_visible(request, thread_id)

    def locate(sql: Sql) -> tuple[str, Cursor, int]:
        run_id, cursor = runs.require_latest(sql, thread.id).id, Cursor(last_event_id or after)
        entry = numbering.entry_at(sql, thread.id, cursor.seq)
        # An id from a conversation that has been erased since says nothing about this one.
        return (run_id, cursor, entry[0]) if entry and cursor.is_in(entry[1]) else (run_id, Cursor(), 0)

    run_id, cursor, seq = await service.read(user.scope, locate)
    batches = streams.while_kept(service, run_id, streams.thread_events(service, thread.id, seq, follow=follow))
    return streams.EventStream(request, streams.until_deleted(thread, streams.frames(service, batches, cursor, thread)))


@router.post("/{thread_id:path}/cancel")
async def cancel_run(request: Request, thread_id: Id) -> AgentPipelineResult:
    """End the thread's unfinished run, and close its approvals. What has committed stays.

    For someone else's run, it takes every role that those approvals name.
    """
    (service, user), thread = caller(request), await _require_visible(request, thread_id)

    def is_own(sql: Sql) -> bool:
        run = runs.require_latest(sql, thread.id)
        return ownership.owns(sql, user, thread.id) or (run.requested_by, run.tenant) == (user.name, user.tenant)

    roles = None if await service.read(user.scope, is_own) else user.roles
    result = await off_loop(service.pipeline.cancel, thread.id, roles=roles)
    service.changed(thread.id)
    return thread.shown(result)


@router.post("/{thread_id:path}/resume", status_code=202)
async def resume_run(request: Request, thread_id: Id) -> AgentPipelineResult:
    """Try a failed run again. The server resumes decided and interrupted runs by itself."""
    service, thread = caller(request)[0], await _require_visible(request, thread_id)
    if service.dispatcher is None or not await off_loop(service.dispatcher.retry, thread.id):
        await service.launcher.resume(thread.id)
    return thread.shown(await off_loop(service.pipeline.status, thread.id))


@router.get("")
async def list_threads(
    request: Request, mine: bool = False, search: Search = "", limit: PageSize = 50, after: Id | None = None
) -> Page[ownership.Thread]:
    """Threads, the latest first. An approver gets everyone's in their tenant, unless they ask for `mine`.

    `search` keeps those that have each of its words in one of the user's messages.
    """
    service, user = caller(request)
    scope = Scope(user.tenant, user.name) if mine else user.scope
    found = await service.read(scope, lambda sql: ownership.page(sql, limit=limit + 1, after=after, search=search))
    return Page[ownership.Thread].of(found, limit, lambda thread: thread.run_id)


@router.get("/{thread_id:path}")
async def get_thread(request: Request, thread_id: Id) -> ownership.Thread:
    (service, user), thread = caller(request), await _require_visible(request, thread_id)
    return (await service.read(user.scope, lambda sql: ownership.page(sql, limit=1, thread_id=thread.id)))[0]


@router.delete("/{thread_id:path}", status_code=204)
async def delete_thread(request: Request, thread_id: Id) -> None:
    """Erase one's own conversation. Its approvals stay, as the record of who decided what."""
    (service, user), thread = caller(request), await _require_visible(request, thread_id)
    if not await service.read(user.scope, lambda sql: ownership.owns(sql, user, thread.id)):
        raise _not_yours(thread_id)
    await off_loop(service.pipeline.delete_thread, thread.id)
    service.changed(thread.id)


async def _require_visible(request: Request, name: str) -> NamedThread:
    """Raise for a thread that the caller may not see, just as for one that does not exist."""
    service, user = caller(request)

    def find(sql: Sql) -> NamedThread:
        thread = request.state.signoff_thread = thread_names.find(sql, user.tenant, name)
        runs.require_latest(sql, thread.id)
        return thread

    return await service.read(user.scope, find)


def _prepare(request: Request, name: str, message: Message) -> tuple[NamedThread, Agent | None]:
    """Reserve the thread, and return it with the agent, or with `None` if the workers will run the turn."""
    service, user = caller(request)
    # All checks come first, so that a refused message reserves no thread.
    if not check_message(message.text).strip():
        raise InvalidInputError("The message is empty.")
    if message.after_run:
        with reading(service.database, user.scope) as sql:
            if not runs.exists(sql, message.after_run):
                raise NotFoundError(f"Thread {name!r} has been deleted.", hint="Send the message to a new thread.")
    # A ready-made preset is served only once it is stored, or any user could read every table by naming `sql`.
    if service.dispatcher or message.apid in READY_MADE_PRESETS:
        presets = service.pipeline.runner.resolver.manager or AgentPresetManager(service.database)
        presets.require_agent_preset(message.apid)
    agent = None if service.dispatcher else service.pipeline.agent(message.apid)
    thread, is_own = ownership.claim(service.database, user, name)
    request.state.signoff_thread = thread
    if is_own:
        return thread, agent
    with reading(service.database, user.scope) as sql:
        for run in runs.unfinished(sql, thread.id):
            raise run.busy()
    raise _not_yours(name)


def _not_yours(thread_id: str) -> NotAllowedError:
    return NotAllowedError(f"Thread {thread_id!r} is someone else's.", hint="Start a thread with a new id.")
