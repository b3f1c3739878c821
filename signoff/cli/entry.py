"""Running a command line, and turning whatever goes wrong into one message and an exit code."""

import os
import sys
from collections.abc import Sequence

import typer

from signoff.cli.collector import collect_less
from signoff.cli.group import root
from signoff.cli.options import Options, options
from signoff.cli.output import Exit, note
from signoff.cli.streams import streams
from signoff.errors import AgentPipelineError


def main() -> None:
    """The console script."""
    collect_less()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(_run(sys.argv[1:]))


def invoke(*args: str) -> int:
    """Run a command line in this process, and return its exit code."""
    with streams.until_exit:
        return _run(args)


def _run(args: Sequence[str]) -> int:
    vars(options).update(vars(Options(app=os.environ.get("SIGNOFF_APP"))))
    try:
        code = root().main(args, prog_name="signoff", standalone_mode=False)
    except typer.Abort:
        note("Stopped.")
        return Exit.INTERRUPTED
    except typer.TyperException as error:
        return _usage(error)
    except Exception as error:
        if os.environ.get("SIGNOFF_DEBUG"):
            raise
        return _failure(error)
    return code if isinstance(code, int) else Exit.DONE


def _usage(error: typer.TyperException) -> int:
    from signoff.display.terminal import safe

    error.message = safe(error.message)
    error.show()  # type: ignore[attr-defined]
    return error.exit_code


def _failure(error: Exception) -> int:
    from signoff.secrets import USUAL

    if isinstance(error, AgentPipelineError):
        message, hint = error.message, error.hint
    elif isinstance(error, OSError | ValueError):
        message, hint = str(error), None
    else:
        message, hint = f"{type(error).__name__}: {error}", "Set SIGNOFF_DEBUG=1 to see the traceback."
    note(f"Error: {USUAL.hide_text(message)}", "red")
    if hint:
        note(hint, "")
    return Exit.ERROR
