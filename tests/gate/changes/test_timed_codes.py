"""Random words in which digits directly follow a time: its fraction of a second, or data."""

import random
import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import text

chance = random.Random()


@pytest.fixture(autouse=True)
def _seeded():
    chance.seed(1)


def servers_microseconds(session):
    return session.execute(text("SELECT (extract(epoch FROM now()) * 1000000)::bigint")).scalar()


TIMES = {
    "seconds": lambda _: int(time.time()),
    "hundredths": lambda _: time.time_ns() // 10**7,
    "milliseconds": lambda _: time.time_ns() // 10**6,
    "nanoseconds": lambda _: time.time_ns(),
    "date and time": lambda _: f"{datetime.now(UTC):%Y%m%d%H%M%S}",
    "date and microseconds": lambda _: f"{datetime.now(UTC):%Y%m%d%H%M%S%f}",
    "the server's milliseconds": lambda session: servers_microseconds(session) // 1000,
    "the server's microseconds": servers_microseconds,
    "a server whose clock is behind": lambda session: servers_microseconds(session) - 400_000,
}


@pytest.mark.parametrize(
    ("database", "kind"),
    [("postgres" if "server" in kind else "sqlite", kind) for kind in TIMES],
    indirect=["database"],
)
def test_digits_after_a_time_are_fixed_and_its_fraction_is_not(bench, kind):
    percents = [10]

    def order(session):
        word = f"ORD{TIMES[kind](session)}{percents[-1]}{''.join(chance.choices('BCDFGHJKLMNPQRSTVWXZ', k=8))}"
        session.execute(text("INSERT INTO orders (status) VALUES (:word)"), {"word": word})

    job = bench.job(order)
    assert bench.recheck(job, lambda: time.sleep(0.15)) == []
    assert bench.recheck(job, lambda: percents.append(90))
