"""`gate.approvals`: listing and deciding, from any process."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from signoff.approvals import Approval
from signoff.errors import InvalidInputError
from signoff.gate.approvals import store as approvals
from signoff.gate.approvals.decisions import GivenDecision, record_decisions
from signoff.gate.approvals.expiry import current, read_current
from signoff.gate.config import GateConfig
from signoff.limits import check_id, check_page


class Inbox:
    """The approvals of one database. Deciding records the decision and runs nothing: `resume` does the work."""

    def __init__(self, config: GateConfig) -> None:
        self._config, self._database = config, config.database

    def pending(
        self,
        thread_id: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        *,
        tenant: str | None = None,
    ) -> list[Approval]:
        """The open approvals, oldest first. `after` is the id of the last one on the page before."""
        return self._page(pending=True, thread_id=thread_id, tenant=tenant, limit=limit, after=after)

    def history(
        self,
        thread_id: str | None = None,
        limit: int | None = 100,
        after: str | None = None,
        *,
        tenant: str | None = None,
    ) -> list[Approval]:
        """Approvals in any state, with their decisions, newest first."""
        return self._page(pending=False, thread_id=thread_id, tenant=tenant, limit=limit, after=after)

    def get(self, id: str) -> Approval:
        """One approval, or `NotFoundError`."""
        return current(self._database, id).approval

    def approve(
        self,
        id: str,
        *,
        by: str,
        roles: Collection[str] = (),
        args: dict[str, Any] | None = None,
        reason: str | None = None,
        digest: str | None = None,
    ) -> Approval:
        """Vote for a call, or with `args` for the same tool with those arguments instead.

        Returns the approval, which stays open until it has its quorum. An edit closes it, and returns a new one with
        the edited arguments. Pass the `digest` that the person saw, and a vote for anything else is refused.
        """
        who = _voter(by, roles)
        return self._record(
            GivenDecision(approval_id=id, verdict="approve", args=args, reason=reason, digest=digest, **who)
        )[0]

    def reject(self, id: str, *, by: str, reason: str | None = None, roles: Collection[str] = ()) -> Approval:
        """Refuse a call. The model is told the reason."""
        return self._record(GivenDecision(approval_id=id, verdict="reject", reason=reason, **_voter(by, roles)))[0]

    def approve_batch(
        self, ids: Iterable[str], *, by: str, roles: Collection[str] = (), digests: Mapping[str, str] | None = None
    ) -> list[Approval]:
        """Vote for all of these or none. Approvals of the tier `single` are refused. `digests` are by id."""
        if isinstance(ids, str):
            raise InvalidInputError("approve_batch takes a list of ids, not one id.")
        given = partial(GivenDecision, verdict="approve", in_batch=True, **_voter(by, roles))
        return self._record(*(given(approval_id=id, digest=(digests or {}).get(id)) for id in dict.fromkeys(ids)))

    def _record(self, *answers: GivenDecision) -> list[Approval]:
        return record_decisions(self._config, answers)

    def _page(self, *, limit: int | None, **filters: Any) -> list[Approval]:
        if limit is not None:
            check_page(limit)
        return read_current(self._database, partial(approvals.page, limit=limit, **filters), iter)


def _voter(by: str, roles: Collection[str]) -> dict[str, Any]:
    return {"by": check_id("by", by), "roles": [roles] if isinstance(roles, str) else list(roles)}
