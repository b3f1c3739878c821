"""A job: take one thread on to its next pause or end.

It carries only the thread's id, and the journal says what is due. So a job that runs twice is harmless.
"""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import psycopg
import sqlalchemy.exc
from langchain_core.messages import HumanMessage

from signoff.errors import (
    AgentPipelineError,
    AgentPresetResolutionError,
    DatabaseBusyError,
    NotFoundError,
    ThreadBusyError,
)
from signoff.gate import claims
from signoff.gate.hosts import locked
from signoff.graphs.inputs import NO_MESSAGE
from signoff.logs import get_logger
from signoff.pipeline.pipeline import AgentPipeline
from signoff.runs import entry
from signoff.runs.invocation import Invocation
from signoff.runs.journal import lifecycle, queued, runs
from signoff.runs.journal.log import Run
from signoff.runs.journal.records import End, Handback
from signoff.workers.broadcast import Broadcast
from signoff.workers.pacing import Draining, Pacer

MAX_ATTEMPTS = 5
"""A run fails once it has been taken up this many times in a row and recorded nothing."""

_SUSPECT_AFTER = 2
_RETRY_SECONDS = 0.5
_log = get_logger("signoff.worker")


class Jobs:
    """Runs one worker's jobs, each on the thread that calls it."""

    def __init__(self, pipeline: AgentPipeline, pacer: Pacer | None, before_claim: Callable[[], None]) -> None:
        self._runner, self._database = pipeline.runner, pipeline.database
        self._pacer, self._before_claim = pacer, before_claim
        self._suspects = threading.Lock()

    def advance(self, thread_id: str) -> None:
        """Returns once nothing is due, or another job is sure to come. Waits out a database that is down or locked."""
        errors, last = 0, None
        while True:
            try:
                return self._attempt(thread_id, last if errors >= MAX_ATTEMPTS else None)
            except Draining:
                return  # letting go of the run queued a job for another worker
            except (ThreadBusyError, NotFoundError):
                pass  # cancelled, deleted or taken over, so look again
            except Exception as error:
                if _is_outage(error):
                    _log.warning("Thread %r waits for the database: %s", thread_id, " ".join(str(error).split()))
                else:
                    _log.warning("Thread %r met an error.", thread_id, exc_info=True)
                    errors, last = errors + 1, error
            time.sleep(_RETRY_SECONDS)

    def _attempt(self, thread_id: str, lasting: Exception | None) -> None:
        run = queued.due(self._database, thread_id)
        if run is None or claims.is_live(self._database, run.owner):
            return
        with self._database.read() as sql:
            attempts = queued.fruitless_attempts(sql, run.id) if run.status == "running" else 0
        if lasting or attempts >= MAX_ATTEMPTS:
            return self._fail(run, _gave_up(lasting))
        # A run that kills its worker takes its neighbours along. Apart, the innocent ones get somewhere.
        with self._suspects if attempts >= _SUSPECT_AFTER else nullcontext():
            self._run(run)

    def _run(self, run: Run) -> None:
        self._before_claim()
        broadcast = Broadcast(self._database, run.thread_id) if run.streamed else None
        try:
            status = self._runner.turn(partial(self._enter, run, broadcast)).run().status
        except AgentPresetResolutionError as error:
            return self._fail(run, error)
        except DatabaseBusyError:
            with locked(self._database, [run.host]) as sql:
                if runs.get(sql, run.id).status in runs.UNFINISHED:
                    run.host.record(sql, Handback())  # so that waiting for a lock does not count as a failed attempt
            raise
        except AgentPipelineError as error:
            with self._database.read() as sql:
                if runs.get(sql, run.id).status != "failed":
                    raise
            _log.warning("Run %s on thread %r failed: %s", run.id, run.thread_id, error)
        else:
            _log.info("Run %s on thread %r is %s.", run.id, run.thread_id, status)
        finally:
            if broadcast:
                broadcast.nudge()

    def _enter(self, run: Run, broadcast: Broadcast | None, invocation: Invocation) -> dict[str, Any] | None:
        if broadcast:
            broadcast.follow(invocation)
        input = NO_MESSAGE
        if run.status == "queued":
            entry.start(invocation, self._runner.resolver, run)
            input = {"messages": [HumanMessage(run.input, id=run.id)]}
        else:
            entry.resume(invocation, self._runner.resolver, run)
        if invocation.claim is None:
            return None
        if self._pacer:
            self._pacer.pace(invocation)
        return input

    def _fail(self, run: Run, error: AgentPipelineError) -> None:
        """End a run that cannot go on, so that it shows and the thread's next turn gets its chance."""
        with locked(self._database, [run.host]) as sql:
            now = queued.due_now(sql, run.thread_id)
            if now is None or now.id != run.id or claims.is_live(self._database, now.owner):
                return
            if now.status == "queued":
                queued.start(sql, now)
            lifecycle.end(sql, runs.load(sql, run.id), End("failed", str(error), type(error).__name__))
        _log.warning("Run %s on thread %r failed: %s", run.id, run.thread_id, error)
        with suppress(Exception):  # the journal has the ending, and the thread's next run catches up from there
            self._runner.show_ending(run.id)


def _is_outage(error: Exception) -> bool:
    cause = error.orig if isinstance(error, sqlalchemy.exc.DBAPIError) else error
    lost = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.errors.IdleInTransactionSessionTimeout)
    return isinstance(cause, (*lost, DatabaseBusyError)) and not isinstance(cause, psycopg.errors.ProgramLimitExceeded)


def _gave_up(error: Exception | None) -> AgentPipelineError:
    # Only the type, since nobody has checked that message for keys.
    why = f"ended in {type(error).__name__}" if error else "stopped before it recorded anything"
    return AgentPipelineError(
        f"Workers took this run up {MAX_ATTEMPTS} times, and each time it {why}.",
        hint="See the workers' logs: one of its tools may be crashing them. Resume it to try again.",
    )
