"""The `signoff` command in a process of its own, forked from one that has paid for the imports."""

import multiprocessing.connection
import os
import signal
import sys
import threading
from contextlib import suppress

_forks = multiprocessing.get_context("forkserver")
_OURS = (
    *("pipeline.runner", "workers.worker", "server.app", "cli.app", "cli.worker", "display.terminal", "gate.writes"),
    *("gate.trials", "gate.sandbox.postgres.transaction", "persistence.postgres.checkpointer", "tools.definition"),
)
_forks.set_forkserver_preload(["aiohttp", "uvicorn", "tests.workers.fleet", *(f"signoff.{name}" for name in _OURS)])
_reading_exits = threading.Lock()  # an exit code can be read only once


class Process:
    """With the methods of a `Popen`. Both of its outputs go to `log`."""

    def __init__(self, arguments, env, log):
        self._process = _forks.Process(target=_run, args=(arguments, env, log), daemon=True)
        with _reading_exits:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _reading_exits:
            return self._process.exitcode

    def wait(self):
        multiprocessing.connection.wait([self._process.sentinel], None if self.poll() is None else 0)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, env, log):
    from signoff.cli import invoke

    os.environ.update(env)
    file = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    sys.exit(invoke(*arguments))
