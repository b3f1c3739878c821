"""Printing a command's result, and its exit code."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from signoff.cli.options import options
from signoff.cli.streams import streams
from signoff.errors import AgentPipelineError, install_hint

if TYPE_CHECKING:
    from pydantic import ValidationError
    from rich.console import Console, RenderableType
    from rich.table import Table

T = TypeVar("T")

_CONTROLS = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class Exit(IntEnum):
    """The exit codes. End a command with `raise typer.Exit(Exit.PAUSED)`."""

    DONE = 0
    ERROR = 1
    USAGE = 2
    PAUSED = 3
    LIMIT = 4
    INTERRUPTED = 130


def console(*, stderr: bool = False) -> "Console":
    """Where text for people goes: standard output, or standard error under `--json`."""
    from signoff.display.terminal import make_console

    return make_console(sys.stderr if stderr or options.json else streams.stdout)


def emit(value: Any, render: "Callable[[], RenderableType] | str") -> None:
    """Print the result: `value` under `--json`, and otherwise a sentence or what `render` returns."""
    if options.json:
        write(json_line(value))
    else:
        say(render if isinstance(render, str) else render())


def emit_page(
    found: Sequence[T],
    limit: int | None,
    render: "Callable[[Sequence[T]], RenderableType]",
    if_empty: str,
    id_of: Callable[[T], str],
) -> None:
    """`emit` for a list that was asked for one item more than `limit`. It says how to get the next page."""
    page = found[:limit]
    emit(page, (lambda: render(page)) if page else if_empty)
    if len(found) > len(page):
        note(f"There are more: add --after {id_of(page[-1])}")


def say(what: "RenderableType", style: str = "", *, stderr: bool = False) -> None:
    """Print for people. A string is made safe, and is not wrapped, so that a command in it can be copied."""
    from signoff.display.terminal import text

    if isinstance(what, str):
        console(stderr=stderr).print(text(what, style), soft_wrap=True)
    else:
        console(stderr=stderr).print(what)


def note(message: str, style: str = "dim") -> None:
    """Print progress, a warning or advice on standard error."""
    say(message, style, stderr=True)


def write(data: str) -> None:
    """Write a document to standard output as it is, in UTF-8."""
    streams.stdout.flush()
    streams.stdout.buffer.write(data.encode())
    streams.stdout.buffer.flush()


def json_line(value: Any) -> str:
    """One line of JSON. Signoff's own models take the form that they have over HTTP."""
    from signoff.encoding import dumps

    return escaped(dumps(_jsonable(value))) + "\n"


def escaped(document: str) -> str:
    """The same JSON or TOML, with the characters that a terminal would act on written as escapes."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", document)


def listing(rows: Sequence[dict[str, Any]], *, whole: Sequence[str] = (), wide_only: Sequence[str] = ()) -> "Table":
    """A table of dicts with the same keys. On a narrow screen it leaves out the columns in `wide_only`."""
    from signoff.display.terminal import table

    wide = console().width >= 140
    headers = [name for name in rows[0] if wide or name not in wide_only]
    return table(headers, ([row[name] for name in headers] for row in rows), whole=whole)


def faults(error: "ValidationError") -> str:
    """What Pydantic refused, on one line and without the values, which may be secret."""
    found = [(".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")) for each in error.errors()]
    return "; ".join(f"{place}: {what}" if place else what for place, what in found[:5])[:600] + "."


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on standard error, if that is a terminal."""
    import rich.progress

    errors = console(stderr=True)
    with rich.progress.Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda step, done, total: bar.update(task, description=step, completed=done, total=total)


def require_extra(extra: str, *modules: str) -> None:
    """Raise with an install hint unless these modules, which the extra brings, are there."""
    for module in modules:
        try:
            found = find_spec(module)
        except ModuleNotFoundError:  # its parent package is missing
            found = None
        if found is None:
            raise AgentPipelineError(
                f"This needs the `{extra}` extra, and {module} is not installed.",
                hint=install_hint(extra),
            )


def _jsonable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    # A table row is left to `dumps`, which masks its secrets.
    return value.model_dump(mode="json") if hasattr(value, "model_dump") and not hasattr(value, "__mapper__") else value
