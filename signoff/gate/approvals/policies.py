"""Comparing approval policies."""

from functools import lru_cache

from signoff.approvals import TIERS, Approval, ApprovalPolicy


@lru_cache(maxsize=256)
def strictest(first: ApprovalPolicy, second: ApprovalPolicy | None) -> ApprovalPolicy:
    """A policy that asks for everything that either does."""
    if second is None or second == first:
        return first
    return ApprovalPolicy(
        max(first.tier, second.tier, key=TIERS.index),
        role=",".join(sorted(first.roles | second.roles)) or None,
        quorum=max(first.quorum, second.quorum),
        expires_in=min(filter(None, (first.lifetime, second.lifetime)), default=None),
        self_approval=first.self_approval and second.self_approval,
    )


def satisfies(approval: Approval, policy: ApprovalPolicy) -> bool:
    """Whether the votes that were cast would have been enough under `policy`."""
    counted = [
        vote
        for vote in approval.votes
        if policy.roles.issubset(vote.roles)
        and not (vote.in_batch and policy.tier == "single")
        and (vote.by or policy.quorum == 1)
        and (policy.self_approval or not approval.may_be_requester(vote.by))
    ]
    return len(counted) >= policy.quorum
