"""Importing a large library in less time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the garbage collector around an import, and then leave it as it was.

    Nearly all that an import makes lives for good. The collector would go through it many times while it is made, which
    takes a fifth of the time of importing SQLAlchemy or LangGraph.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
