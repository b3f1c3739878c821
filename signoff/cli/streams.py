"""Keeping standard output for the result, whatever the user's code prints."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TextIO


class Streams:
    """The process's real standard output, even while everything else that is printed goes to standard error."""

    def __init__(self) -> None:
        self.until_exit = ExitStack()
        self._kept: TextIO | None = None

    @property
    def stdout(self) -> TextIO:
        return self._kept or sys.stdout

    def reserve(self) -> None:
        """Divert from now on, exit handlers and threads that outlive the command included."""
        self.until_exit.enter_context(self.diverted())

    @contextmanager
    def diverted(self) -> Iterator[None]:
        if self._kept:
            yield
            return
        with ExitStack() as undo:
            real = sys.stdout
            real.flush()
            if real is sys.__stdout__:  # C code and child processes write to the descriptor itself
                kept = undo.enter_context(open(os.dup(1), "w", encoding=real.encoding, errors=real.errors))
                undo.callback(os.dup2, kept.fileno(), 1)
                undo.callback(real.flush)
                os.dup2(2, 1)
                real = kept
            undo.enter_context(redirect_stdout(sys.stderr))
            undo.callback(setattr, self, "_kept", None)
            self._kept = real
            yield


streams = Streams()
