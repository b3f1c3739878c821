import os
from importlib.util import find_spec

import pytest

from signoff.persistence import open_database
from tests.workers.fleet import Fleet


@pytest.fixture(scope="session", autouse=True)
def _needs_the_extra():
    if find_spec("dbos") is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("the extra `workers` is not installed")


@pytest.fixture
def fleet(postgres_database, tmp_path):
    """A database and a model, with no worker started yet."""
    with Fleet(postgres_database, tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def pair(postgres_server, tmp_path_factory):
    """Two workers that take two runs each, for the tests that leave them alive."""
    url = postgres_server.create_database()
    with Fleet(url, tmp_path_factory.mktemp("pair"), chunk_delay=0.01) as made:
        made.start(2, "--concurrency", "2")
        yield made
    open_database(url).close()
    postgres_server.drop_database(url)
