from datetime import UTC, datetime

import pytest

from signoff.events import Reasoning, StepStart, Text
from signoff.server.cursor import Cursor

IDS = {"thread_id": "t", "run_id": "r", "at": datetime.now(UTC)}


def reply(*pieces):
    kinds = {True: Reasoning, False: Text}
    return [
        StepStart(**IDS, step=1, model="m", provider="p"),
        *(kinds[p.startswith("~")](**IDS, text=p.removeprefix("~")) for p in pieces),
    ]


def sent(cursor, events):
    return [getattr(new, "text", new.type) for event in events for new in cursor.advance(event)]


@pytest.mark.parametrize(
    ("again", "expected"),
    [
        (["~Hm.", "It is 🍵", " time"], [" time"]),
        (["~H", "~m.", "It", " is 🍵 ti", "me"], [" ti", "me"]),
        (["~Hm.", "It was 🍵 time"], ["step_start", "Hm.", "It was 🍵 time"]),
        (["~No.", "It is 🍵 time"], ["step_start", "No.", "It is 🍵 time"]),
    ],
)
def test_a_reply_that_is_asked_for_again_goes_on_if_it_is_the_same_and_starts_over_if_not(again, expected):
    first = Cursor()
    sent(first, reply("~Hm.", "It ", "is 🍵"))
    assert sent(Cursor(str(first)), reply(*again)) == expected
