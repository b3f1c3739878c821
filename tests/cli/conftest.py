import json
from dataclasses import dataclass

import pytest

from signoff.cli import invoke


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a command line in this process."""
    monkeypatch.delenv("SIGNOFF_APP", raising=False)

    def run(*args):
        capsys.readouterr()
        code = invoke(*map(str, args))
        return Ran(code, *capsys.readouterr())

    return run
