"""The record of committed writes: listing, showing, exporting, and asking for an undo."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from signoff.approvals import Change
from signoff.errors import InvalidInputError
from signoff.gate.receipts import store as receipts
from signoff.gate.receipts.export import Format, export
from signoff.limits import MAX_PAGE, MAX_QUERY_CHARS
from signoff.persistence.database import Sql
from signoff.receipts import Receipt
from signoff.results import CallResult
from signoff.server import follow_ups
from signoff.server.bodies import BoundedRoute
from signoff.server.routes import caller, stored_id
from signoff.server.schemas import MAX_REASON_CHARS, Id, Page, PageSize
from signoff.server.scope import reading
from signoff.threads import off_loop
from signoff.tools.arguments import parse_arguments

router = APIRouter(prefix="/api/receipts", tags=["receipts"], route_class=BoundedRoute)
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}


class ReceiptWithRows(Receipt):
    """A receipt, and a page of its rows. `counts` says how many there are in all."""

    rows: list[Change] = Field(serialization_alias="changes")
    next: int | None
    """Pass it as `offset` to get the next rows. `null` on the last page."""
    follow_up_outcomes: list[follow_ups.FollowUpOutcome]


class UndoRequest(BaseModel):
    """`keep` names tables to leave as they are. The approver sees `reason`."""

    model_config = ConfigDict(extra="forbid")

    keep: list[Id] = Field(default=[], max_length=MAX_PAGE)
    reason: str | None = Field(default=None, max_length=MAX_REASON_CHARS)


async def _filters(
    tool: Id | None = None,
    user: Id | None = None,
    approver: Id | None = None,
    tenant: Id | None = None,
    thread_id: Id | None = None,
    table: Id | None = None,
    row: Annotated[str | None, Query(max_length=MAX_QUERY_CHARS, description="A row's key, as a JSON object.")] = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> dict[str, Any]:
    try:
        key = None if row is None else parse_arguments(row)
    except InvalidInputError:
        raise InvalidInputError("`row` must be a JSON object.", hint='Write row={"id": 7}.') from None
    who = {"user": user, "approver": approver, "tenant": tenant, "thread_id": thread_id}
    return {**who, "tool": tool, "table": table, "row": key, "since": since, "until": until}


_Filters = Annotated[dict[str, Any], Depends(_filters)]


@router.get("")
async def list_receipts(
    request: Request, filters: _Filters, limit: PageSize = 50, after: Id | None = None
) -> Page[Receipt]:
    """Committed writes, newest first, without their rows. `row` goes with `table`."""
    service, user = caller(request)
    found = await service.read(user.scope, lambda sql: _page(request, sql, filters, limit + 1, after))
    return Page[Receipt].of(found, limit, lambda receipt: receipt.id)


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses={200: {"content": {kind: {"schema": {"type": "string"}} for kind in _MEDIA_TYPES.values()}}},
)
async def export_receipts(request: Request, filters: _Filters, format: Format = "csv") -> StreamingResponse:
    """Every receipt that matches, as a file with a line for each changed row."""
    service, user = caller(request)

    def page(limit: int, after: str | None) -> list[Receipt]:
        with reading(service.database, user.scope) as sql:
            return _page(request, sql, filters, limit, after)

    headers = {"Content-Disposition": f'attachment; filename="receipts.{format}"'}
    return StreamingResponse(await off_loop(export, page, format), media_type=_MEDIA_TYPES[format], headers=headers)


@router.get("/{id}")
async def get_receipt(
    request: Request, id: Id, limit: PageSize = MAX_PAGE, offset: Annotated[int, Query(ge=0)] = 0
) -> ReceiptWithRows:
    """A receipt, with `limit` of its rows from `offset` on."""
    receipt, end = await _visible(request, id), offset + limit
    rows = await off_loop(lambda: list(receipt.changes[offset:end]))
    service, user = caller(request)
    followed = await service.read(user.scope, lambda sql: follow_ups.outcomes(sql, id)) if receipt.follow_ups else []
    next = end if end < len(receipt.changes) else None
    return ReceiptWithRows(**dict(receipt), rows=rows, next=next, follow_up_outcomes=followed)


@router.post("/{id}/undo")
async def undo_receipt(request: Request, id: Id, body: UndoRequest | None = None) -> CallResult:
    """Ask for the reverse of a write, in the name of the person who is logged in.

    The answer has the approval that it waits for, or the status `failed` and the rows that are in the way.
    """
    service, user = caller(request)
    await _visible(request, id)
    given, gate = body or UndoRequest(), service.pipeline.gate
    call = await off_loop(gate.undo, id, user=user.name, keep=given.keep, context=user.context, reason=given.reason)
    service.changed()
    return call


def _page(request: Request, sql: Sql, filters: dict[str, Any], limit: int, after: str | None) -> list[Receipt]:
    service, user = caller(request)
    filters = filters | {"thread_id": stored_id(sql, user, filters["thread_id"])}
    return receipts.page(sql, service.pipeline.gate.config, **filters, limit=limit, after=after)


async def _visible(request: Request, id: str) -> Receipt:
    """Someone else's receipt is refused as one that does not exist."""
    service, user = caller(request)
    return await service.read(user.scope, lambda sql: receipts.get(sql, service.pipeline.gate.config, id))
