"""`signoff crm`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from signoff.cli import output
from signoff.cli.options import database, location, require_database

app = typer.Typer(help="Import, export and search the CRM's data.")

Table = Annotated[str, typer.Argument(metavar="TABLE", help="customer, account, message or another CRM table.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A .csv, .xlsx or .jsonl file.")]


@app.command("import")
def import_(
    table: Table,
    file: File,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEADING=NAME",
            help="Read a heading as that column, or as extra.KEY. Headings with one NAME are joined. No NAME skips it.",
        ),
    ] = None,
    rest_to_extra: Annotated[bool, typer.Option("--rest-to-extra", help="Keep all other headings in extra.")] = False,
    date_order: Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="How to read 01/02/2026.")] = None,
    encoding: Annotated[str, typer.Option(help="Of a text file, such as gb18030.", show_default="UTF-8")] = "utf-8-sig",
    sheet: Annotated[str | None, typer.Option(help="Of a workbook that has several.")] = None,
) -> None:
    """Add and update rows from a file: all of them, or none.

    Examples:
      signoff crm import customer customers.xlsx
      signoff crm import customer old.csv --column "Full name=name" --column Fax= --date-order dmy
      signoff crm import customer contacts.csv --column "First Name=name" --column "Last Name=name" --rest-to-extra
    """
    from signoff.crm.files import import_table

    if any("=" not in pair for pair in column or ()):
        raise typer.BadParameter("write HEADING=NAME, or HEADING= to skip it.", param_hint="--column")
    columns = {heading: name.strip() for heading, _, name in (pair.rpartition("=") for pair in column or ())}
    with output.progress_bar() as progress:
        counts = import_table(
            table,
            file,
            location(),
            columns=columns,
            rest_to_extra=rest_to_extra,
            date_order=date_order,
            encoding=encoding,
            sheet=sheet,
            progress=progress,
        )
    output.emit(
        asdict(counts), f"{counts.inserted:,} added, {counts.updated:,} updated, {counts.unchanged:,} unchanged."
    )


@app.command()
def export(table: Table, file: File) -> None:
    """Write a table to a file, replacing that file.

    Examples:
      signoff crm export customer customers.csv
    """
    from signoff.crm.files import export_table

    with output.progress_bar() as progress:
        rows = export_table(table, file, location(), progress=progress)
    output.emit({"rows": rows, "file": str(file)}, f"Wrote {rows:,} row{'s' * (rows != 1)} to {file}.")


@app.command()
def search(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="Words that must all be there.")],
    only: Annotated[Literal["customers", "messages"] | None, typer.Option("--in", help="Search only these.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of each to show.")] = 20,
    after: Annotated[str | None, typer.Option(help="Where the last page ended. It needs --in.")] = None,
) -> None:
    """Find customers and messages by their words.

    Examples:
      signoff crm search 龙井
      signoff crm search "refund*" --in messages
    """
    from signoff.display.terminal import table
    from signoff.persistence import CustomerManager, MessageManager

    if after is not None and only is None:
        raise typer.BadParameter("say with --in which list it belongs to.", param_hint="--after")
    require_database()
    lists: dict[str, tuple[Any, list[str]]] = {
        "customers": (CustomerManager, ["cid", "name", "region", "extra"]),
        "messages": (MessageManager, ["external_mid", "sid", "sender", "created_at", "content"]),
    }
    pages = {
        name: lists[name][0](database()).search(text, limit=limit, after=after) for name in ([only] if only else lists)
    }

    def render() -> Any:
        from rich.console import Group

        from signoff.display.terminal import line

        parts: list[Any] = []
        for name, page in pages.items():
            shown = lists[name][1]
            parts.append(line(name.capitalize() if page.items else f"No {name} match.", "bold"))
            if page.items:
                parts.append(table(shown, ([getattr(row, field) for field in shown] for row in page), whole=shown[:1]))
            if page.next:
                parts.append(line(f"For more, add: --in {name} --after {page.next}", "dim"))
        return Group(*parts)

    output.emit({name: {"items": page.items, "next": page.next} for name, page in pages.items()}, render)
