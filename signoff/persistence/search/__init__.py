"""Full-text search over customers and messages.

Triggers note each changed row in a queue, in plain SQL, so every program that writes the tables keeps it right. A
search moves the queue into the index, and checks whatever is still queued directly. So it also sees a tool's own
uncommitted rows, and a tool's transaction never touches the index.
"""

from signoff.persistence.search.documents import CUSTOMERS, KINDS, MESSAGES, Kind
from signoff.persistence.search.finder import SMALL_BACKLOG, catch_up, find
from signoff.persistence.search.words import Query

__all__ = ["CUSTOMERS", "KINDS", "MESSAGES", "SMALL_BACKLOG", "Kind", "Query", "catch_up", "find"]
