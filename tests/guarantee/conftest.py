import os

import pytest

pytest.register_assert_rewrite("tests.guarantee.audit", "tests.guarantee.clients")

if not hasattr(os, "fork"):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def nursery():
    from tests.guarantee.processes import Nursery

    with Nursery() as started:
        yield started


@pytest.fixture
def bank(database, tmp_path):
    from tests.guarantee.bank import Bank

    (tmp_path / "outside").mkdir()
    return Bank(database, tmp_path / "outside").create_tables()
