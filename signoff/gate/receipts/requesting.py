"""The request that `gate.undo` makes, and the key that it goes under."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from signoff.errors import InvalidInputError
from signoff.gate import store as rounds
from signoff.gate.approvals.expiry import expire
from signoff.gate.config import GateConfig
from signoff.gate.keys import new_round, request_digest
from signoff.gate.receipts import UNDO, store
from signoff.gate.rounds import Round
from signoff.receipts import Receipt


def undo_round(
    config: GateConfig,
    receipt: Receipt,
    user: str | None,
    keep: Iterable[str],
    context: Mapping[str, Any] | None,
    reason: str | None,
) -> Round:
    """A round that undoes this receipt, under a key such as `undo:<receipt>:1`.

    The same request again gets the same key while that undo is waiting or done, and so joins it. After a rejection or a
    failure it gets the next number, and is tried afresh.
    """
    store.rows_of(receipt).terms.require_guards(config)
    call = UNDO, {"receipt": receipt.id, "keep": _tables(receipt, keep)}
    context = store.context_of(config.database, receipt.id) if context is None else context
    round = new_round([call], UNDO, user, receipt.tenant, context, reason)
    digest = request_digest(round)
    expire(config.database)
    with config.database.read() as sql:
        for number in itertools.count(1):
            round.key = f"undo:{receipt.id}:{number}"
            known = rounds.find_request(sql, round.key, round.tenant)
            if known is None or (known.digest == digest and not _came_to_nothing(rounds.load(sql, known.round_id))):
                break
    return round


def _came_to_nothing(round: Round) -> bool:
    [call] = round.calls.values()
    result = call.result or round.rejection(call)
    return result is not None and result.error is not None


def _tables(receipt: Receipt, keep: Iterable[str]) -> list[str]:
    """The tables to keep, spelt as the receipt has them."""
    if isinstance(keep, str) or not isinstance(keep, Iterable):
        raise InvalidInputError("`keep` takes a list of tables.", hint='Write keep=["audit_log"].')
    spellings = {name.lower(): name for name in receipt.counts} | {name: name for name in receipt.counts}
    tables = set()
    for name in keep:
        if (table := spellings.get(str(name)) or spellings.get(str(name).lower())) is None:
            hint = f"It wrote to: {', '.join(receipt.counts) or 'no table'}."
            raise InvalidInputError(f"`keep` names {name!r:.80}, which this call did not write to.", hint=hint)
        tables.add(table)
    return sorted(tables)
