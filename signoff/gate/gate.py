"""`Gate`: request, preview, approve, recheck and commit once, by the caller's key."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import TYPE_CHECKING, Any

from signoff.errors import InvalidInputError
from signoff.gate import claims, store
from signoff.gate.approvals.expiry import expire
from signoff.gate.approvals.inbox import Inbox
from signoff.gate.approvals.rules import Rules, check_rules
from signoff.gate.config import GateConfig
from signoff.gate.hosts import DirectHost, locked
from signoff.gate.keys import check_key, new_round, request_digest, results_of, reused_key
from signoff.gate.pruning import prune
from signoff.gate.receipts.ledger import Ledger
from signoff.gate.receipts.requesting import undo_round
from signoff.gate.recording import give_up
from signoff.gate.rounds import Round
from signoff.gate.toolbox import Toolbox
from signoff.identifiers import stamp
from signoff.limits import check_columns, check_time
from signoff.logs import get_logger
from signoff.persistence.database import Location, open_database
from signoff.persistence.tool_session import refuse_second_transaction
from signoff.receipts import Pruned
from signoff.results import CallResult
from signoff.secrets import Secrets
from signoff.threads import off_loop, watch_task

if TYPE_CHECKING:
    from signoff.gate.requests import DirectCaller
    from signoff.tools.context import ToolContext

Calls = Iterable[tuple[str, Mapping[str, Any]]]

_log = get_logger("signoff")


class Gate:
    """Runs tools on one database, so that an approved write commits exactly once and as the approver saw it.

    Args:
        database: A path, a URL or the application's SQLAlchemy `Engine`.
        tools: Tools, or the names of ready-made ones. Without them the gate has the registered tools.
        rules: `Rule`s and functions of a `Proposal` that every call is held to, or the path of a TOML file of rules.
        ignore: Columns, as `table.column` or `*.column`, that others may change while an approval waits.
        secrets: Columns, as `table.column`, to mask beyond those with the usual names.
        on_begin: Called with the `ToolContext` at the start of every tool's transaction, as for row-level security.
    """

    def __init__(
        self,
        database: Location,
        tools: Iterable[Any] | Toolbox | None = None,
        *,
        rules: Rules = (),
        ignore: Iterable[str] = (),
        secrets: Iterable[str] = (),
        on_begin: "Callable[[ToolContext], object] | None" = None,
    ) -> None:
        if on_begin is not None and (not callable(on_begin) or inspect.iscoroutinefunction(on_begin)):
            raise InvalidInputError(f"on_begin must be a plain function of the ToolContext, not {on_begin!r}.")
        self.database = open_database(database)
        if not isinstance(tools, Toolbox):
            tools = Toolbox(self.database, tools or (), only=tools is not None)
        self.config = GateConfig(
            self.database,
            tools,
            Secrets(secrets),
            check_rules(rules),
            on_begin=on_begin,
            ignore=check_columns("ignore", ignore),
        )
        self.database.install("gate")
        self.approvals = Inbox(self.config)
        self.receipts = Ledger(self.config)

    def __repr__(self) -> str:
        return f"Gate({self.database!r})"

    def request(
        self,
        tool: str,
        args: Mapping[str, Any],
        *,
        key: str,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> CallResult:
        """Take a call as far as it can go now: to an open approval, or to its result.

        `key` is your name for the call within its tenant. The same key again joins the same call, from any process.
        With another tool, other arguments or another user it raises `InvalidInputError`. The approver sees `reason`.
        """
        round = new_round([(tool, args)], key, user, tenant, context, reason)
        return self._request(self._caller(), round, several=False)[0]

    def request_all(
        self,
        calls: Calls,
        *,
        key: str,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> list[CallResult]:
        """`request` for a round of `(tool, args)` pairs. None of them runs until each approval among them is closed."""
        return self._request(self._caller(), new_round(calls, key, user, tenant, context, reason), several=True)

    def resume(self, key: str, tenant: str | None = None) -> CallResult | list[CallResult]:
        """Go on with a stored call, or with a round, which gives a list."""
        return self._resume(self._caller(), key, tenant)

    async def arequest(
        self,
        tool: str,
        args: Mapping[str, Any],
        *,
        key: str,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> CallResult:
        """`request` for async callers. A cancelled task lets the call under way finish, and starts no other."""
        round = new_round([(tool, args)], key, user, tenant, context, reason)
        await self.database.wait_for_room()
        return (await off_loop(self._request, self._async_caller(), round, several=False))[0]

    async def arequest_all(
        self,
        calls: Calls,
        *,
        key: str,
        user: str | None = None,
        tenant: str | None = None,
        context: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> list[CallResult]:
        round = new_round(calls, key, user, tenant, context, reason)
        await self.database.wait_for_room()
        return await off_loop(self._request, self._async_caller(), round, several=True)

    async def aresume(self, key: str, tenant: str | None = None) -> CallResult | list[CallResult]:
        await self.database.wait_for_room()
        return await off_loop(self._resume, self._async_caller(), key, tenant)

    def cancel(self, key: str, tenant: str | None = None) -> CallResult | list[CallResult]:
        """Withdraw a call or a round, from any process. What has committed stays, and the rest never runs."""
        with self.database.read() as sql:
            request = store.require_request(sql, *check_key(key, tenant))
        host = DirectHost(request.round_id)
        with locked(self.database, [host]) as sql:
            give_up(sql, store.load(sql, request.round_id), host, "it was cancelled")
            store.release(sql, request.round_id)
            round = store.load(sql, request.round_id)
        results = results_of(self.config, round)
        return results if request.several else results[0]

    def undo(
        self,
        receipt_id: str,
        *,
        user: str | None = None,
        keep: Iterable[str] = (),
        context: Mapping[str, Any] | None = None,
        reason: str | None = None,
    ) -> CallResult:
        """Request the reverse of a committed write. It always asks, and is `failed` if it would lose later work.

        `keep` names tables to leave as they are. It runs in the write's tenant, and by default with its `context`.
        The same request again joins that undo, unless it was rejected or has failed.
        """
        round = undo_round(self.config, self.receipts.get(receipt_id), user, keep, context, reason)
        return self._request(self._caller(), round, several=False)[0]

    def prune(self, *, before: date) -> Pruned:
        """Erase the rows, arguments and conversations of what ended before a time.

        Who decided what, spending, and each call's key and status are kept, so a late repeat never writes again.
        """
        return prune(self.database, stamp(check_time("before", before)))

    def recoverable(self) -> list[tuple[str, str | None]]:
        """The key and tenant of each call or round that is decided, or has lost its process."""
        expire(self.database)
        with self.database.read() as sql:
            found = store.ready_requests(sql)
        return [(key, tenant) for key, tenant, owner in found if not claims.is_live(self.database, owner)]

    def recover(self) -> list[CallResult]:
        """Go on with everything that is `recoverable`. What cannot go on here is logged, and stays as it is."""
        results = []
        for key, tenant in self.recoverable():
            try:
                results += self.recover_one(key, tenant)
            except Exception as error:
                _log.warning("The call %r could not be recovered: %s", key, error)
        return results

    def recover_one(self, key: str, tenant: str | None = None) -> list[CallResult]:
        """As `resume`, except that a call which another process is running is left to it, and gives nothing."""
        caller = self._caller()
        round = caller.go_on(key, tenant, wait=False)
        return results_of(self.config, round, caller.values, caller.followed) if round.at_rest else []

    def _request(self, caller: "DirectCaller", round: Round, *, several: bool) -> list[CallResult]:
        assert round.key is not None
        refuse_second_transaction(self.database.location, readers_may=True)
        digest = request_digest(round)
        with self.database.read() as sql:
            known = store.find_request(sql, round.key, round.tenant)
        if known is None and caller.begin(round, digest, several):
            return results_of(self.config, round, caller.values, caller.followed)
        with self.database.read() as sql:
            known = known or store.require_request(sql, round.key, round.tenant)
            if known.digest != digest:
                raise reused_key(round, store.load(sql, known.round_id))
        return results_of(self.config, caller.go_on(round.key, round.tenant), caller.values, caller.followed)

    def _resume(self, caller: "DirectCaller", key: str, tenant: str | None) -> CallResult | list[CallResult]:
        refuse_second_transaction(self.database.location, readers_may=True)
        results = results_of(self.config, caller.go_on(*check_key(key, tenant)), caller.values, caller.followed)
        return results if caller.several else results[0]

    def _caller(
        self, loop: asyncio.AbstractEventLoop | None = None, cancelled: Callable[[], bool] = bool
    ) -> "DirectCaller":
        from signoff.gate.requests import DirectCaller  # it brings in what runs tools, which deciding does without

        return DirectCaller(self.config, loop, cancelled)

    def _async_caller(self) -> "DirectCaller":
        return self._caller(*watch_task())
