"""A temporary patch acts whenever a tool runs, and costs the app a few calls after that."""

from unittest import mock

import pytest

from signoff.gate.sandbox.patches.temporary import Patches


@pytest.fixture(params=["own", "inherited"])
def patched(request):
    class Base:
        def send(self):
            return "sent"

    owner, patches = Base if request.param == "own" else type("Child", (Base,), {}), Patches()
    patches.add(owner, lambda method: lambda self: "refused" if patches.holders else method(self), "send")
    return owner, patches


def in_a_tool(owner, patches):
    patches.hold()
    try:
        return owner().send()
    finally:
        patches.release()


def test_many_calls_outside_a_tool_take_the_patch_out_until_the_next_tool(patched):
    owner, patches = patched
    before = dict(vars(owner))
    for _ in range(2):
        assert in_a_tool(owner, patches) == in_a_tool(owner, patches) == "refused"
        assert owner().send() == "sent" and dict(vars(owner)) != before
        assert {owner().send() for _ in range(100)} == {"sent"}
        assert dict(vars(owner)) == before


def test_a_method_that_the_app_replaces_between_tools_is_patched_and_kept(patched):
    owner, patches = patched
    in_a_tool(owner, patches)
    own = owner.send = lambda self: "sent by the app"
    assert in_a_tool(owner, patches) == "refused"
    assert ({owner().send() for _ in range(100)}, owner.send) == ({"sent by the app"}, own)


def test_a_patch_that_a_mock_puts_back_is_not_patched_again(patched):
    owner, patches = patched
    in_a_tool(owner, patches)
    first = owner.send
    with mock.patch.object(owner, "send", lambda self: "mocked"):
        assert in_a_tool(owner, patches) == "refused"
    assert (in_a_tool(owner, patches), owner.send) == ("refused", first)
