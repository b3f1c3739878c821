"""What the API gives the console beside an approval."""

import pytest

from tests.server.harness import ANSWER, PAY, eventually


@pytest.fixture
def location(database):
    return database


def card(client, approval):
    [found] = client.get("/api/cards", params={"id": [approval["id"], "none"]}).json()
    return found


def test_a_card_knows_its_round_its_earlier_approvals_and_its_conversation(mei, sam):
    for text in ("one", "two", "x" * 2000 + "three"):
        sam.say("t", text)
    first, second = sam.say("t", f'{PAY}\nreprice {{"price": 12}}')[-1].event["result"]["approvals"]
    edited = mei.post(f"/api/approvals/{first['id']}/approve", json={"args": {"amount": 6}}).json()
    old, new, other = (card(mei, each) for each in (first, edited, second))
    assert old["call"] == new["call"] != other["call"]
    assert (old["latest_id"], old["earlier"]) == (edited["id"], [])
    assert [(each["args"], each["decisions"][0]["by"]) for each in new["earlier"]] == [(first["args"], "mei")]
    assert (new["notes"], new["reason"]) == ({"edited_rows": ""}, "")
    assert [[each["round"][key] for key in ("position", "size", "open")] for each in (new, other)] == [
        [1, 2, 2],
        [2, 2, 2],
    ]
    assert new["conversation"] == [{"said": "two", "answer": ANSWER}, {"said": f"…{'x' * 995}three", "answer": ANSWER}]
    assert mei.items("/api/cards/open") == [other, new]
    assert mei.items("/api/cards/history", limit=1, after=edited["id"]) == [other]

    mei.post(f"/api/approvals/{edited['id']}/approve")
    assert card(mei, edited)["approval"]["error_type"] == "round_open"
    mei.post(f"/api/approvals/{second['id']}/reject")
    eventually(lambda: card(mei, edited)["approval"]["outcome"] == "done")
    [outcomes] = sam.get("/api/cards/outcomes", params={"run_id": first["run_id"]}).json()
    assert outcomes["counts"] == {"done": 1, "not_run": 1}
    sam.events("t")
    sam.delete("/api/threads/t")
    assert (card(mei, second)["conversation"], card(mei, second)["approval"]["error_type"]) == ([], "rejected")


def test_cards_are_only_for_those_who_may_see_their_approvals(person):
    owner = person("sam", "approver", tenant="acme")
    asked = owner.ask("t", PAY)
    owner.post(f"/api/approvals/{asked['id']}/reject")
    owner.ask("u", PAY)
    for client, sees in [(owner, 1), (person("kim", tenant="acme"), 0), (person("lu", "approver", tenant="other"), 0)]:
        assert len(client.get("/api/cards", params={"id": asked["id"]}).json()) == sees
        assert len(client.get("/api/cards/outcomes", params={"run_id": asked["run_id"]}).json()) == sees
        assert (len(client.items("/api/cards/open")), len(client.items("/api/cards/history"))) == (sees, 2 * sees)


@pytest.mark.parametrize(("named", "status"), [("a%2Fb/%E6%A2%85", 200), ("/%E6%A2%85", 401), ("a%2Fb/kim", 401)])
def test_a_request_that_names_another_person_than_its_login_is_refused(person, named, status):
    assert person("梅", tenant="a/b").get("/api/me", headers={"signoff-user": named}).status_code == status


def test_a_card_and_a_receipt_say_what_came_of_each_follow_up(mei, person, pipeline):
    sam = person("sam", tenant="acme")
    calls = '[["wire", {"to": "Oslo"}], ["big_wire", {"to": "Rome"}], ["big_wire", {"to": "Bern"}]]'
    asked = sam.ask("t", f'remit {{"calls": {calls}}}')
    assert card(sam, asked)["follow_up_outcomes"] == []
    mei.post(f"/api/approvals/{asked['id']}/approve")
    sam.events("t")
    rome, bern = eventually(lambda: len(found := pipeline.approvals.pending()) == 2 and found)
    assert [each["approval_id"] for each in card(mei, asked)["follow_up_outcomes"]] == [None, rome.id, bern.id]
    person("kim", "approver", "finance").post(f"/api/approvals/{rome.id}/reject")
    expected = [("done", None, None), ("not_run", "rejected", None), ("waiting", None, None)]
    eventually(lambda: [tuple(each.values()) for each in card(sam, asked)["follow_up_outcomes"]] == expected)
    written = card(sam, asked)
    receipt = sam.get(f"/api/receipts/{written['approval']['receipt_id']}").json()
    assert receipt["follow_up_outcomes"] == written["follow_up_outcomes"]
