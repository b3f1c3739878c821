"""What the tests have a child process do, beyond a client's own calls."""

import os
import signal
import threading
from datetime import datetime, timedelta
from unittest import mock

from tests.guarantee import traps
from tests.guarantee.clients import client_of


def answer_the_graph(client, thread, approval_id, verdict):
    return client_of(client.bank, "graph-exit").answer(thread, [{"type": verdict, "id": approval_id, "by": verdict}])


def let_time_pass(client, thread, seconds):
    """Look at the thread's approval with a clock that is ahead, and return its state."""

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(seconds=seconds)

    with (
        mock.patch("signoff.gate.approvals.expiry.datetime", Later),
        mock.patch("signoff.identifiers.datetime", Later),
    ):
        return client.bank.approvals.history(thread)[0].state


def fork_and_resume(client, thread):
    """A forked child resumes the run and is killed in it. Returns what its parent got meanwhile, and its exit code."""
    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            traps.armed = traps.Trap(0, ("tool",), lambda _: (os.write(theirs, b"."), signal.pause()))
            client.resume(thread)
        finally:
            os._exit(1)
    os.close(theirs)
    os.read(ours, 1)
    try:
        got = client.resume(thread)
    except Exception as error:
        got = type(error).__name__
    os.kill(pid, signal.SIGKILL)
    return got, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def fork_and_stay(client):
    """Fork a child that inherits this process's files and sockets and does nothing. Returns its id."""
    if (pid := os.fork()) == 0:
        signal.pause()
    return pid


def resume_beside_a_slow_run(client, thread, slow_thread, message):
    """Resume while another run of this process waits for its model. `finish_slow_run` lets that one go on."""
    trap, waiting, client.go_on = traps.armed, threading.Event(), threading.Event()
    traps.armed = traps.Trap(0, ("model",), lambda _: (waiting.set(), client.go_on.wait()))
    client.slow = threading.Thread(target=client.run, args=(slow_thread, message))
    client.slow.start()
    waiting.wait()
    traps.armed = trap
    return client.resume(thread)


def finish_slow_run(client):
    client.go_on.set()
    client.slow.join()
