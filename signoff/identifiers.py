"""Ids, digests and timestamps, in the form that signoff's tables store them."""

import hashlib
import os
import time
from datetime import UTC, datetime
from typing import Any

from signoff.encoding import dumps


def stamp(moment: datetime | None = None) -> str:
    """A time as it is stored: UTC text of one width, which sorts as time does."""
    return (moment.astimezone(UTC) if moment else datetime.now(UTC)).isoformat(timespec="microseconds")


def new_id() -> str:
    """An id that starts with the time, so that new rows land together in an index."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"


def fingerprint(value: Any) -> str:
    return hashlib.sha256(dumps(value).encode()).hexdigest()[:32]
