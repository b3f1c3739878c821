"""Sparing a command's process the garbage collections that would find nothing.

Importing LangGraph makes a quarter of a million objects, which all live until the process ends. Python would go through
them again and again while they are made, and once more at exit. That is a third of the time of `signoff run`.
"""

import atexit
import gc
import io
import sys
from contextlib import suppress

from signoff.cli.streams import streams

_FIRST_COLLECTION = 500_000
"""New objects. It is more than any command's imports make."""
_WRITERS = frozenset({io.BufferedWriter, io.BufferedRandom})


def collect_less() -> None:
    """Put the first collection off until the imports are over, and skip the one at exit."""
    usual = gc.get_threshold()

    def collect_as_usual(*_: object) -> None:
        gc.callbacks.remove(collect_as_usual)
        if gc.get_threshold()[0] == _FIRST_COLLECTION:  # else the app has set its own
            gc.set_threshold(*usual)

    gc.set_threshold(_FIRST_COLLECTION)
    gc.callbacks.append(collect_as_usual)
    atexit.register(_skip_last_collection)  # the first to be registered runs last


def _skip_last_collection() -> None:
    """Not if the app has left a file open for writing: that collection is what closes it, and so saves its buffer."""
    standard = [getattr(stream, "buffer", None) for stream in (sys.__stdout__, sys.__stderr__, streams.stdout)]
    if all(file.closed or file in standard for file in gc.get_objects() if type(file) in _WRITERS):
        with suppress(OSError, ValueError):  # its reader has gone, or it is closed
            streams.stdout.flush()
        gc.freeze()
