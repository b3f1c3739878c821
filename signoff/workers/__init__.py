"""Processes that run submitted turns, from DBOS queues on PostgreSQL. They need the `workers` extra."""

from signoff.workers.pacing import Rate
from signoff.workers.worker import Worker

__all__ = ["Rate", "Worker"]
