"""Real processes that cost milliseconds: each is forked from one that has imported and run everything once."""

import gc
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tests.guarantee import traps
from tests.guarantee.bank import Bank
from tests.guarantee.clients import WAYS, client_of

PATIENCE = 120
"""Seconds after which a process that should have answered counts as hung."""


class Report(NamedTuple):
    """What a child says: `done` with a value, `raised` with an error, or `trapped` with the point."""

    kind: str
    value: Any


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.001)


class Nursery:
    """The warm process. Use it in a `with`. It has played a story through each of `ways`."""

    def __init__(self, ways=WAYS):
        self._ways = ways

    def __enter__(self):
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import serve; serve({theirs.fileno()}, {self._ways})"],
                cwd=Path(__file__).parents[2],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self

    def __exit__(self, *_):
        self._socket.close()
        self._process.wait()

    def child(self, bank, way="pipeline"):
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._socket, [b"."], [theirs.fileno()])
        return Child(Connection(ours.detach()), bank, way)


class Child:
    """A process with a client of its own. Leaving its `with` kills it."""

    def __init__(self, pipe, bank, way):
        self._pipe, self._database = pipe, bank.database
        pipe.send((bank.location, bank.folder, way))
        self.pid, self.owner = self._receive()
        self.alive = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def begin(self, method, *args, then=None, at=0, points=traps.KILL_POINTS):
        """Start a call of the client. At point number `at` it will `die`, `hold`, or find the disk `full`."""
        self._pipe.send((method, args, then, at, points))
        self._dies = then == "die"
        return self

    def report(self):
        report = Report(*self._receive())
        if report.kind == "trapped" and self._dies:
            self._bury()
        return report

    def has_report(self):
        return self._pipe.poll()

    def call(self, method, *args):
        kind, value = self.begin(method, *args).report()
        if kind == "raised":
            raise value
        return value

    def release(self):
        """Let it go on from where it holds."""
        self._pipe.send(None)
        return self

    def signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        if self.alive:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
            self._bury()

    def _bury(self):
        # A PostgreSQL server notices a moment later than the operating system.
        self.alive = False
        wait_until(lambda: not self._exists() and not self._database.is_alive(self.owner))
        self._pipe.close()

    def _exists(self):
        try:
            self.signal(0)
        except ProcessLookupError:
            return False
        return True

    def _receive(self):
        assert self._pipe.poll(PATIENCE), "a child process hangs"
        return self._pipe.recv()


def serve(descriptor, ways):
    """The nursery's main: fork a child for each socket that arrives."""
    requests = socket.socket(fileno=descriptor)
    traps.install()
    _warm_up(ways)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            try:
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _obey(Connection(descriptors[0]))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        os.close(descriptors[0])
    os.killpg(0, signal.SIGKILL)  # its own group: no child outlives the tests, however they end


def _warm_up(ways):
    # The stories below are played on SQLite, so they import nothing that a child on PostgreSQL needs.
    with suppress(ImportError):
        import_module("sqlalchemy.dialects.postgresql.psycopg")
        for package in ("signoff.persistence.postgres", "signoff.gate.sandbox.postgres"):
            for module in pkgutil.iter_modules(import_module(package).__path__):
                import_module(f"{package}.{module.name}")

    with tempfile.TemporaryDirectory() as folder:
        bank = Bank(f"{folder}/warm.sqlite", folder).create_tables()
        for way in ways:
            bank.open_wallet(way)
            client_of(bank, way).play(way, "mixed")
        bank.open_wallet("edit")
        client_of(bank, "gate").play("edit", "edited")
        bank.database.close()
    gc.collect()
    gc.freeze()


def _obey(pipe):
    location, folder, way = pipe.recv()
    bank = Bank(location, folder)
    client = client_of(bank, way)
    traps.report_waiting(folder)
    pipe.send((os.getpid(), bank.database.owner()))
    while True:
        method, args, then, at, points = pipe.recv()
        traps.armed = then and traps.Trap(at, points, partial(_spring, pipe, bank, then))
        try:
            report = "done", getattr(client, method)(*args)
        except Exception as error:
            error.add_note(traceback.format_exc())
            report = "raised", error
        traps.armed = None
        pipe.send(report)


def _spring(pipe, bank, then, point):
    pipe.send(("trapped", point))
    if then == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    elif then == "hold":
        pipe.recv()
    else:
        traps.fill_disk(bank.database, room={"full": 0, "nearly full": 6000}[then])
