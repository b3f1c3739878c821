import pytest

from signoff.llm.failures import Failure
from signoff.llm.levels import llm_registry


@pytest.fixture(autouse=True)
def _no_levels():
    llm_registry.clear()
    yield
    llm_registry.clear()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits that retries asked for. They are recorded and not waited."""
    asked, pause = [], Failure.retry_delay

    def skipped(failure, attempt):
        seconds = pause(failure, attempt)
        if seconds is None:
            return None
        asked.append(seconds)
        return 0

    monkeypatch.setattr(Failure, "retry_delay", skipped)
    return asked
