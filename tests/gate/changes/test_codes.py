"""The fixed characters of random words, where one column has many words and they are not all alike."""

import base64
import random
import uuid
from itertools import count

import pytest
from sqlalchemy import text

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
INSERT = text("INSERT INTO orders (status, total) VALUES (:word, :n)")
chance = random.Random()


@pytest.fixture(autouse=True)
def _seeded():
    chance.seed(1)


def code(length=10):
    return "".join(chance.choices("0123456789ABCDEF", k=length - 1)) + chance.choice("GHJKLMNPQRSTVWXZ")


def uneven():
    return code(chance.randint(9, 12))


def seldom_shorter():
    return code(10 - (chance.random() < 0.03) - (chance.random() < 0.03))


def loader(bench, rows, word, *, shuffled=False):
    """A call that inserts `word(n)` for each row."""

    def load(session):
        numbers = chance.sample(range(rows), rows) if shuffled else range(rows)
        session.execute(INSERT, [{"word": word(n), "n": n} for n in numbers])

    return bench.job(load)


KINDS = {
    "two offers": lambda n, percent: f"SAVE{percent if n % 2 else 20}{code()}",
    "coupons among tokens": lambda n, percent: f"SAVE{percent}{code()}" if n % 2 else code(16),
    "one coupon among tokens": lambda n, percent: f"SAVE{percent}{code()}" if n == 5 else code(16),
    "one digit in one row": lambda n, percent: f"{percent // 10}{code(15)}" if n == 5 else code(16),
    "offers of two widths": lambda n, percent: f"SAVE{percent}{code()}" if n % 2 else f"SAVE{code(12)}",
    "one uneven coupon among tokens": lambda n, percent: f"SAVE{percent}{uneven()}" if n == 5 else uneven(),
    "one even coupon among uneven tokens": lambda n, percent: f"SAVE{percent}{code()}" if n == 5 else uneven(),
    "at either end": lambda n, percent: f"{uneven()}OFF{percent}" if n % 2 else f"SAVE{uneven()}",
    "seldom of another length": lambda n, percent: f"{n}X{percent}00{seldom_shorter()}" if n % 2 else seldom_shorter(),
    "a piece of one row": lambda n, percent: f"{percent}-{code(13)}" if n == 20 else code(16),
    "bytes": lambda n, percent: bytes([percent]) + chance.randbytes(7) if n == 5 else chance.randbytes(8),
}


@pytest.mark.parametrize("rows", [40, 600])
@pytest.mark.parametrize("kind", KINDS)
def test_each_row_keeps_its_own_fixed_characters(bench, kind, rows):
    percents = [10]
    job = loader(bench, rows, lambda n: KINDS[kind](n, percents[-1]))
    assert bench.recheck(job) == []
    assert bench.recheck(job, lambda: percents.append(90))


@pytest.mark.parametrize("rows", [3, 600])
def test_rows_may_come_in_any_order(bench, rows):
    percents = [10]
    job = loader(bench, rows, lambda n: KINDS["offers of two widths"](n, percents[-1]), shuffled=True)
    assert bench.recheck(job) == []
    assert bench.recheck(job, lambda: percents.append(90))


def test_word_keeps_its_length_among_others_whose_length_varies(bench):
    percents = [10]
    job = loader(bench, 40, lambda n: f"SAVE{percents[-1]}{code()}" if n == 5 else uneven())
    assert bench.recheck(job, lambda: percents.append(100))


def test_what_a_row_was_in_earlier_trials_does_not_loosen_another(bench):
    trials, percents = count(), [10]

    def load(session):
        first = 0 if next(trials) < 2 else 1  # the rows move up by one after the first pair of trials
        words = {n: f"SAVE{percents[-1]}{code()}" if n % 2 else code(16) for n in range(first, first + 2)}
        session.execute(INSERT, [{"word": word, "n": n} for n, word in words.items()])

    assert bench.recheck(bench.job(load), lambda: percents.append(90))


