"""Heartbeats, and deciding which workers are gone.

A killed worker loses its database lock. A frozen one keeps the lock, and only stops sending heartbeats. So a worker is
gone if it has no lock and no heartbeat for a fifth of the timeout, or no heartbeat for the whole timeout. With the
default of 15 seconds, a killed worker's runs are taken over after 3 seconds, and a frozen worker's after 15.

After a database outage, every heartbeat is old. So a worker counts another's silence only for as long as its own
heartbeats have been getting through.
"""

import math
import os
import socket
import threading
import time

from signoff.identifiers import new_id
from signoff.logs import get_logger
from signoff.persistence.database import Database

_log = get_logger("signoff.worker")
_BEAT = """INSERT INTO signoff_workers (name, process, seen_at) VALUES (?, ?, now())
    ON CONFLICT (process) DO UPDATE SET name = excluded.name, seen_at = now()
    RETURNING ARRAY(SELECT DISTINCT name FROM signoff_workers WHERE seen_at > now() - make_interval(secs => ?))"""
# A process takes a new owner id after a failed write, and may still hold claims under the old one. Each id has a row.
_AGES = """SELECT name, process, extract(epoch FROM now() - seen_at)::float8,
    extract(epoch FROM now() - max(seen_at) OVER (PARTITION BY name))::float8 FROM signoff_workers"""


class Roster:
    """This worker's heartbeat, and its view of the others'."""

    def __init__(self, database: Database, timeout: float) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{new_id()[-6:]}"
        self.interval = timeout / 15
        self._database, self._timeout = database, timeout
        self._process = ""
        self._present = [self.name]
        self._connected_since = self._last_beat = -math.inf
        self._left = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_beating, name="signoff-heartbeat", daemon=True)

    def join(self) -> None:
        self._beat()
        self._heartbeat.start()

    def leave(self) -> None:
        self._left.set()
        self._heartbeat.join()
        with self._database.write() as sql:
            sql.execute("DELETE FROM signoff_workers WHERE name = ?", (self.name,))

    def record_owner(self) -> None:
        """Record this process's current owner id, so that others can tell that a claim made now is this worker's."""
        if self._database.owner() != self._process:
            self._beat()

    def has_turn(self, number: int) -> bool:
        """True for one of the workers that have lately been heard from, and for the next with the next number."""
        present = self._present
        return present[number % len(present)] == self.name

    def gone(self, processes: set[str], workers: set[str]) -> tuple[set[str], set[str]]:
        """Those of these processes, and of these workers, that have died or frozen."""
        with self._database.read() as sql:
            rows = [row for row in sql.execute(_AGES).fetchall() if row[0] in workers or row[1] in processes]
        # `heard` is how long this worker has been connected without a break.
        now = time.monotonic()
        heard = now - self._connected_since if now - self._last_beat < self._timeout / 2 else 0.0
        if heard < self._timeout / 5:
            return set(), set()
        there = [
            (name, process)
            for name, process, age, silence in rows
            # A live process is without its lock for a moment after a lost connection.
            if age < self._timeout / 5 or (min(silence, heard) < self._timeout and self._database.is_alive(process))
        ]
        others = processes - {row[1] for row in rows}  # someone has resumed a submitted run by hand
        alive = {process for _, process in there} | {process for process in others if self._database.is_alive(process)}
        return processes - alive, workers - {name for name, _ in there}

    def delete_old_rows(self) -> None:
        with self._database.write() as sql:
            sql.execute("DELETE FROM signoff_workers WHERE seen_at < now() - interval '1 day'")

    def _beat(self) -> None:
        process = self._database.owner()
        with self._database.read() as sql:  # autocommit, so that a freeze here cannot hold a row lock
            [(recent,)] = sql.execute(_BEAT, (self.name, process, self._timeout / 5)).fetchall()
        self._present = sorted({self.name, *recent})
        now = time.monotonic()
        if now - self._last_beat >= self._timeout / 2:
            self._connected_since = now
        self._process, self._last_beat = process, now

    def _keep_beating(self) -> None:
        while not self._left.wait(self.interval):
            try:
                self._beat()
            except Exception as error:
                if self._last_beat > -math.inf:
                    _log.warning("The database is out of reach: %s", " ".join(str(error).split()))
                self._last_beat = -math.inf
