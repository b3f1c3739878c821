import ast

import pytest

from tests.guarantee.mutants import MUTANTS, ROOT, mutate


@pytest.mark.parametrize("name", MUTANTS)
def test_each_mutant_still_fits_the_source(name):
    for path, old, new in MUTANTS[name]:
        ast.parse(mutate((ROOT / "signoff" / path).read_text(encoding="utf-8"), old, new))