@pytest.mark.parametrize(
    "word",
    [
        lambda: chance.randbytes(16).hex(),
        lambda: uuid.UUID(bytes=chance.randbytes(16), version=4).hex,
        lambda: base64.urlsafe_b64encode(chance.randbytes(16)).decode().rstrip("="),
        lambda: base64.b64encode(chance.randbytes(32)).decode(),
        lambda: f"SAVE100{chance.getrandbits(64):x}",
    ],
    ids=["hex", "UUID as hex", "URL-safe", "Base64", "uneven coupon"],
)
def test_many_tokens_need_one_approval(bench, word):
    assert bench.recheck(loader(bench, 2_000, lambda _: word())) == []


def test_many_uuids_need_no_more_trials(bench):
    words = count()
    bench.preview(loader(bench, 600, lambda _: (next(words), str(uuid.uuid4()))[1]))
    assert next(words) == 2 * 600


def test_later_call_may_copy_many_words(bench):
    bench.sql("CREATE TABLE sent (body TEXT, n INTEGER)")
    percents = [10]
    jobs = [
        loader(bench, 300, lambda n: KINDS["two offers"](n, percents[-1])),
        bench.job("INSERT INTO sent SELECT 'Use ' || status, total FROM orders WHERE id > 8"),
    ]
    assert bench.recheck_round(jobs, lambda: percents.append(90))[0]
    assert bench.recheck_round(jobs) == [[], []]


SHUFFLED = {
    "two offers": lambda percent: f"SAVE{percent or 25}{code()}",
    "nothing in common": lambda percent: f"{percent or 25}{code()}",
    "uneven codes": lambda percent: f"SAVE{percent or 25}{uneven()}",
    "offers of two widths": lambda percent: f"SAVE{percent or 1}{code()}",
    "at the end": lambda percent: f"{code()}OFF{percent or 1}",
    "at the end of uneven codes": lambda percent: f"{uneven()}OFF{percent or 25}",
    "at the end of long codes": lambda percent: f"{code(86)}OFF{percent or 25}",
}


@pytest.mark.parametrize("rows", [2, 12, 600])
@pytest.mark.parametrize("kind", SHUFFLED)
def test_shuffled_rows_that_differ_only_in_their_codes_keep_their_offers(bench, kind, rows):
    percents = [10]

    def load(session):
        words = [SHUFFLED[kind](n % 2 and percents[-1]) for n in range(rows)]
        session.execute(INSERT, [{"word": word, "n": 0} for word in chance.sample(words, rows)])

    job = bench.job(load)
    assert bench.recheck(job) == []
    assert bench.recheck(job, lambda: percents.append(19))


def test_offers_that_fall_to_other_rows_each_time_are_refused(bench):
    bench.sql("CREATE TABLE coupons (id KEY, word TEXT)", *["INSERT INTO coupons (word) VALUES (NULL)"] * 12)

    def deal(session):
        words = chance.sample([f"SAVE{10 if n % 2 else 25}{code()}" for n in range(12)], 12)
        rows = [{"word": word, "id": n} for n, word in enumerate(words, 1)]
        session.execute(text("UPDATE coupons SET word = :word WHERE id = :id"), rows)

    job = bench.job(deal)
    for _ in "first call", "with what the first has confirmed":
        assert "coupons.word another value each time" in bench.refusal(job)


def test_codes_may_be_shuffled_within_each_kind_of_row(bench):
    def load(session):
        rows = [{"word": f"SAVE{10 + n % 3}{code()}", "n": n // 20} for n in range(40)]
        session.execute(INSERT, chance.sample(rows[:20], 20) + chance.sample(rows[20:], 20))

    assert bench.recheck(bench.job(load)) == []


def test_shuffled_codes_that_are_mostly_alike_need_one_approval(bench):
    def load(session):
        words = [f"SAVE{25 if n % 8 else 10}{'0' if n % 8 else ''}{code()}" for n in range(40)]
        session.execute(INSERT, [{"word": word, "n": 0} for word in chance.sample(words, 40)])

    assert [bench.recheck(bench.job(load)) for _ in range(10)] == [[]] * 10
