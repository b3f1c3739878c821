"""A login with a tenant sees and affects that tenant alone. These queries run on both databases."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from langgraph.graph import START, MessagesState, StateGraph

from signoff import InvalidInputError, open_database
from signoff.persistence.parts import OUR_TABLES
from signoff.runs.journal.history import add_messages
from signoff.runs.journal.pruning import prune_threads
from signoff.server import User, create_app
from signoff.server.scope import Scope, _narrow, reading
from signoff.server.tokens import revoke_tokens
from tests.server.harness import PAY, eventually, frames, payments, types, until

SHARED = "It holds nothing of any tenant's."
LIST = "It gives the caller's own, whatever the filters name."
ONE = "It treats another tenant's id as one that does not exist."
SOME = "It leaves out another tenant's id, as one that does not exist."
NEW = "It starts a thread of the caller's own."
FILE = "It exports the caller's own."
INBOX = "It counts the caller's own."
ROUTES = {
    "GET /api/me": SHARED,
    "GET /api/presets": SHARED,
    "POST /api/login": SHARED,
    "POST /api/logout": SHARED,
    "GET /api/threads": LIST,
    "GET /api/runs": LIST,
    "GET /api/usage": LIST,
    "GET /api/approvals": LIST,
    "GET /api/approvals/history": LIST,
    "GET /api/cards": SOME,
    "GET /api/cards/open": LIST,
    "GET /api/cards/history": LIST,
    "GET /api/cards/outcomes": SOME,
    "GET /api/approvals/events": INBOX,
    "GET /api/receipts": LIST,
    "GET /api/receipts/export": FILE,
    "GET /api/receipts/{id}": ONE,
    "POST /api/receipts/{id}/undo": ONE,
    "GET /api/approvals/{id}": ONE,
    "POST /api/approvals/{id}/approve": ONE,
    "POST /api/approvals/{id}/reject": ONE,
    "POST /api/approvals/batch": ONE,
    "GET /api/runs/{run_id}": ONE,
    "GET /api/runs/{run_id}/events": ONE,
    "GET /api/threads/{thread_id}": ONE,
    "GET /api/threads/{thread_id}/events": ONE,
    "POST /api/threads/{thread_id}/cancel": ONE,
    "POST /api/threads/{thread_id}/resume": ONE,
    "DELETE /api/threads/{thread_id}": ONE,
    "POST /api/threads/{thread_id}/runs": NEW,
}
"""Every route, and how it keeps tenants apart. A new route fails the walk until it is listed."""


@pytest.fixture
def location(database):
    return database


def tip(memo):
    return f'tip {{"amount": 1, "memo": "{memo}"}}'


def send(client, route, ids, **params):
    method, path = route.replace("receipts/{id}", "receipts/{receipt}").split()
    body = {"batch": {"ids": [ids["id"]]}, "runs": {"apid": "bank", "text": "hi"}}.get(path.rpartition("/")[2])
    return client.request(method, path.format(**ids), json=body if method == "POST" else None, params=params)


@pytest.mark.parametrize("roles", [["approver"], []], ids=["approver", "chat"])
def test_every_route_keeps_to_the_tenant(person, pipeline, location, roles):
    """The intruder has the name of the person who owns the other threads."""
    intruder = person("sam", *roles, tenant="globex")
    for thread, tenant in (("private-1", "acme"), ("private-2", None), ("private-3", "acme"), ("own", "globex")):
        approval = person("sam", tenant=tenant).ask(thread, tip(thread))
        person("mei", "approver").post(f"/api/approvals/{approval['id']}/approve")
        person("sam", tenant=tenant).events(thread)
    receipts = {receipt.thread_id: receipt.id for receipt in pipeline.receipts.list()}
    bare = pipeline.gate.request("tip", {"amount": 1, "memo": "private"}, key="k", user="sam", tenant="acme")
    theirs = [
        person("sam", tenant="acme").ask("private-1", tip("private")),
        person("sam").ask("private-2", tip("private")),
        pipeline.agent("bank").run(tip("private"), "private-3", user="sam", tenant="acme").approvals[0].model_dump(),
    ]
    theirs.append(theirs[0] | {"id": bare.approval.id})
    theirs = [other | {"receipt": receipts[other["thread_id"]]} for other in theirs]
    own = intruder.ask("own", tip("mine"))
    missing = {"id": "no-approval", "receipt": "no-receipt", "run_id": "no-run", "thread_id": "no-thread"}

    def their_data():
        runs = [run for run in pipeline.runs() if run.tenant != "globex"]
        return runs, [each for each in pipeline.approvals.history() if each.tenant != "globex"], payments(location)

    def is_as_if_missing(response, baseline, other):
        text = response.text
        for name, value in missing.items():
            text = text.replace(other[name], value)
        return (response.status_code, text) == (baseline.status_code, baseline.text)

    before, paths = their_data(), intruder.get("/openapi.json").json()["paths"]
    operations = {f"{method.upper()} {path}": each for path in paths for method, each in paths[path].items()}
    assert operations.keys() == ROUTES.keys()
    for route, kind in ROUTES.items():
        if kind == INBOX:
            with intruder.stream(*route.split()) as response:
                assert next(frames(response)).event["open"] == 1
        elif kind == SHARED:
            response = send(intruder, route, own)
            assert response.is_success and "private" not in response.text and "acme" not in response.text, route
        elif kind == LIST:
            found = send(intruder, route, own, by="thread").raise_for_status().json()
            items = found if isinstance(found, list) else [each.get("approval", each) for each in found["items"]]
            assert {item.get("thread_id") or item["key"] for item in items} == {"own"}, route
            filters = {each["name"] for each in operations[route]["parameters"]} & {"thread_id", "after", "search"}
            for other, name, field in ((o, n, f) for o in theirs for n in filters for f in missing):
                baseline = send(intruder, route, own, **{name: missing[field]})
                assert is_as_if_missing(send(intruder, route, own, **{name: other[field]}), baseline, other), route
        elif kind == SOME:
            assert all(send(intruder, route, own, id=o["id"], run_id=o["run_id"]).json() == [] for o in theirs), route
        elif kind == FILE:
            lines = send(intruder, route, own, format="jsonl").text.splitlines()
            assert [json.loads(line)["id"] for line in lines] == [receipts["own"]]
        elif kind == ONE:
            baseline = send(intruder, route, missing)
            assert baseline.status_code == (404 if roles or not route.startswith("POST /api/approvals") else 403)
            assert all(is_as_if_missing(send(intruder, route, other), baseline, other) for other in theirs), route
        else:
            for other in theirs[:3]:
                result = list(frames(send(intruder, route, other)))[-1].event["result"]
                assert (result["tenant"], result["thread_id"]) == ("globex", other["thread_id"])
                assert "private" not in repr(pipeline.runner.resolver.llm_client.requests[-1])
        assert their_data() == before, route


def test_two_tenants_use_one_thread_id_without_noticing(person, mei, pipeline, location):
    acme, globex = (person("sam", "approver", tenant=tenant) for tenant in ("acme", "globex"))
    with ThreadPoolExecutor() as pool:
        asked = list(pool.map(lambda one, memo: one.ask("42", tip(memo)), (acme, globex), ("acme", "globex")))
    assert len({thread["thread_id"] for thread in mei.items("/api/threads")}) == 2
    for client, approval, other in zip((acme, globex), asked, ("globex", "acme"), strict=True):
        busy = client.post("/api/threads/42/runs", json={"apid": "bank", "text": "hi"})
        assert (busy.status_code, busy.json()["detail"]) == (409, "Thread '42' is waiting for approval.")
        answers = [client.post(f"/api/approvals/{approval['id']}/approve")]
        assert client.events("42")[-1].event["result"]["status"] == "completed"
        lists = ("threads", "runs?thread_id=42", "approvals/history?thread_id=42", "usage?by=thread&thread_id=42")
        ones = ("threads/42", "threads/42/events", f"runs/{approval['run_id']}/events")
        answers += [client.get(f"/api/{path}") for path in (*lists, *ones)]
        answers += [client.post(f"/api/threads/42/{verb}") for verb in ("cancel", "resume")]
        for answer in answers:
            assert '"42"' in answer.text and "42~" not in answer.text and other not in answer.text, answer.url
    assert [memo for *_, memo in payments(location)] == ["acme", "globex"]
    assert person("kim", tenant="globex").post("/api/threads/42/runs", json={"apid": "bank", "text": "x"}).is_error
    assert globex.delete("/api/threads/42").status_code == 204
    assert [run.tenant for run in pipeline.runs()] == ["acme"]
    for client in (acme, globex):  # a deleted thread's spending stays, and stays its tenant's
        assert [(row["key"], row["steps"]) for row in client.get("/api/usage?by=thread").json()] == [("42", 2)]
    assert person("kim", tenant="globex").get("/api/usage").json() == []


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_deleted_threads_owner_has_no_part_in_what_python_begins_under_its_id(person, mei, pipeline, tenant):
    sam = person("sam", tenant=tenant)
    for thread in ("run", "notes", "graph", "kept"):
        sam.ask(thread, PAY)
    with sam.listen("run", follow=True) as response:
        stream = frames(response)
        until(stream, "run_end")
        assert sam.delete("/api/threads/run").status_code == 204
        theirs = pipeline.agent("bank").run(tip("private"), "run", user="sam", tenant=tenant)
        assert types(stream) == ["thread_deleted"]
    for thread in ("notes", "graph", "kept"):
        pipeline.delete_thread(thread)
    add_messages(pipeline.database, "notes", [{"type": "human", "id": "1", "content": "private"}])
    graph = StateGraph(MessagesState).add_node("idle", lambda _: {}).add_edge(START, "idle")
    graph.compile(pipeline.database.checkpointer).invoke({"messages": []}, {"configurable": {"thread_id": "graph"}})
    assert mei.get("/api/threads/run").json()["owner"] is None

    for _ in ("while it is there", "once it is deleted too"):
        paths = ("threads/run", "threads/run/events", f"runs/{theirs.run_id}", f"approvals/{theirs.approvals[0].id}")
        assert {sam.get(f"/api/{path}").status_code for path in paths} == {404}
        assert sam.items("/api/runs") == sam.items("/api/threads") == []
        assert {each["thread_id"] for each in sam.items("/api/approvals/history")} == {"graph", "kept"}
        assert {row["key"] for row in sam.get("/api/usage?by=thread").json()} == {"graph", "kept"}
        for thread in ("run", "notes", "graph"):
            assert sam.post(f"/api/threads/{thread}/runs", json={"apid": "bank", "text": "hi"}).status_code == 403
        pipeline.delete_thread("run")

    sam.say("kept", "a new conversation")
    pipeline.agent("bank").run("Python may go on with it", "kept", tenant=tenant)
    assert len(sam.items("/api/runs")) == 2


def test_ids_and_numbers_of_events_say_nothing_of_other_threads(person, pipeline):
    sam = person("sam", tenant="acme")

    def numbers(thread, others):
        seen = []
        for _ in range(2):
            for _ in range(others):
                pipeline.agent("bank").run("hi", tenant="globex")
            seen += sam.say(thread, 'look {"name": "a"}')
        replayed = sam.get(f"/api/runs/{seen[-1].event['run_id']}/events").json()
        ways = ([frame.event for frame in seen], [frame.event for frame in sam.events(thread)], replayed)
        return [[event["seq"] for event in way if event["seq"]] for way in ways], {f.id.split(".")[0] for f in seen}

    quiet = (live, stored, replayed), _ = numbers("quiet", 0)
    assert live == stored == sorted(set(live)) and live[0] == 1 and replayed == live[len(live) // 2 :]
    assert numbers("busy", 2) == quiet


def test_an_id_from_a_deleted_conversation_hides_nothing_of_the_next(sam):
    old = sam.say("t", "hello")[-1]
    sam.delete("/api/threads/t")
    sam.say("t", 'look {"name": "a"}')
    whole = sam.events("t")
    assert sam.events("t", old.id) == sam.events("t", "99") == whole
    assert types(sam.events("t", "1")) == types(whole[1:])


def test_a_stream_that_was_open_during_a_prune_gives_ids_that_others_can_go_on_from(sam, pipeline):
    sam.say("t", 'look {"name": "a"}')
    with sam.listen("t", follow=True) as response:
        stream = frames(response)
        until(stream, "run_end")
        assert prune_threads(pipeline.database, "2999") == 1
        sam.say("t", PAY)
        first, *rest = until(stream, "run_end")
    assert types(sam.events("t", first.id)) == types(rest) and sam.events("t", rest[-1].id) == []


def test_an_approver_decides_their_tenants_direct_requests(person, pipeline, location):
    call = pipeline.gate.request("pay", {"amount": 5}, key="k", tenant="acme")
    kim = person("kim", "approver", tenant="acme")
    assert [each["id"] for each in kim.items("/api/approvals")] == [call.approval.id]
    assert kim.post(f"/api/approvals/{call.approval.id}/approve").json()["key"] == "k"
    eventually(lambda: payments(location))


def test_an_approver_with_no_tenant_sees_all_but_owns_no_namesakes_thread(person, mei):
    person("mei", tenant="acme").say("t", "hello")
    assert [(each["owner"], each["tenant"]) for each in mei.items("/api/threads")] == [("mei", "acme")]
    assert mei.items("/api/threads", mine=True) == person("mei").items("/api/threads") == []
    assert mei.delete("/api/threads/t").status_code == 403
    assert mei.post("/api/threads/t/runs", json={"apid": "bank", "text": "hi"}).status_code == 403


def test_cancelling_someone_elses_run_takes_the_roles_of_its_approvals(person, sam, mei, pipeline):
    for thread in ("t", "u"):
        sam.ask(thread, 'big_wire {"to": "Oslo"}')
    refused = mei.post("/api/threads/t/cancel")
    assert refused.status_code == 403 and "finance" in refused.json()["detail"]
    assert len(pipeline.approvals.pending()) == 2
    assert person("kim", "approver", "finance").post("/api/threads/t/cancel").json()["status"] == "cancelled"
    assert sam.post("/api/threads/u/cancel").json()["status"] == "cancelled"
    sam.ask("t", PAY)
    assert mei.post("/api/threads/t/cancel").json()["status"] == "cancelled"


def test_a_run_is_for_the_login(pipeline):
    with TestClient(create_app(pipeline, login=lambda _: User("sam", [], "acme", {"plan": "gold"}))) as http:
        assert http.get("/api/me").json() == {"name": "sam", "roles": [], "tenant": "acme"}
        message = {"apid": "bank", "text": PAY}
        assert http.post("/api/threads/t/runs", json=message | {"tenant": "globex"}).status_code == 422
        http.post("/api/threads/t/runs", json=message)
    with pipeline.database.read() as sql:
        [(user, tenant, context)] = sql.execute("SELECT requested_by, tenant, context FROM signoff_rounds").fetchall()
    assert (user, tenant, json.loads(context)) == ("sam", "acme", {"plan": "gold"})


def test_revoking_a_name_spares_its_namesakes(person, pipeline):
    people = [person("sam", tenant=tenant) for tenant in ("acme", "globex", None)]
    with pytest.raises(InvalidInputError, match="several tenants"):
        revoke_tokens(pipeline.database, "sam")
    revoke_tokens(pipeline.database, "sam", "acme")
    revoke_tokens(pipeline.database, "sam", "")
    assert [one.get("/api/me").status_code for one in people] == [401, 200, 401]


def test_a_query_that_forgets_the_tenant_gets_no_row_of_another(person, pipeline):
    acme = person("sam", "approver", tenant="acme")
    acme.post(f"/api/approvals/{acme.ask('t', PAY)['id']}/approve")
    acme.events("t")
    for table in OUR_TABLES:
        with reading(pipeline.database, Scope("globex")) as sql:
            try:
                assert sql.execute(f"SELECT * FROM {table}").fetchall() == []
            except RuntimeError as error:
                assert "no rule" in str(error)


def test_finding_a_thread_does_not_read_its_whole_tenant(sqlite_database):
    query = "SELECT id FROM signoff_runs WHERE thread_id = 't' ORDER BY seq DESC LIMIT 1"
    narrowed, values = _narrow(query, "main.", Scope("acme"))
    with open_database(sqlite_database).read() as sql:
        assert "signoff_runs_thread" in repr(sql.execute(f"EXPLAIN QUERY PLAN {narrowed}", values).fetchall())
