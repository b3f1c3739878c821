"""`signoff llm`: the levels that the database holds. No command here prints a key."""

import dataclasses
import getpass
import sys
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from signoff.cli import output, settings_files
from signoff.cli.arguments import json_object
from signoff.cli.group import default_command
from signoff.cli.options import database, database_name, load_app, missing_database, require_database
from signoff.cli.settings_files import Format, Source, Target, build
from signoff.cli.unmasking import unmasked
from signoff.display.terminal import fields
from signoff.errors import InvalidInputError, NotFoundError
from signoff.llm.levels import LLMConfig, llm_registry
from signoff.secrets import MASK, hide_settings

if TYPE_CHECKING:
    from signoff.persistence import LLMApiConfig, LLMApiConfigManager

app = typer.Typer(
    help="""List, edit, import and export the levels, 0 to 4, that say which model a preset talks to.

    With no command it lists them. Keys are never printed.

    Examples:
      signoff llm set 1 --provider deepseek --model deepseek-flash
      signoff llm export levels.toml
    """
)

Level = Annotated[int, typer.Argument(metavar="LEVEL", help="0 to 4.")]
Settings = dict[str, Any]
_FIELDS = [field.name for field in dataclasses.fields(LLMConfig)]


@default_command(app, "list")
def list_() -> None:
    """List the stored levels."""
    load_app()
    if llm_registry.list() and (missing := missing_database()):
        output.note(missing, "yellow")
        output.emit([], "No levels are stored.")
    else:
        _list_stored()
    for level, config in llm_registry.list().items():
        output.note(f"--app registers level {level} as {config.model_name}, which goes before a stored one.")


@app.command()
def show(level: Level) -> None:
    """Show one level in full."""
    shown = _shown(level, _require(level))
    output.emit(shown, lambda: fields(shown))


@app.command("set")
def set_(
    level: Level,
    model: Annotated[str | None, typer.Option("--model", "--model-name", metavar="NAME")] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as openai, deepseek or ollama. Fills in the URL and key.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="An OpenAI-compatible endpoint.")] = None,
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="env:NAME names a variable, and - asks for the key or reads it from a pipe."),
    ] = None,
    system_prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="Goes before a preset's prompt.")] = None,
    context: Annotated[
        int | None, typer.Option(metavar="N", help="In tokens. Default: 12000, or 4096 for Ollama.")
    ] = None,
    max_tool_rounds: Annotated[int | None, typer.Option(metavar="N")] = None,
    options: Annotated[
        str | None, typer.Option(metavar="JSON", help="Further fields of LLMConfig, such as prices or timeout.")
    ] = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="Put a field back to its default.")] = None,
) -> None:
    """Make a level, or change the given fields of one.

    A key typed on the command line stays in the shell's history, so prefer `env:NAME` or `-`.

    Examples:
      signoff llm set 1 --provider deepseek --model deepseek-flash --context 64000
      signoff llm set 2 --base-url https://llm.example/v1 --model m --api-key -
      signoff llm set 1 --options '{"prices": {"input": 2, "output": 8}}'
    """
    further = json_object("--options", options) or {}
    cleared = {field.replace("-", "_") for field in unset or ()}
    if unknown := cleared.difference(_FIELDS):
        raise typer.BadParameter(f"a level has no field {min(unknown)}.", param_hint="--unset")
    old = _stored().get(level, {})
    flags: Settings = {"model_name": model, "provider": provider, "base_url": base_url, "api_key": api_key}
    flags |= {"system_prompt": system_prompt, "context": context, "max_tool_rounds": max_tool_rounds}
    given = further | {name: value for name, value in flags.items() if value is not None}
    if provider and provider != old.get("provider") and "base_url" not in given:
        usual = LLMConfig.of(provider, "any")
        if usual.base_url != old.get("base_url"):
            given = {"base_url": usual.base_url, "api_key": usual.api_key} | given
    if not old and not {"model_name", "base_url"} <= given.keys():
        hint = "A new one needs --model, and --provider or --base-url."
        raise InvalidInputError(f"There is no level {level} yet.", hint=hint)
    if api_key == "-" or (not old and "api_key" not in given):
        given["api_key"] = _typed_key(asked_for=api_key == "-")
    kept = {name: value for name, value in hide_settings(old).items() if name not in {"api_key", *cleared}}
    kept |= {"api_key": ""} if "api_key" in cleared else {}
    row = _manager().upsert_config(_row(level, kept | given, old))
    output.emit(_shown(level, _settings(row)), f"Level {level} is stored.")


@app.command()
def delete(level: Level) -> None:
    """Delete a level, with its key."""
    _require(level)
    _manager().delete_config(level)
    output.emit({"deleted": level}, f"Level {level} is deleted.")


