"""The top-level command: its options, its help, and loading the others on demand."""

import importlib
import re
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command, get_group

from signoff.cli.commands import SECTIONS
from signoff.cli.options import options
from signoff.cli.output import write
from signoff.cli.streams import streams

_COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
_SETTINGS: dict[str, Any] = {"rich_markup_mode": None, "context_settings": {"help_option_names": ["-h", "--help"]}}
_EPILOG = """\b
Examples:
  signoff demo
  signoff --app shop.py run support "Refund order 7" --thread t1
  signoff approvals list
  signoff --app shop.py approvals approve ID --by mei

\b
Exit codes: 0 done, 1 error, 2 usage, 3 awaiting approval, 4 a limit was hit.
`signoff COMMAND --help` says more."""


class LazyGroup(TyperGroup):
    """Imports a command's module when that command is asked for."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = dict.fromkeys(_COMMANDS)  # type: ignore[assignment]  # Typer suggests from these names

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        target, summary = _COMMANDS[cmd_name]
        module, _, attribute = target.partition(":")
        found = getattr(importlib.import_module(f"signoff.cli.{module}"), attribute)
        if isinstance(found, typer.Typer):
            found.rich_markup_mode = None
            command: Any = get_group(found)
            command.no_args_is_help = not command.invoke_without_command
        else:
            single = typer.Typer(add_completion=False, **_SETTINGS)
            single.command(cmd_name)(found)
            command = get_command(single)
        command.name, command.help = cmd_name, command.help or summary
        self._add_global_options(command)
        return command

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def _add_global_options(self, command: Any) -> None:
        """Let the global options follow this command's name too, and keep its examples from being rewrapped."""
        taken = {flag for param in command.params for flag in param.opts}
        shared = [param for param in self.params if param.opts[0] in {"--db", "--app", "--rules", "--json"} - taken]
        command.params = [*command.params, *shared]
        command.help = re.sub(r"(?m)^(Examples?:)$", "\b\n\\1", command.help or "")
        for child in getattr(command, "commands", {}).values():
            self._add_global_options(child)


def default_command(app: typer.Typer, name: str) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Like `app.command(name)`, for the command that also runs when none is named."""

    def register(command: Callable[[], None]) -> Callable[[], None]:
        @app.callback(invoke_without_command=True)
        def run_if_none_is_named(ctx: typer.Context) -> None:
            if ctx.invoked_subcommand is None:
                command()

        return app.command(name)(command)

    return register


def _store_option(ctx: typer.Context, param: typer.CallbackParam, value: Any) -> None:
    if value == "":
        raise typer.BadParameter("it is empty.")
    if value:
        setattr(options, str(param.name), value)
        if param.name == "json" and not ctx.resilient_parsing:
            streams.reserve()


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        write(f"signoff {version('signoff')}\n")
        raise typer.Exit


def _shared(flag: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(
        flag, help=help, metavar=metavar, callback=_store_option, expose_value=False, show_default=False
    )


def _signoff(
    db: Annotated[
        str | None, _shared("--db", "A path or URL. Default: $SIGNOFF_DATABASE, else data/crm.sqlite.", "PATH")
    ] = None,
    app: Annotated[
        str | None,
        _shared("--app", "The module or file that registers your tools and levels. Default: $SIGNOFF_APP.", "MODULE"),
    ] = None,
    rules: Annotated[
        str | None, _shared("--rules", "A TOML file of rules for every call. Default: $SIGNOFF_RULES.", "FILE")
    ] = None,
    json: Annotated[bool, _shared("--json", "Print the result as JSON, and nothing else on standard output.")] = False,
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_version)] = False,
) -> None:
    """Agents that change real business data and ask first."""


def root() -> Any:
    app = typer.Typer(cls=LazyGroup, callback=_signoff, epilog=_EPILOG, no_args_is_help=True, **_SETTINGS)
    return get_command(app)
