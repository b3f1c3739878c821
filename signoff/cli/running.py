"""The commands that start, continue and end runs."""

import sys
from typing import Annotated

import typer

from signoff.cli import arguments, output
from signoff.cli.arguments import Apid, Thread
from signoff.cli.calls import report_calls
from signoff.cli.following import Follower, exit_code
from signoff.cli.history import runs_table
from signoff.cli.options import (
    gate,
    has_runs,
    load_app,
    missing_database,
    options,
    past_runs,
    pipeline,
    require_database,
)
from signoff.limits import MAX_MESSAGE_CHARS
from signoff.results import AgentPipelineResult
from signoff.runs.journal.history import conversation


def run(
    apid: Apid,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message, or - to read it from standard input.")],
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="Default: a new thread.", autocompletion=arguments.threads)
    ] = None,
    user: arguments.User = None,
    tenant: arguments.Tenant = None,
    context: arguments.Context = None,
) -> None:
    """Run one turn, to its end or to a pause for approval.

    Examples:
      signoff run shop "Where is order 1001?"
      signoff --app shop.py run support "Refund order 7" --thread t1
      signoff --json run shop - < message.txt
    """
    message = sys.stdin.read(MAX_MESSAGE_CHARS + 1) if text == "-" else text
    requester = {"user": user, "tenant": tenant, "context": arguments.json_object("--context", context)}
    with Follower(pipeline()) as follower:
        result = follower.run(follower.pipeline.agent(apid), message, thread, **requester)
        _report(follower, result)
    # A run that someone else cancelled exits with an error, so that a script does not use its empty answer.
    raise typer.Exit(output.Exit.ERROR if result.status == "cancelled" else exit_code([result]))


def resume(thread: Thread) -> None:
    """Go on with a thread's paused, interrupted or failed run.

    Examples:
      signoff --app shop.py resume t1
    """
    require_database()
    with Follower(pipeline()) as follower:
        result = follower.resume(thread)
        _report(follower, result)
    raise typer.Exit(exit_code([result]))


def cancel(thread: Thread) -> None:
    """End a thread's unfinished run, and close its approvals. What has committed stays.

    Examples:
      signoff cancel t1
    """
    result = past_runs().cancel(thread)
    done = f"The run on thread {thread} is cancelled."
    output.emit(
        result, done if result.status == "cancelled" else f"Nothing to cancel: the last run is {result.status}."
    )


def recover() -> None:
    """Go on with every run or call whose process died, or whose approvals are all decided.

    Examples:
      signoff --app shop.py recover
    """
    load_app()
    if missing := missing_database():  # no error, since a script may recover before it first starts the application
        output.note(missing, "yellow")
        return output.emit([], "Nothing to recover.")
    calls = gate().recover()
    report_calls(calls)
    results = pipeline().recover() if has_runs() else []
    if options.json or results or not calls:
        output.emit([*calls, *results], (lambda: runs_table(results)) if results else "Nothing to recover.")
    raise typer.Exit(exit_code([*calls, *results]))


def delete_thread(thread: Thread) -> None:
    """Erase a conversation and its checkpoints. The record of who approved what stays.

    Examples:
      signoff delete-thread t1
    """
    opened = past_runs()
    if not conversation(opened.database, thread):
        opened.status(thread)  # raises, so that a mistyped id is not reported as erased
    opened.delete_thread(thread)
    output.emit({"deleted": thread}, f"Thread {thread} is erased.")


def _report(follower: Follower, result: AgentPipelineResult) -> None:
    follower.report(result)
    if options.json:
        output.write(output.json_line(result))
