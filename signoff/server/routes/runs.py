"""The history: runs, their events, their cost, and the stored presets."""

from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request

from signoff.crm.managers.settings import AgentPresetManager
from signoff.persistence.database import Sql
from signoff.results import AgentPipelineResult, RunStatus, Spending
from signoff.runs.journal import runs, spending, views
from signoff.server.numbering import Numbering
from signoff.server.routes import caller, stored_id
from signoff.server.schemas import Event, Id, Moment, Page, PageSize, Preset, Search
from signoff.threads import off_loop

router = APIRouter(prefix="/api", tags=["runs"])


@router.get("/runs")
async def list_runs(
    request: Request,
    status: RunStatus | None = None,
    thread_id: Id | None = None,
    apid: Id | None = None,
    user: Id | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    search: Search = "",
    limit: PageSize = 50,
    after: Id | None = None,
) -> Page[AgentPipelineResult]:
    """Runs, newest first. `search` looks for each word in the user's message, or as the thread's or run's id."""
    service, person = caller(request)
    filters: dict[str, Any] = {"status": status and status.value, "apid": apid, "search": search}
    filters |= {"user": user, "since": since, "until": until}

    def page(sql: Sql) -> list[AgentPipelineResult]:
        found = runs.page(sql, limit=limit + 1, after=after, thread_id=stored_id(sql, person, thread_id), **filters)
        return [views.result_of(runs.load(sql, run.id)) for run in found]

    return Page[AgentPipelineResult].of(await service.read(person.scope, page), limit, lambda run: run.run_id)


@router.get("/runs/{run_id}")
async def get_run(request: Request, run_id: Id) -> AgentPipelineResult:
    service, user = caller(request)
    return await service.read(user.scope, lambda sql: views.result_of(runs.load(sql, run_id)))


@router.get("/runs/{run_id}/events")
async def run_events(request: Request, run_id: Id) -> list[Event]:
    """A run's events so far, rebuilt from the journal."""
    service, user = caller(request)

    def replay(sql: Sql) -> list[Event]:
        return list(map(Event, Numbering().apply(sql, list(views.replay(runs.load(sql, run_id))))))

    return await service.read(user.scope, replay)


@router.get("/usage")
async def usage(
    request: Request,
    by: Literal["day", "preset", "thread"] = "day",
    days: Annotated[int, Query(ge=1, le=3660)] = 30,
    thread_id: Id | None = None,
    apid: Id | None = None,
) -> list[Spending]:
    """Tokens and cost of the last `days` UTC days, today included, summed by group and currency."""
    service, user = caller(request)
    since = datetime.combine(datetime.now(UTC) - timedelta(days=days - 1), time(), UTC)
    return await service.read(
        user.scope,
        lambda sql: spending.summed(sql, by, thread_id=stored_id(sql, user, thread_id), apid=apid, since=since),
    )


@router.get("/presets")
async def list_presets(request: Request) -> list[Preset]:
    """The stored presets."""
    pipeline = caller(request)[0].pipeline
    stored = await off_loop(
        lambda: (pipeline.runner.resolver.manager or AgentPresetManager(pipeline.database)).list_agent_preset()
    )
    return [Preset.model_validate(preset, from_attributes=True) for preset in stored]
