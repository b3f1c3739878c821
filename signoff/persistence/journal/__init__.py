"""The journal: the one source for history, traces, usage, audit and recovery."""

from signoff.persistence.journal.history import conversation

__all__ = ["conversation"]
