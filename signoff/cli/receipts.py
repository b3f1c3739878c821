"""`signoff receipts`, `signoff undo` and `signoff prune`."""

import os
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signoff.cli import arguments, output
from signoff.cli.arguments import After, Limit, OnlyThread, Since, Until, time_option
from signoff.cli.calls import report_calls
from signoff.cli.options import command_line, database_name, gate, options
from signoff.display.terminal import call_text, change_counts, receipt_panel
from signoff.receipts import Receipt

if TYPE_CHECKING:
    from rich.console import RenderableType

    from signoff.gate.gate import Gate

app = typer.Typer(
    help="""See what was written, by whom, and who allowed it.

    Examples:
      signoff receipts list --table orders --row id=7
      signoff receipts show ID
      signoff receipts export --since 2026-01-01 --output writes.csv
    """
)


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


def _name(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=help)


Id = Annotated[str, typer.Argument(metavar="ID", help="A receipt's id.", autocompletion=arguments.receipts)]
Tool = Annotated[str | None, _name("--tool", "Only calls of this tool.")]
User = Annotated[str | None, _name("--user", "Only calls for this user.")]
Approver = Annotated[str | None, _name("--approver", "Only calls that this person approved.")]
Tenant = Annotated[str | None, _name("--tenant", "Only this tenant's.")]
Table = Annotated[str | None, _name("--table", "Only writes to this table.")]
Row = Annotated[
    list[str] | None,
    typer.Option("--row", metavar="COLUMN=VALUE", help="With --table, a row's key. Repeat it for each key column."),
]
_SHOWN_ROWS = 200


@app.command("list")
def list_(
    tool: Tool = None,
    user: User = None,
    approver: Approver = None,
    tenant: Tenant = None,
    thread: OnlyThread = None,
    table: Table = None,
    row: Row = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    after: After = None,
) -> None:
    """List committed writes, newest first."""
    filters = _filters(tool, user, approver, tenant, thread, table, row, since, until)
    found = _gate().receipts.list(**filters, limit=limit + 1, after=after)

    def table_of(page: Sequence[Receipt]) -> "RenderableType":
        return output.listing(list(map(_summary, page)), whole=["id", "at"], wide_only=["changes"])

    output.emit_page(found, limit, table_of, f"No such receipts in {database_name()}.", lambda last: last.id)


@app.command()
def show(id: Id) -> None:
    """Show a write, with its rows before and after."""
    receipt = _gate().receipts.get(id)
    if not options.json:
        return output.say(receipt_panel(receipt, receipt.changes[:_SHOWN_ROWS]))
    output.write(output.json_line(receipt).removesuffix("}\n") + ',"changes":[')
    for number, change in enumerate(receipt.changes):  # one at a time, since there may be millions
        output.write(("," if number else "") + output.json_line(change).removesuffix("\n"))
    output.write("]}\n")


@app.command()
def export(
    to: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file. Default: standard output.")
    ] = None,
    format: Annotated[Format | None, typer.Option(help="Default: jsonl for a .jsonl file or --json, else csv.")] = None,
    tool: Tool = None,
    user: User = None,
    approver: Approver = None,
    tenant: Tenant = None,
    thread: OnlyThread = None,
    table: Table = None,
    row: Row = None,
    since: Since = None,
    until: Until = None,
) -> None:
    """Write every matching receipt as CSV or JSON Lines, with a line for each changed row."""
    as_lines = format == Format.JSONL if format else (to.suffix.lower() == ".jsonl" if to else options.json)
    filters = _filters(tool, user, approver, tenant, thread, table, row, since, until)
    pieces = _gate().receipts.export("jsonl" if as_lines else "csv", **filters)
    if to is None:
        for piece in pieces:
            output.write(output.escaped(piece))
        return
    try:
        file = open(to, "x", encoding="utf-8", newline="", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
    except OSError as error:
        raise typer.BadParameter(f"{to}: {error.strerror}.", param_hint="--output") from None
    try:
        with file:
            file.writelines(pieces)
    except BaseException:
        to.unlink()  # part of a record would pass for all of it
        raise
    output.emit({"path": str(to)}, f"Wrote {to}.")


def undo(
    id: Id,
    user: Annotated[str | None, _name("--user", "Who asks. It goes into the record.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option("--keep", metavar="TABLE", help="Leave this table as it is. May be repeated.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why. The approver sees it.")] = None,
) -> None:
    """Ask for the reverse of a committed write. It is previewed, and waits for approval like any other call.

    Examples:
      signoff undo ID --user sam
      signoff undo ID --keep audit_log
    """
    from signoff.cli.following import exit_code

    call = _gate(with_app=True).undo(id, user=user, keep=keep or (), reason=reason)
    report_calls([call])
    if options.json:
        output.write(output.json_line(call))
    elif call.approval:
        output.note(f"To approve it: {command_line('approvals', 'approve', call.approval.id, '--by', 'NAME')}", "")
    raise typer.Exit(exit_code([call]))


def prune(
    before: Annotated[datetime, time_option("A local date or time.")],
) -> None:
    """Erase the rows, arguments and conversations of what ended before a time. This cannot be undone.

    Who decided what, spending and each call's key are kept.

    Examples:
      signoff prune --before 2026-01-01
    """
    pruned = _gate().prune(before=before)
    output.emit(pruned, f"Pruned: receipts {pruned.receipts:,}, calls {pruned.calls:,}, threads {pruned.threads:,}.")


def _gate(*, with_app: bool = False) -> "Gate":
    return gate(with_app=with_app or bool(options.app))  # the app's gate may know of more secret columns


def _filters(*given: Any) -> dict[str, Any]:
    names = ("tool", "user", "approver", "tenant", "thread_id", "table", "row", "since", "until")
    filters = dict(zip(names, given, strict=True))
    return filters | {"row": _key(filters["row"], filters["table"]) if filters["row"] else None}


def _key(pairs: Sequence[str], table: str | None) -> dict[str, str]:
    if table is None or not all("=" in pair for pair in pairs):
        raise typer.BadParameter("write it as in --table orders --row id=7.", param_hint="--row")
    return dict(pair.split("=", 1) for pair in pairs)


def _summary(receipt: Receipt) -> dict[str, Any]:
    return {
        "id": receipt.id,
        "at": receipt.at,
        "call": call_text(receipt.tool, receipt.args, 60),
        "user": receipt.user,
        "approved by": ", ".join(receipt.approved_by),
        "changes": change_counts(receipt) or "none",
        "state": "undone" if receipt.undone_by else "pruned" if receipt.pruned else "",
    }
