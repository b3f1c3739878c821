"""Going on with direct requests, and saying where they stand."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from signoff.cli import output
from signoff.cli.options import command_line, options
from signoff.display.terminal import approval_panel
from signoff.encoding import dumps
from signoff.errors import AgentPresetResolutionError
from signoff.results import CallResult

if TYPE_CHECKING:
    from signoff.gate.gate import Gate


def go_on_with_call(gate: "Gate", key: str, tenant: str | None) -> list[CallResult]:
    """Run a call or round that has just been decided."""
    try:
        resumed = gate.resume(key, tenant)
    except AgentPresetResolutionError as error:
        output.note(f"The decision stands, but the call could not go on here: {error}", "red")
        app = () if options.app else ("--app", "YOUR_MODULE")
        output.note(f"It runs when the application next asks for it, or with: {command_line(*app, 'recover')}", "")
        raise typer.Exit(output.Exit.ERROR) from None
    results = resumed if isinstance(resumed, list) else [resumed]
    report_calls(results)
    return results


def report_calls(results: Sequence[CallResult]) -> None:
    for result in [] if options.json else results:
        if result.approval:
            output.say(approval_panel(result.approval))
        told = dumps(result.result) if result.status == "done" else result.error
        output.say(f"{result.key}: {result.status}" + (f": {told}" if told else ""))
