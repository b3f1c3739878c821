import re

import pytest
from fastapi import FastAPI, HTTPException

from signoff.limits import MAX_BODY_BYTES, MAX_BODY_VALUES, MAX_MESSAGE_CHARS
from signoff.server import User, create_app, mount
from tests.server.harness import PAY, Client, eventually, payments, serving


def test_every_api_route_needs_a_valid_token(url, mei):
    paths = mei.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub("{.*?}", "x", path)) for path in paths for method in paths[path]]
    assert len(routes) > 15
    for token in (None, "wrong", mei.token[:-1]):
        with Client(url, token) as stranger:
            assert {stranger.request(*route).status_code for route in routes} == {401}


def test_no_secret_is_stored_or_listed(mei, pipeline):
    [cookie] = mei.post("/api/login").cookies.values()
    with pipeline.database.read() as sql:
        stored = str(sql.execute("SELECT * FROM signoff_tokens, signoff_logins").fetchall())
    assert "mei" in stored and mei.token not in stored and cookie not in stored
    assert [preset["apid"] for preset in mei.get("/api/presets").json()] == ["bank"]
    assert "secret prompt" not in mei.get("/api/presets").text


def test_a_cookie_changes_things_only_from_this_site_and_ends_at_logout(url, mei, sam):
    login = mei.post("/api/login")
    assert {"httponly", "samesite=strict"} <= set(login.headers["set-cookie"].lower().split("; "))
    path = f"/api/approvals/{sam.ask('t', PAY)['id']}/approve"
    with Client(url, headers={"cookie": login.headers["set-cookie"].partition(";")[0]}) as browser:
        for headers in ({}, {"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
            assert browser.post(path, headers=headers).status_code == 403
        browser.headers["origin"] = url
        assert browser.post(path).status_code == 200
        assert browser.post("/api/login").status_code == 401
        assert browser.post("/api/logout").status_code == 204
        assert browser.get("/api/me").status_code == 401


@pytest.mark.parametrize("path", ["/", "/static/console.js", "/api/me", "/api/nothing"])
def test_every_response_has_a_strict_policy(mei, path):
    policy = mei.get(path).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_bodies_past_the_limit_are_413(sam, pipeline):
    json = {"content-type": "application/json"}
    declared = sam.post("/api/threads/t/runs", content=b" " * (MAX_BODY_BYTES + 1), headers=json)
    assert (declared.status_code, f"{MAX_BODY_BYTES:,}" in declared.json()["detail"]) == (413, True)
    chunked = sam.post("/api/threads/t/runs", content=(b" " * 2**20 for _ in range(17)), headers=json)
    long = sam.post("/api/threads/t/runs", json={"apid": "bank", "text": "x" * (MAX_MESSAGE_CHARS + 1)})
    assert chunked.status_code == long.status_code == 413
    assert pipeline.runs() == []


@pytest.mark.parametrize("path", ["threads/t/runs", "approvals/x/approve", "approvals/x/reject", "approvals/batch"])
def test_a_body_of_very_many_values_is_refused_unparsed(sam, path):
    many = range(MAX_BODY_VALUES + 1)
    for body in (dict.fromkeys(many, "x"), {"a\\": [[] for _ in many]}, {'"': list(many)}):
        assert sam.post(f"/api/{path}", json=body).status_code == 413


def test_what_only_looks_like_values_inside_a_message_does_not_count(sam):
    text = '{"a\\", [' * MAX_BODY_VALUES * 3
    assert sam.say("t", text)[0].event["user_input"] == text


async def by_header(request):
    if request.headers.get("x-user") == "banned":
        raise HTTPException(403, "Banned.")
    return User(request.headers["x-user"], ["approver"]) if "x-user" in request.headers else None


@pytest.mark.parametrize("plainly", [False, True])
def test_it_mounts_in_an_app_with_its_own_login(pipeline, location, plainly):
    parent = FastAPI()
    if plainly:
        parent.mount("/agents", create_app(pipeline, login=by_header))
    else:
        mount(parent, "/agents", pipeline, login=by_header)
    with serving(parent) as url, Client(f"{url}/agents") as client:
        assert client.get("/api/approvals").status_code == 401
        assert client.get("/api/approvals", headers={"x-user": "banned"}).status_code == 403
        client.headers["x-user"] = "ann"
        decided = client.post(f"/api/approvals/{client.ask('t', PAY)['id']}/approve")
        assert decided.json()["decisions"][0]["by"] == "ann"
        eventually(lambda: payments(location))
        assert client.get("/").status_code == 200
        assert client.post("/api/login").status_code == 404
