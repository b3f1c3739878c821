from tests.guarantee.soak import soak


def test_a_short_soak_finds_no_fault(nursery, bank):
    done, found = soak(nursery, bank, kills=20, processes=3, seconds=200, seed=3)
    assert (done["kills"], found) == (20, []) and done["runs"]
