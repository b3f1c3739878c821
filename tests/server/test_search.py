"""Finding runs and conversations."""

import pytest

ALPHABET = "абвгдеёжзийклмнопрстуфхцчшщъыьэюя"
MESSAGES = {
    "french": "Refund Émile today",
    "decomposed": "Ask E\u0301MILE",
    "russian": "Иван Петров, 50%_off",
    "greek": "ΟΔΟΣ Straße İzmir 退款单",
    "long": ALPHABET.upper(),
}
SEARCHES = {
    **dict.fromkeys(("Émile", "émile", "ÉMILE", "e\u0301mile"), ("french", "decomposed")),
    **dict.fromkeys(("Иван", "иван", "ИВАН", "петров  иван", "%_", "%"), ("russian",)),
    **dict.fromkeys(("οδος", "STRAßE", "İZMIR", "退款"), ("greek",)),
    "TODAY refund": ("french",),
    ALPHABET: ("long",),
    "émile иван": (),
    "5_%": (),
    "\0'!": (),
    " ".join(map(chr, range(0x100, 0x100 + 500))): (),
}


@pytest.fixture
def location(database):
    return database


def test_words_are_found_in_any_case_and_order(mei, pipeline):
    agent = pipeline.agent("bank")
    for thread, text in MESSAGES.items():
        agent.run(text, thread)
    for search, expected in SEARCHES.items():
        for path in ("/api/runs", "/api/threads"):
            assert {each["thread_id"] for each in mei.items(path, search=search)} == set(expected), (path, search)


def test_a_short_word_finds_a_whole_id_and_no_piece_of_one(mei, person, pipeline):
    threads = ("42", "a942f7c1e0", "other")
    runs = [pipeline.agent("bank").run(text, t) for t, text in zip(threads, ("hi", "hi", "order 942"), strict=True)]
    acme = person("kim", tenant="acme")
    acme.say("42", "hi")

    def found(search, client=mei):
        return [each["thread_id"].partition("~")[0] for each in client.items("/api/runs", search=search)]

    assert found("942") == ["other"]
    assert found("42 hi") == ["42", "42"] and found("42", acme) == ["42"]
    assert found("A942F7C1") == found(runs[1].run_id) == found(runs[1].run_id[-8:]) == ["a942f7c1e0"]
    assert found(runs[1].run_id[-7:]) == []


def test_a_conversation_is_found_by_words_of_several_messages(sam, person):
    for text in ("Émile called", "about the teapot", "thanks"):
        sam.say("t", text)
    assert [each["title"] for each in sam.items("/api/threads", search="TEAPOT émile")] == ["Émile called"]
    assert person("kim").items("/api/threads", search="teapot") == []


def test_runs_are_filtered_by_person_and_date(mei, pipeline):
    runs = [pipeline.agent("bank").run("hi", user=user) for user in ("sam", "kim", "sam")]

    def found(**filters):
        return [[run.run_id for run in runs].index(each["run_id"]) for each in mei.items("/api/runs", **filters)]

    middle = runs[1].started_at
    assert found(user="sam") == [2, 0]
    assert found(since=middle.isoformat()) == [2, 1]
    assert found(until=middle.replace(tzinfo=None).isoformat()) == [0]
    assert found(user="sam", since=middle.isoformat(), until="2999-01-01") == [2]
    assert mei.get("/api/runs", params={"since": "0001-01-01T00:00+08:00"}).status_code == 422
