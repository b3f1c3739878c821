"""`signoff approvals`: listing and deciding."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signoff.approvals import Approval
from signoff.cli import arguments, output
from signoff.cli.arguments import After, Limit, OnlyThread, Roles
from signoff.cli.calls import go_on_with_call
from signoff.cli.options import command_line, database_name, gate, options, pipeline
from signoff.display.terminal import approval_panel, call_text, change_counts
from signoff.errors import ThreadBusyError
from signoff.results import AgentPipelineResult, CallResult

if TYPE_CHECKING:
    from rich.console import RenderableType

    from signoff.cli.following import Follower
    from signoff.gate.gate import Gate

app = typer.Typer(
    help="""List and decide the calls that wait for a person.

    Examples:
      signoff approvals list
      signoff approvals show ID
      signoff --app shop.py approvals approve ID --by mei
    """
)

Id = Annotated[str, typer.Argument(metavar="ID", help="An approval's id.", autocompletion=arguments.approvals)]
By = Annotated[str, typer.Option("--by", metavar="NAME", help="Who decides. It goes into the record.")]
Resume = Annotated[bool, typer.Option("--resume/--no-resume", help="Whether to go on with the run here and now.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. The model is told a rejection's reason.")]
_SCREENFUL = 50


@app.command("list")
def list_(
    thread: OnlyThread = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=1, max=10**9, metavar="N", help=f"Default: {_SCREENFUL}, or all with --json."
        ),
    ] = None,
    after: After = None,
) -> None:
    """List the open approvals, oldest first."""
    limit = limit or (None if options.json else _SCREENFUL)
    found = gate(with_app=False).approvals.pending(thread, limit and limit + 1, after)
    _page(found, limit, f"Nothing is waiting for approval in {database_name()}.", decided=False)


@app.command()
def history(thread: OnlyThread = None, limit: Limit = _SCREENFUL, after: After = None) -> None:
    """List approvals in any state, newest first."""
    found = gate(with_app=False).approvals.history(thread, limit + 1, after)
    _page(found, limit, f"No such approvals in {database_name()}.", decided=True)


@app.command()
def show(id: Id) -> None:
    """Show a call, with its rows before and after."""
    approval = gate(with_app=False).approvals.get(id)
    output.emit(approval, lambda: approval_panel(approval, every_column=True))
    if not options.json:
        where = f"thread {approval.thread_id} · run {approval.run_id}" if approval.run_id else f"key {approval.key}"
        output.say(f"{where}\ndigest {approval.digest}", "dim")


@app.command()
def approve(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Several are one batch.", autocompletion=arguments.approvals)
    ],
    by: By,
    roles: Roles = None,
    args: Annotated[
        str | None, typer.Option(metavar="JSON", help="Edit the call: all of its arguments, as a JSON object.")
    ] = None,
    digest: Annotated[
        str | None, typer.Option("--digest", metavar="DIGEST", help="Refuse unless the call is still as `show` had it.")
    ] = None,
    reason: Reason = None,
    resume: Resume = True,
) -> None:
    """Approve a call, and resume its run.

    Several ids are approved all together or not at all, and each must have the tier `batch`. Editing a database tool's
    call opens a new approval, which shows the new rows.

    Examples:
      signoff approvals approve ID --by mei
      signoff approvals approve ID --by mei --role finance --no-resume
      signoff approvals approve ID --by mei --args '{"order_id": 7, "amount": 20}'
      signoff approvals approve ID1 ID2 ID3 --by mei
    """
    if len(ids) > 1 and (args, digest, reason) != (None, None, None):
        raise typer.BadParameter("--args, --digest and --reason go with one approval, not with a batch.")
    edit = None if args is None else _edit(args)
    opened = gate(with_app=resume or edit is not None)
    if len(ids) > 1:
        decided = opened.approvals.approve_batch(ids, by=by, roles=roles or ())
    else:
        decided = [opened.approvals.approve(ids[0], by=by, roles=roles or (), args=edit, reason=reason, digest=digest)]
    _go_on(opened, ids, decided, resume)


@app.command()
def reject(id: Id, by: By, roles: Roles = None, reason: Reason = None, resume: Resume = True) -> None:
    """Reject a call, and resume its run.

    Examples:
      signoff approvals reject ID --by mei --reason "Past the return window"
    """
    opened = gate(with_app=resume)
    _go_on(opened, [id], [opened.approvals.reject(id, by=by, reason=reason, roles=roles or ())], resume)


def _edit(args: str) -> dict[str, Any]:
    from signoff.tools.arguments import InvalidArguments, parse_arguments

    try:
        if args.strip():
            return parse_arguments(args)
    except InvalidArguments as error:
        raise typer.BadParameter(str(error), param_hint="--args") from None
    raise typer.BadParameter("it is empty.", param_hint="--args")


def _page(found: Sequence[Approval], limit: int | None, if_empty: str, *, decided: bool) -> None:
    def row(approval: Approval) -> dict[str, Any]:
        by = ", ".join(dict.fromkeys(decision.by for decision in approval.decisions))
        return {
            "id": approval.id,
            "call": call_text(approval.tool, approval.args, 60),
            **(
                {"state": approval.state, "outcome": approval.outcome, "by": by} if decided else {"tier": approval.tier}
            ),
            "changes": change_counts(approval) if approval.kind != "outcome_unknown" else "outcome unknown",
            "thread": approval.thread_id or f"key {approval.key}",
            "asked": approval.requested_at,
        }

    def table_of(page: Sequence[Approval]) -> "RenderableType":
        return output.listing(list(map(row, page)), whole=["id", "asked"], wide_only=["changes", "thread", "asked"])

    output.emit_page(found, limit, table_of, if_empty, lambda last: last.id)


def _go_on(opened: "Gate", ids: Sequence[str], decided: Sequence[Approval], resume: bool) -> None:
    """Say what was recorded, and resume the runs."""
    for approval in [] if options.json else decided:
        if approval.id not in ids:
            output.say(f"Edited. The new rows need approving, as {approval.id}.", "yellow")
        elif approval.state == "open":
            output.say(
                f"Your vote on {approval.id} is {len(approval.votes)} of the {approval.quorum} it needs.", "yellow"
            )
        else:
            output.say(f"{approval.state.capitalize()} {approval.id} ({approval.tool}).", "bold")
    if not resume:
        if options.json:
            output.write(output.json_line(decided if len(ids) > 1 else decided[0]))
        return
    from signoff.cli.following import Follower, exit_code
    from signoff.runs.journal.host import lineage

    results: list[AgentPipelineResult | CallResult] = []
    for key, tenant in dict.fromkeys((each.key, each.tenant) for each in decided if each.key):
        results += go_on_with_call(opened, key, tenant)
    if run_ids := dict.fromkeys(lineage(each.run_id)[0] for each in decided if each.run_id):
        with Follower(pipeline()) as follower:
            results += [_resume(follower, run_id) for run_id in run_ids]
    if options.json:
        output.write(output.json_line(results if len(ids) > 1 or len(results) > 1 else results[0]))
    raise typer.Exit(exit_code(results))


def _resume(follower: "Follower", run_id: str) -> AgentPipelineResult:
    """One run's failure stops no other of a batch."""
    result = follower.pipeline.result(run_id)
    if result.submitted and not result.approvals:
        output.note(f"The workers will go on with thread {result.thread_id}.", "")
        return result
    try:
        result = follower.resume(result.thread_id) if result.ready else result
    except ThreadBusyError:
        output.note(f"The decision stands, and another process is going on with thread {result.thread_id}.", "")
        return follower.pipeline.result(run_id)
    except Exception as error:
        output.note(f"The decision stands, but the run could not go on here: {error}", "red")
        where = "" if options.app else " Add --app if its tools or level are registered in your code."
        output.note(f"To try again: {command_line('resume', result.thread_id)}\n{where.strip()}".strip(), "")
        return follower.pipeline.result(run_id).model_copy(update={"error": str(error)})
    follower.report(result)
    return result
