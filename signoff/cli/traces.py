"""`signoff trace` and `signoff replay`. Neither calls a model or a tool."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from signoff.cli import arguments, output
from signoff.cli.options import database_name, options, past_runs
from signoff.cli.transcript import Replay
from signoff.encoding import loads
from signoff.errors import InvalidInputError, NotFoundError
from signoff.events import Event


def trace(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id, or a whole thread's.", autocompletion=arguments.runs)
    ],
) -> None:
    """Write a run's events as JSON Lines, with or without --json.

    Examples:
      signoff trace RUN > run.jsonl
      signoff trace RUN | jq 'select(.type == "tool_end")'
    """
    for event in _stored(run):
        output.write(output.json_line(event))


def replay(
    source: Annotated[
        str,
        typer.Argument(
            metavar="RUN|FILE", help="A run's id, a thread's, a file from `trace`, or - for standard input."
        ),
    ],
    full: Annotated[bool, typer.Option("--full", help="Do not shorten arguments and results.")] = False,
) -> None:
    """Show a run as a conversation with timings. It calls no model and no tool.

    Examples:
      signoff replay RUN
      signoff replay run.jsonl --full
    """
    if source == "-":
        events = _read(sys.stdin.buffer, "standard input")
    elif source.endswith((".jsonl", ".json")) or (Path(source).exists() and not Path(source).is_dir()):
        with open(source, "rb") as file:
            events = _read(file, source)
    else:
        events = _stored(source)
    if options.json:
        return output.write(output.json_line(events))
    shown = Replay(output.console(), full=full)
    for event in events:
        shown.show(event)
    shown.end_line()
    if events[-1].type not in ("run_end", "run_error"):
        output.note("The record stops here, before the run's end.", "yellow")


def _stored(id: str) -> list[Event]:
    opened = past_runs()
    try:
        events = opened.run_events(id)
    except NotFoundError:
        events = opened.thread_events(id)
    if not events:
        raise NotFoundError(
            f"No run or thread {id!r} is recorded in {database_name()}.", hint="`signoff runs` lists them."
        )
    return events


def _read(lines: Iterable[bytes], name: str) -> list[Event]:
    adapter: TypeAdapter[Event] = TypeAdapter(Event)
    hint = "`signoff trace RUN` writes such a file: UTF-8, with one JSON event on each line."
    events = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                events.append(adapter.validate_python(loads(line.decode("utf-8-sig"))))
        except ValidationError as error:
            raise InvalidInputError(f"{name}, line {number}: not an event. {output.faults(error)}", hint=hint) from None
        except (ValueError, RecursionError):
            raise InvalidInputError(f"{name}, line {number}: not JSON.", hint=hint) from None
    if not events:
        raise InvalidInputError(f"{name} holds no events.", hint=hint)
    return events
