"""Writes a release's database for each engine: `python -m tests.data.make_release 0.2.0`. Every row is made up.

Run it on the release's final code, and commit the two files. tests/persistence/test_kept_releases.py opens every
`release-*` file that it finds here.

The database is the desk of tests/desk.py, whose table `orders` is the user's own, with the sample shop beside it and
every part installed. All of the work is Sam's, in the tenant `acme`:

    thread finished   a refund of order 1 that Mei approved. Its receipt can still be undone
    thread paused     a second turn, whose refund of order 2 waits
    key waiting       a refund of order 3 that waits, and that will send a letter to Bo once it has committed
    key tipped        a refund of 5 on order 4 that needed nobody. Its follow-up, a letter to Cy, waits
"""

import argparse
import getpass
import gzip
import socket
import sys
import tempfile
from pathlib import Path

from signoff import AgentPresetManager, ToolContext, open_database
from signoff.persistence.parts import PARTS
from signoff.server.tokens import create_token
from signoff.testing import Say, call
from signoff.tools.toolkits.shop import seed_shop
from tests import postgres
from tests.data import dumps
from tests.desk import Desk, look_up, refund

SAM = {"user": "sam", "tenant": "acme", "context": {"plan": "gold"}}


def refund_and_tell(order_id: int, to: str, ctx: ToolContext, amount: int = 50) -> str:
    """Pay money back, and write to the customer."""
    ctx.after_commit("send", to=to)
    return refund(order_id, ctx, amount)


class KeptDesk(Desk):
    """A desk on a database that has its tables already, and that it does not open yet."""

    def __init__(self, location):
        self.location, self.sent, self.tools = location, [], {}
        self.define(look_up, effect="read")
        self.define(refund, effect="database")
        self.define(refund_and_tell, effect="database")
        self.define(refund_and_tell, name="tip", effect="database", approval="auto")
        self.define(self.send)
        self.script(["Done."])


def make(location):
    """Fill an empty database, and return its dump."""
    Desk(location).sql("INSERT INTO orders VALUES (4, 400, 0)")
    desk, database = KeptDesk(location), open_database(location)
    database.install(*PARTS)
    seed_shop(location)
    create_token(database, "mei", ["finance"], "acme")
    AgentPresetManager(location).add_agent_preset(desk.preset())

    agent = desk.agent(call("refund", order_id=1), Say("Refunded.", input_tokens=70, output_tokens=3))
    [approval] = agent.run("Refund order 1", "finished", **SAM).approvals
    desk.approvals.approve(approval.id, by="mei")
    assert desk.pipeline.resume("finished").status == "completed"

    desk.agent("您好。").run("你好", "paused", **SAM)
    assert desk.agent(call("refund", order_id=2)).run("Refund order 2", "paused", **SAM).approvals

    assert desk.gate.request("refund_and_tell", {"order_id": 3, "to": "bo"}, key="waiting", **SAM).approval
    tipped = desk.gate.request("tip", {"order_id": 4, "to": "cy", "amount": 5}, key="tipped", **SAM)
    assert tipped.follow_ups[0].approval

    database.close()
    return dumps.dump(location)


def traces_of_this_machine(dumped):
    """The names of this machine and its folders that are in a dump, which is to be published."""
    folders = (Path(__file__).parents[2], Path.home(), tempfile.gettempdir(), sys.prefix)
    names = [*(f"{folder}/" for folder in folders), "127.0.0.1"]
    # A short name, such as `ci`, would be found in ordinary words.
    names += [name for name in (socket.gethostname(), getpass.getuser()) if len(name) > 7]
    content = gzip.decompress(dumped)
    return [name for name in names if name.encode() in content]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("version")
    name = f"release-{parser.parse_args().version}"
    with tempfile.TemporaryDirectory() as folder, postgres.Server() as server:
        for location in (f"{folder}/app.sqlite", server.create_database()):
            dumped, path = make(location), Path(__file__).with_name(dumps.file_name(name, location))
            if traces := traces_of_this_machine(dumped):
                sys.exit(f"{path.name} was not written, since it would name {', '.join(traces)}.")
            path.write_bytes(dumped)
            print(f"Wrote {path.name}, {len(dumped):,} bytes.")


if __name__ == "__main__":
    main()
