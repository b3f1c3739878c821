"""What the gate needs from whoever is taking a round forward, and the writes that it makes in that caller's name."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from signoff.gate import claims, store
from signoff.gate.hosts import Host
from signoff.gate.planning import Planner, ReadyCall
from signoff.gate.recording import Recorder
from signoff.gate.records import Result
from signoff.gate.rounds import Call, Round, StoredApproval
from signoff.persistence.database import Sql
from signoff.tools.outcome import Outcome


class Caller(Protocol):
    """A direct request, or a pass through a run's graph."""

    claim: str | None
    """It owns the round's host."""
    loop: asyncio.AbstractEventLoop | None
    """An async caller's loop, which runs the async tools."""
    values: dict[str, Any]
    """What tools returned in this process, by call."""

    @property
    def host(self) -> Host: ...

    @property
    def planner(self) -> Planner:
        """It has the database, the round and the tools."""

    @property
    def stopping(self) -> bool:
        """Whether the caller has gone, so that nothing more should start."""

    def call_started(self, call: Call) -> None: ...

    def between_calls(self) -> None:
        """The chance to wait for a reader of events."""

    def for_model(self, result: Result, call: Call, approved: StoredApproval | None) -> Result:
        """The result, with `shown` if a model is to be told something else."""

    def committed(self, notes: list[Any]) -> None:
        """Gets what the host made of a transaction's records."""


def result_of(caller: Caller, ready: ReadyCall, outcome: Outcome, began: float) -> Result:
    """The record of how a call ran. The caller keeps the tool's own value, and uses it once that record commits."""
    caller.values[ready.call.key] = outcome.value
    result = Result.of(ready.call.key, outcome, time.monotonic() - began, direct=ready.bound.tool.return_direct)
    return caller.for_model(result, ready.call, ready.approved)


def check_unanswered(sql: Sql, caller: Caller, call_keys: Sequence[str]) -> None:
    """Lock the host, and raise `StateChangedError` unless the caller still owns it and these calls have no result."""
    round: Round = caller.planner.round
    claims.check_owner(sql, caller.host.row, caller.claim)
    if round.stored and any(store.has_result(sql, round.id, key) for key in call_keys):
        raise claims.StateChangedError


@contextmanager
def recording(caller: Caller, *call_keys: str, durable: bool = False, keep: bool = True) -> Iterator[Recorder]:
    """A transaction in which the round's owner records something about these calls."""
    with caller.planner.database.write(durable=durable) as sql:
        check_unanswered(sql, caller, call_keys)
        recorder = Recorder(sql, caller.planner.round, caller.host, keep=keep)
        yield recorder
    publish(caller, recorder)


def publish(caller: Caller, recorder: Recorder) -> None:
    """Tell the caller of records that have committed."""
    recorder.apply()
    caller.committed(recorder.notes)
