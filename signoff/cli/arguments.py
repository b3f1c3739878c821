"""The arguments and options that several commands take, with their shell completion."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signoff.cli.options import database, options
from signoff.errors import AgentPipelineError

if TYPE_CHECKING:
    from signoff.persistence.database import Database


def _completing(rows: Callable[["Database"], list[Any]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        from signoff.persistence.database import resolve_location

        try:
            if not Path(resolve_location(options.db)).is_file():  # pressing Tab must not create a database
                return []
            found = [name for (name,) in rows(database()) if name.startswith(incomplete)]
        except AgentPipelineError:
            return []
        # A shell may expand special characters in a completion, so names that have any are left out.
        return [name for name in dict.fromkeys(found) if all(c.isalnum() or c in "-_." for c in name)]

    return complete


def _selecting(part: str, query: str) -> Callable[["Database"], list[Any]]:
    def select(opened: "Database") -> list[Any]:
        with opened.read() as sql:
            return sql.execute(query).fetchall() if part in opened.installed() else []

    return select


def _presets(opened: "Database") -> list[Any]:
    from signoff.persistence.settings_tables import stored_presets

    return stored_presets(opened, "apid")[:1000]


presets = _completing(_presets)
threads = _completing(_selecting("runs", "SELECT thread_id FROM signoff_runs ORDER BY seq DESC LIMIT 200"))
runs = _completing(_selecting("runs", "SELECT id FROM signoff_runs ORDER BY seq DESC LIMIT 200"))
approvals = _completing(
    _selecting("gate", "SELECT id FROM signoff_approvals WHERE state = 'open' ORDER BY seq LIMIT 200")
)
receipts = _completing(_selecting("gate", "SELECT id FROM signoff_receipts ORDER BY seq DESC LIMIT 200"))

Apid = Annotated[str, typer.Argument(metavar="APID", help="A stored preset.", autocompletion=presets)]
Thread = Annotated[str, typer.Argument(metavar="THREAD", help="A thread's id.", autocompletion=threads)]
OnlyThread = Annotated[
    str | None, typer.Option("--thread", metavar="ID", help="Only this thread.", autocompletion=threads)
]
OnlyPreset = Annotated[
    str | None, typer.Option("--preset", metavar="APID", help="Only this preset.", autocompletion=presets)
]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="At most this many.")]
After = Annotated[str | None, typer.Option("--after", metavar="ID", help="Start after this one, for the next page.")]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role that you hold. May be repeated.")
]
User = Annotated[str | None, typer.Option("--user", metavar="NAME", help="The user that tools act for.")]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="TENANT", help="The tenant that tools act for.")]
Context = Annotated[
    str | None, typer.Option("--context", metavar="JSON", help="An object that tools get as ctx.context.")
]


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("write it as 2026-03-31, 2026-03-31T18:00 or 2026-03-31T18:00+02:00.") from None


def time_option(help: str) -> Any:
    return typer.Option(parser=_time, metavar="DATE", help=help)


Since = Annotated[datetime | None, time_option("From this local time on.")]
Until = Annotated[datetime | None, time_option("Before this local time.")]


def json_object(flag: str, text: str | None) -> dict[str, Any] | None:
    """The value of an option that takes a JSON object, or `None` if it was not given."""
    from signoff.encoding import loads

    if text is None:
        return None
    try:
        value = loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"it is not JSON: {error}.", param_hint=flag) from None
    if not isinstance(value, dict):
        raise typer.BadParameter("it must be a JSON object.", param_hint=flag)
    return value
