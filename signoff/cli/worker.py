"""`signoff worker`."""

import os
import signal
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Annotated

import typer

from signoff.cli import output
from signoff.cli.monitoring import log_to_standard_error
from signoff.cli.options import pipeline

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def worker(
    concurrency: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="Runs under way in each worker. The newest one sets it.")
    ] = 8,
    model_rate: Annotated[
        str | None, typer.Option(metavar="RATE", help="Model calls of all workers together, such as 600/minute.")
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(
            min=1, max=3600, metavar="SECONDS", help="How long a worker may be silent before it loses its runs."
        ),
    ] = 15,
    drain: Annotated[
        float,
        typer.Option(
            min=0, max=86_400, metavar="SECONDS", help="How long SIGTERM or Ctrl-C waits for the runs under way."
        ),
    ] = 25,
) -> None:
    """Run the turns that `pipeline.submit` and `signoff serve --workers` queue. It needs PostgreSQL.

    Start as many as you like, on any machines, each with the same options.

    Examples:
      signoff --db postgresql://localhost/shop --app shop.py worker
      signoff --app shop.py worker --concurrency 16 --model-rate 600/minute
    """
    output.require_extra("workers", "psycopg", "dbos")
    from signoff.workers import Rate, Worker

    rate = None if model_rate is None else Rate.parse(model_rate)
    running = Worker(pipeline(), concurrency=concurrency, model_rate=rate, timeout=timeout)
    log_to_standard_error("signoff.worker")
    stop = _Stop()
    running.start()
    output.emit({"worker": running.name}, f"Worker {running.name} is taking jobs, {concurrency} at a time.")
    stop.wait()
    output.note(f"Finishing the runs under way, for up to {drain:g} seconds. Another signal stops at once.")
    if not running.drain(drain):
        output.note("Stopped with runs under way. Another worker will go on with them.", "yellow")
        os._exit(output.Exit.ERROR)  # an ordinary exit would wait for DBOS's threads
    if running.has_parked_threads():
        os._exit(output.Exit.DONE)


class _Stop:
    """The first of the signals that ask the worker to stop. The next one kills it."""

    def __init__(self) -> None:
        # Not an Event: a handler that set one could deadlock on the lock that its own thread holds.
        self._asked: SimpleQueue[bool] = SimpleQueue()
        for number in _STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    def wait(self) -> None:
        while True:
            with suppress(Empty):
                self._asked.get(timeout=1)  # a signal that reaches another thread does not interrupt the wait
                return

    def _on_signal(self, *_: object) -> None:
        self._asked.put(True)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
