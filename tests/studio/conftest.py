import os
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest
from langgraph_sdk import get_sync_client

QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}


@contextmanager
def _running(command, folder, log, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LANGSMITH", "LANGCHAIN"))}
    with log.open("w") as written:
        process = subprocess.Popen(
            [*command, "--port", str(port), "--no-browser"],
            cwd=folder,
            env=inherited | QUIET | environment,
            stdout=written,
            stderr=written,
        )
    process.url = f"http://127.0.0.1:{port}"
    try:
        while not _is_up(process.url):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        with get_sync_client(url=process.url, api_key=None) as process.client:
            yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def _is_up(url):
    try:
        return httpx.get(f"{url}/ok", trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="session")
def running():
    """Starts a server's command on a free port, and gives its process with a `url` and a `client`."""
    return _running
