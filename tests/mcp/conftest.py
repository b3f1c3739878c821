import socket
import subprocess
import time

import pytest

from signoff.tools.definition import tool_registry


@pytest.fixture(autouse=True)
def _empty_registry():
    yield
    tool_registry.clear()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def listen(port):
    """Starts a command, and returns its process once it listens on `port`."""
    processes = []

    def start(*command):
        processes.append(process := subprocess.Popen([str(part) for part in command]))
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return process
            time.sleep(0.05)
        raise AssertionError(f"The server ended with {process.returncode}")

    yield start
    for process in processes:
        process.kill()
        process.wait()
