"""PostgreSQL ends every connection at each point in turn, and the process that was working lives on."""

import itertools

from tests.guarantee import audit
from tests.guarantee.bank import Bank
from tests.guarantee.clients import client_of
from tests.guarantee.processes import wait_until

OTHERS = """SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid != pg_backend_pid()"""


def end_connections(bank):
    with bank.database.read() as sql:
        ended = {pid for pid, _ in sql.execute(f"SELECT pid, pg_terminate_backend(pid) FROM ({OTHERS}) others")}
        wait_until(lambda: ended.isdisjoint(pid for (pid,) in sql.execute(OTHERS)))


def test_lost_connections_lose_nothing_and_another_process_finishes_the_run(nursery, postgres_database, tmp_path):
    bank = Bank(postgres_database, tmp_path).create_tables()
    client, failures = client_of(bank, "pipeline"), 0
    with nursery.child(bank) as child:
        for number in itertools.count():
            thread = f"t{number}"
            bank.open_wallet(thread)
            trap = {"then": "hold", "at": number, "points": ("commit", "tool", "model")}
            if child.begin("play", thread, "approved", **trap).report().kind == "done":
                break
            end_connections(bank)
            kind, error = child.release().report()
            assert kind == "done" or "connection" in str(error), error
            failures += kind == "raised"
            audit.check(client, thread, finished=False)
            client.play(thread, "approved", after_crash=True)
            audit.check(client, thread)
            assert bank.paid(thread) == [50]
    assert failures >= 8