@app.command("import")
def import_(file: Source, format: Format = None) -> None:
    """Store every level in a file, or none. A key that is *** or left out stays as it is, and so do other levels."""
    entries, stored = settings_files.read(file, format, "levels"), _stored()
    for name in entries.keys() - set("01234"):
        raise InvalidInputError(f"{file} names the level {name!r:.20}.", hint="Levels go from 0 to 4.")
    rows = [_row(int(name), _flat(entry), stored.get(int(name), {})) for name, entry in entries.items()]
    _manager().bulk_upsert(rows)
    output.emit([_shown(row.level, _settings(row)) for row in rows], f"Stored: {', '.join(entries) or 'nothing'}.")


@app.command()
def export(
    file: Target = None,
    format: Format = None,
    with_keys: Annotated[
        bool, typer.Option("--with-keys", help="Write the keys too, to move them to another database. Needs FILE.")
    ] = False,
) -> None:
    """Write the levels as TOML or JSON, with *** for each key."""
    if with_keys and str(file or "-") == "-":
        raise typer.BadParameter("keys are written only to a file.", param_hint="--with-keys")
    require_database()
    entries = {str(level): settings if with_keys else hide_settings(settings) for level, settings in _stored().items()}
    settings_files.write(file, format, "levels", entries)


def _manager() -> "LLMApiConfigManager":
    from signoff.persistence import LLMApiConfigManager

    return LLMApiConfigManager(database())


def _list_stored() -> None:
    require_database()
    levels = [_shown(level, settings) for level, settings in _stored().items()]
    rows = [{name: each[name] for name in ("level", "model_name", "base_url", "api_key", "context")} for each in levels]
    none = f"There are no levels in {database_name()}. `signoff llm set` makes one."
    output.emit(levels, (lambda: output.listing(rows)) if rows else none)


def _stored() -> dict[int, Settings]:
    return {row.level: _settings(row) for row in _manager().list_configs()}


def _require(level: int) -> Settings:
    require_database()
    if settings := _stored().get(level):
        return settings
    raise NotFoundError(f"There is no level {level} in {database_name()}.", hint="`signoff llm` lists them.")


def _settings(row: "LLMApiConfig") -> Settings:
    """A row as the fields of an `LLMConfig`."""
    columns = {name: getattr(row, name) for name in type(row).model_fields if name in _FIELDS}
    return {name: value for name, value in columns.items() if value is not None} | (row.options or {})


def _flat(entry: Settings) -> Settings:
    """An entry without nulls. `LLMApiConfigManager.to_payload` keeps the further fields under `options`."""
    further = entry.pop("options") if isinstance(entry.get("options"), dict) else {}
    return {name: value for name, value in (further | entry).items() if value is not None}


def _shown(level: int, settings: Settings) -> Settings:
    return {"level": level, **hide_settings(settings)}


def _row(level: int, given: Settings, old: Settings) -> "LLMApiConfig":
    """The checked row, with the old secrets wherever `given` leaves them out or masks them."""
    from signoff.persistence import LLMApiConfig

    label = f"Level {level}"
    for name in given.keys() - set(_FIELDS):
        raise InvalidInputError(f"{label} has an unknown field {name!r}.", hint=f"Use {', '.join(_FIELDS)}.")
    moved = bool(old) and _host(given.get("base_url", old["base_url"])) != _host(old["base_url"])
    lost: list[str] = []
    settings = dict(unmasked({"api_key": MASK if old.get("api_key") else ""} | given, {} if moved else old, lost))
    if moved and lost:
        hint = "Give the key for the new host, and its headers if it has any. Nothing was changed."
        raise InvalidInputError(f"{label} would send its old secrets to another host.", hint=hint)
    columns = {name: settings.pop(name) for name in list(settings) if name in LLMApiConfig.model_fields}
    row = build(LLMApiConfig, label, {"level": level, **columns, "options": settings or None})
    try:
        dialect = LLMConfig(**_settings(row)).dialect
    except InvalidInputError as error:
        raise InvalidInputError(f"{label} cannot be stored: {error}", hint="Nothing was changed.") from None
    if dialect.cuts_silently and "context" not in given:
        row.context = dialect.context  # the column's default exceeds its window, and it cuts prompts silently
    if lost:
        output.note(f"{label} lacks a secret that was exported as ***. Give it with `signoff llm set`.", "yellow")
    return row


def _host(url: object) -> tuple[str, str]:
    return urlsplit(str(url))[:2]


def _typed_key(*, asked_for: bool) -> str:
    if sys.stdin.isatty():
        key = getpass.getpass("API key (not shown): ").strip()
    else:
        key = sys.stdin.readline().strip() if asked_for else ""
    if not key:
        hint = "Give --api-key env:NAME, or pipe the key to --api-key -. For a local server, any text will do."
        raise InvalidInputError("No key was given.", hint=hint)
    return key
