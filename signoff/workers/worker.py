"""One worker process: DBOS's queues, with signoff's jobs in them."""

import contextvars
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from signoff.errors import InvalidInputError
from signoff.gate.approvals.expiry import expire
from signoff.logs import get_logger
from signoff.pipeline.pipeline import AgentPipeline
from signoff.runs.jobs import for_workers, prepare_queue
from signoff.threads import spawn
from signoff.workers import upkeep
from signoff.workers.job import Jobs
from signoff.workers.lookout import Lookout
from signoff.workers.pacing import Pacer, Rate, permit
from signoff.workers.queues import JOB, RUNS, Queues
from signoff.workers.roster import Roster

_log = get_logger("signoff.worker")


class Worker:
    """Runs a pipeline's submitted turns. A process can have one.

    Args:
        concurrency: How many runs a worker has under way. DBOS keeps one number, so the newest worker's holds for all.
        model_rate: A limit on the model calls of all the workers that are given one.
        timeout: The seconds of silence after which this worker takes another's runs.
    """

    def __init__(
        self, pipeline: AgentPipeline, *, concurrency: int = 8, model_rate: Rate | None = None, timeout: float = 15.0
    ) -> None:
        if type(concurrency) is not int or not 0 < concurrency <= 10_000:
            raise InvalidInputError(f"concurrency must be a whole number from 1 to 10,000, not {concurrency!r}.")
        if not 1 <= timeout <= 3600:
            raise InvalidInputError(f"timeout must be from 1 to 3,600 seconds, not {timeout!r}.")
        self._database = for_workers(pipeline.database)
        self._concurrency, self._rate, self._timeout = concurrency, model_rate, timeout
        with self._database.read() as sql:
            [(schema,)] = sql.execute("SELECT current_schema")
        self._runs, self._permits = RUNS + schema, f"signoff.permits.{schema}"
        self._draining = threading.Event()
        self._roster = Roster(self._database, timeout)
        self._lookout = Lookout(self._database, schema, self._roster, concurrency, self._draining)
        pacer = Pacer(self._database, self._permits, lambda: self._queues.search(self._permits), self._draining)
        self._jobs = Jobs(pipeline, pacer if model_rate else None, self._roster.record_owner)
        self.name = self._roster.name

    def start(self) -> None:
        """Begin taking jobs, on threads of its own."""
        prepare_queue(self._database)
        self._roster.join()

        def advance(thread_id: str) -> None:
            # Leave DBOS's context. In it, each permit would be a child workflow, which a rerun must repeat exactly.
            with self._lookout.busy():
                contextvars.Context().run(self._jobs.advance, thread_id)

        jobs: dict[str, Callable[..., None]] = {JOB: advance, "signoff.permit": permit}
        self._queues = Queues(self._database, self.name, jobs, frozen_seconds=self._timeout)
        if self._rate:
            self._queues.open(self._permits, limiter={"limit": self._rate.calls, "period": self._rate.seconds})
        self._queues.open(self._runs, worker_concurrency=self._concurrency, partition_concurrency=1)
        self._lookout.start(lambda: self._queues.search(self._runs))
        spawn(self._run_upkeep)

    def drain(self, seconds: float) -> bool:
        """Take no more jobs, and wait for those under way. Returns whether they all reached a pause or an end.

        If not, end the process: the other workers then take them over.
        """
        self._draining.set()
        with suppress(TimeoutError):
            spawn(self._stop).result(seconds)
            return True
        return False

    def has_parked_threads(self) -> bool:
        """Whether, after a drain, a job that was taken over still has a thread here. An ordinary exit waits for it.

        DBOS keeps that thread until the job's new worker has finished.
        """
        theirs = [thread for thread in threading.enumerate() if thread.name.startswith("dbos-executor")]
        deadline = time.monotonic() + 1
        for thread in theirs:
            thread.join(max(0.0, deadline - time.monotonic()))
        return any(thread.is_alive() for thread in theirs)

    def _stop(self) -> None:
        self._queues.close()
        with suppress(psycopg.Error):
            self._roster.leave()

    def _run_upkeep(self) -> None:
        queues, next_pruning = [self._runs, self._permits], -math.inf
        while not self._draining.wait(self._roster.interval):
            try:
                upkeep.attend(self._database, self._roster, queues)
                expire(self._database)
                if time.monotonic() > next_pruning and not upkeep.prune(queues):
                    self._roster.delete_old_rows()
                    next_pruning = time.monotonic() + self._timeout
            except psycopg.OperationalError:
                continue  # the heartbeat reports an outage
            except Exception as error:
                if not self._draining.is_set():
                    _log.warning("Upkeep failed, and will be tried again: %s", error)
