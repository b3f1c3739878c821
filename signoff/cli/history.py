"""`signoff runs` and `signoff usage`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import typer
from rich.table import Table

from signoff.cli import output
from signoff.cli.arguments import After, Limit, OnlyPreset, OnlyThread, Since, Until, time_option
from signoff.cli.options import database_name, has_runs, past_runs
from signoff.cli.transcript import status_text
from signoff.display.terminal import line, money, table
from signoff.results import AgentPipelineResult


def runs(
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help="Such as awaiting_approval, failed, or ready (to resume)."),
    ] = None,
    thread: OnlyThread = None,
    preset: OnlyPreset = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only this person's.")] = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[str | None, typer.Option(metavar="WORDS", help="In the message or an id, in any order.")] = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List runs, newest first.

    Examples:
      signoff runs --status ready
      signoff runs --preset shop --search refund
    """
    filters: dict[str, Any] = {"thread_id": thread, "apid": preset, "user": user, "since": since, "until": until}
    found = past_runs().runs(status, **filters, search=search, limit=limit + 1, after=after) if has_runs() else []
    output.emit_page(found, limit, runs_table, f"No such runs in {database_name()}.", lambda last: last.run_id)


def usage(
    by: Annotated[Literal["preset", "thread", "day"], typer.Option(help="What to sum by. Days are UTC.")] = "preset",
    thread: OnlyThread = None,
    preset: OnlyPreset = None,
    since: Annotated[datetime | None, time_option("From this UTC date or time on.")] = None,
) -> None:
    """Sum tokens and cost.

    Examples:
      signoff usage
      signoff usage --by day --since 2027-01-01
    """
    since = since and since.replace(tzinfo=since.tzinfo or UTC)  # as its days are, so that none is cut in two
    sums = past_runs().usage(by, thread_id=thread, apid=preset, since=since) if has_runs() else []
    rows = [
        [each.key]
        + [f"{n:,}" for n in (each.steps, each.usage.input_tokens, each.usage.cached_tokens, each.usage.output_tokens)]
        + [money(each.cost, each.currency)]
        for each in sums
    ]
    headers = [by, "model calls", "tokens in", "of them cached", "tokens out", "cost"]
    output.emit(sums, (lambda: table(headers, rows)) if sums else f"No such model calls in {database_name()}.")


def runs_table(results: Sequence[AgentPipelineResult]) -> Table:
    rows = [
        {
            "run": result.run_id,
            "thread": result.thread_id,
            "status": status_text(result),
            "preset": result.apid,
            "started": result.started_at,
            "message": line(result.user_input, limit=60),
        }
        for result in results
    ]
    # A narrow screen has room for one id: the thread's, which every command takes, unless they all share it.
    other = "thread" if len(results) > 1 and len({result.thread_id for result in results}) == 1 else "run"
    return output.listing(rows, whole=["run", "thread", "status", "started"], wide_only=[other, "preset", "started"])
