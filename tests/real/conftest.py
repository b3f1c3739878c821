import os

import pytest

from signoff.llm.levels import LLMConfig


@pytest.fixture
def level():
    """Makes the config of the served model."""
    url = os.environ.get("SIGNOFF_REAL_URL") or pytest.fail("No model is served. Run `make test-real`.")
    return lambda **options: LLMConfig(url, "local", "smollm2", **{"temperature": 0, "max_output_tokens": 96} | options)
