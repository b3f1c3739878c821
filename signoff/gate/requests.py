"""A direct request's round: storing it under its key, claiming it, and waiting while another process has it."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from signoff.approvals import Approval
from signoff.backoff import backoff
from signoff.errors import AgentPipelineError, DatabaseBusyError
from signoff.gate import claims, running, store, telling
from signoff.gate.approvals.expiry import read_current
from signoff.gate.config import GateConfig
from signoff.gate.hosts import DirectHost
from signoff.gate.keys import results_of
from signoff.gate.planning import Planner
from signoff.gate.records import Result
from signoff.gate.rounds import Call, Round, StoredApproval
from signoff.logs import get_logger
from signoff.persistence.database import Sql
from signoff.results import CallResult
from signoff.secrets import USUAL

WAIT_SECONDS = 600.0
"""How long a caller waits for another process's work on the same key."""

_log = get_logger("signoff")


class DirectCaller:
    """One call of `request` or `resume`. It has no reader of events, so most of `Caller` does nothing."""

    planner: Planner
    several: bool
    """Whether the round that `go_on` found came from `request_all`."""

    def __init__(
        self,
        config: GateConfig,
        loop: asyncio.AbstractEventLoop | None = None,
        cancelled: Callable[[], bool] = bool,
    ) -> None:
        self.claim: str | None = None
        self.loop = loop
        self.values: dict[str, Any] = {}
        self._config, self._database, self._cancelled = config, config.database, cancelled
        self.followed: dict[str, CallResult] = {}
        """Where each follow-up of the round's calls stands, by its key."""

    def begin(self, round: Round, digest: str, several: bool, origin: store.Origin | None = None) -> bool:
        """Store a new round and take it as far as it can go. Returns false if it must be read again."""
        for call in round.calls.values():
            self._config.tools.find(call.tool)  # before the key is used up, since another process may have the tool
        round.guards = self._config.guards

        def insert(sql: Sql, claim: str) -> Round | None:
            round.stored = store.insert(sql, round, store.Request(round.id, digest, several, claim), origin)
            return round if round.stored else None

        if began := self._work_on(insert):
            self._follow_up(round)
        return began

    def go_on(self, key: str, tenant: str | None, *, wait: bool = True) -> Round:
        """Take a stored round as far as it can go, and return it. Without `wait`, leave it to a live owner."""
        round = self._go_on(key, tenant, wait)
        self._follow_up(round)
        return round

    def _follow_up(self, round: Round) -> None:
        results = (call.result for call in round.calls.values())
        self.followed = make_follow_ups(self._config, results, round.tenant, self.loop, self._cancelled)

    def _go_on(self, key: str, tenant: str | None, wait: bool) -> Round:
        deadline = time.monotonic() + WAIT_SECONDS
        for looks in itertools.count(1):
            request, round = read_current(self._database, partial(_read, key, tenant), _open_approvals)
            self.several = request.several
            if round is None or not claims.is_live(self._database, request.owner):
                # A round that is at rest and still `ready` lost its owner just before the release.
                if round and round.at_rest and not request.ready:
                    return round
                if self._work_on(partial(_take, request)):
                    return self.planner.round
            elif round.at_rest or not wait or self.stopping:
                return round
            elif time.monotonic() > deadline:
                break
            else:
                time.sleep(backoff(looks, first=0.002, longest=0.1))
        raise DatabaseBusyError(
            f"Another process has been working on the call {key!r} for {WAIT_SECONDS:g} seconds.",
            hint="Ask again later. If that process is frozen, end it, and the next request takes the call over.",
        )

    def _work_on(self, take: Callable[[Sql, str], Round | None]) -> bool:
        """Claim a round, take it forward, and release it. Returns false if someone else got to it in between."""
        claim = self.claim = claims.new_claim(self._database)
        error: BaseException | None = None
        try:
            with claims.until_done(self._database, claim):
                with self._database.write() as sql:
                    round = take(sql, claim)
                if round is None:
                    return False
                try:
                    self._advance(round)
                except BaseException as raised:
                    error = raised
                    self.values.clear()  # the last of them may be of an attempt that did not commit
                with suppress(claims.StateChangedError), self._database.write() as sql:
                    claims.check_owner(sql, self.host.row, claim)
                    store.release(sql, round.id)
                    if isinstance(error, AgentPipelineError):
                        store.note_delay(sql, round.id, error)
        finally:
            if error and not isinstance(error, claims.StateChangedError):
                raise error  # in place of any failure to release, which only follows from it
        return error is None

    def _advance(self, round: Round) -> None:
        """Raises `StateChangedError` if the round must be read again."""
        self.planner = Planner(self._config, round, cache(self._config.tools.finder(round)))
        while not (round.at_rest or self.stopping):
            plan = self.planner.plan()
            (running.ask if running.must_wait(plan) else running.run)(self, plan)

    # The rest is `Caller`.

    @property
    def host(self) -> DirectHost:
        return DirectHost(self.planner.round.id)

    @property
    def stopping(self) -> bool:
        return self._cancelled()

    def for_model(self, result: Result, call: Call, approved: StoredApproval | None) -> Result:
        return telling.for_model(result, result.told, call, approved)  # an adapter's agent may come for it later

    def call_started(self, call: Call) -> None: ...
    def between_calls(self) -> None: ...
    def committed(self, notes: list[Any]) -> None: ...


def make_follow_ups(
    config: GateConfig,
    results: Iterable[Result | None],
    tenant: str | None,
    loop: asyncio.AbstractEventLoop | None,
    cancelled: Callable[[], bool],
) -> dict[str, CallResult]:
    """Make the calls that committed writes have queued, in order, and say where each stands.

    Nothing here is raised, since the writes have happened. A call that cannot go on is left for `recover`.
    """
    reports = {}
    for key in (key for result in results if result for key in result.follow_ups):
        caller = DirectCaller(config, loop, cancelled)
        try:
            [report] = results_of(config, caller.go_on(key, tenant), caller.values)
        except Exception as error:
            report = CallResult(key=key, status="awaiting_approval", error=USUAL.hide_text(str(error)))
        if report.error and (caller.claim or report.status == "awaiting_approval"):  # and not again at each repeat
            _log.warning("The follow-up %r did not succeed: %s", key, report.error)
        reports[key] = report
    return reports


def _read(key: str, tenant: str | None, sql: Sql) -> tuple[store.Request, Round | None]:
    """A round that is free to take is left unread, since taking it reads it."""
    request = store.require_request(sql, key, tenant)
    return request, None if request.ready and not request.owner else store.load(sql, request.round_id)


def _open_approvals(found: tuple[store.Request, Round | None]) -> list[Approval]:
    return [stored.approval for stored in found[1].open_approvals] if found[1] else []


def _take(request: store.Request, sql: Sql, claim: str) -> Round | None:
    return store.load(sql, request.round_id) if store.take(sql, request, claim) else None
