"""The inbox: what waits, what was decided, and deciding as the person who is logged in."""

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse

from signoff.approvals.decisions import Ballot, cast
from signoff.persistence.journal import approvals
from signoff.questions import Approval
from signoff.server import streams
from signoff.server.routes import caller, stream_of
from signoff.server.schemas import Approve, ApproveBatch, Id, Page, PageSize, Reject
from signoff.threads import off_loop
from signoff.tools.arguments import parse_arguments

router = APIRouter(prefix="/api/approvals", tags=["approvals"])


@router.get("")
async def list_approvals(
    request: Request, thread_id: Id | None = None, limit: PageSize = 50, after: Id | None = None
) -> Page[Approval]:
    """The open approvals, oldest first."""
    return await _page(request, True, thread_id, limit, after)


@router.get("/history")
async def approval_history(
    request: Request, thread_id: Id | None = None, limit: PageSize = 50, after: Id | None = None
) -> Page[Approval]:
    """Approvals in any state, with their decisions, newest first."""
    return await _page(request, False, thread_id, limit, after)


@router.get("/events", response_class=StreamingResponse, responses=stream_of("InboxChanged"))
async def inbox_events(request: Request) -> StreamingResponse:
    """One event now, and one whenever the open approvals change, in whichever process. The stream stays open."""
    return streams.respond(request, streams.inbox_changes(*caller(request)))


@router.post("/batch")
async def approve_batch(request: Request, vote: ApproveBatch) -> list[Approval]:
    """Vote for all of these or none. Approvals of the tier `single` are refused."""
    user, digests = caller(request)[1], vote.digests or {}
    ballots = [
        Ballot(approval_id=id, verdict="approve", by=user.name, roles=user.roles, digest=digests.get(id), in_batch=True)
        for id in dict.fromkeys(vote.ids)
    ]
    return await _cast(request, *ballots)


@router.get("/{id}")
async def get_approval(request: Request, id: Id) -> Approval:
    service, user = caller(request)
    return await service.read(user.scope, lambda sql: approvals.get(sql, id).approval)


@router.post("/{id}/approve")
async def approve(request: Request, id: Id, vote: Approve | None = None) -> Approval:
    """Vote for a call. The server resumes its run once every question of the round is closed.

    After an edit of a database tool's call, the answer is a new approval, which shows the new rows.
    """
    user, vote = caller(request)[1], vote or Approve()
    # FastAPI's parser rounds long decimals to floats.
    args = vote.args and (await off_loop(parse_arguments, (await request.body()).decode(errors="replace")))["args"]
    ballot = Ballot(
        approval_id=id,
        verdict="approve",
        by=user.name,
        roles=user.roles,
        args=args,
        reason=vote.reason,
        digest=vote.digest,
    )
    return (await _cast(request, ballot))[0]


@router.post("/{id}/reject")
async def reject(request: Request, id: Id, vote: Reject | None = None) -> Approval:
    """Refuse a call. The model is told the reason."""
    user, reason = caller(request)[1], vote.reason if vote else None
    ballot = Ballot(approval_id=id, verdict="reject", by=user.name, roles=user.roles, reason=reason)
    return (await _cast(request, ballot))[0]


async def _page(
    request: Request, pending: bool, thread_id: str | None, limit: int, after: str | None
) -> Page[Approval]:
    service, user = caller(request)
    found = await service.read(
        user.scope, lambda sql: approvals.page(sql, pending=pending, thread_id=thread_id, limit=limit + 1, after=after)
    )
    return Page[Approval].of(found, limit, lambda approval: approval.id)


async def _cast(request: Request, *ballots: Ballot) -> list[Approval]:
    service, user = caller(request)
    user.require_approver()
    decided = await off_loop(cast, service.database, ballots, lambda log: service.pipeline.runner.gate_of(log))
    service.changed(*(approval.thread_id for approval in decided))
    return decided
