"""`signoff presets`: the agents that the database holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from signoff.cli import output, settings_files
from signoff.cli.arguments import Apid, json_object
from signoff.cli.group import default_command
from signoff.cli.options import database, database_name, require_database
from signoff.cli.settings_files import Format, Source, Target, build
from signoff.display.terminal import fields, line
from signoff.errors import InvalidInputError, NotFoundError
from signoff.limits import check_id

if TYPE_CHECKING:
    from signoff.persistence import AgentPresetManager
    from signoff.presets import AgentPreset

app = typer.Typer(
    help="""List, edit, import and export presets. With no command it lists them.

    Examples:
      signoff presets set maths --prompt "You do sums." --level 1 --tool calculate
      signoff presets export presets.toml
      signoff presets import presets.toml
    """
)


@default_command(app, "list")
def list_() -> None:
    """List the presets."""
    require_database()
    presets = _manager().list_agent_preset()
    rows = [
        {"apid": each.apid, "name": each.name, "level": each.llm_level, "tools": line(", ".join(each.tools), limit=120)}
        for each in presets
    ]
    none = f"There are no presets in {database_name()}. `signoff presets set` makes one."
    output.emit([_values(each) for each in presets], (lambda: output.listing(rows, whole=["apid"])) if rows else none)


@app.command()
def show(apid: Apid) -> None:
    """Show one preset in full."""
    values = _values(_require(apid))
    output.emit(values, lambda: fields(values | {"tools": ", ".join(values["tools"]) or "none"}))


@app.command("set")
def set_(
    apid: Apid,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="The system prompt.")] = None,
    prompt_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Read the prompt from a file.")] = None,
    level: Annotated[int | None, typer.Option(metavar="N", help="The model's level, 0 to 4.")] = None,
    tool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeat it, or use commas. They replace the old tools.")
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    max_tool_rounds: Annotated[int | None, typer.Option(metavar="N")] = None,
    max_turns: Annotated[int | None, typer.Option(metavar="N", help="How many turns the model sees.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="AMOUNT", help="What one run may cost.")] = None,
    max_result_tokens: Annotated[int | None, typer.Option(metavar="N", help="Longer tool results are cut.")] = None,
    summarize: Annotated[bool | None, typer.Option(help="Keep a summary of the turns that leave the window.")] = None,
    output_schema: Annotated[str | None, typer.Option(metavar="JSON", help="A JSON Schema for the answer.")] = None,
    approvals: Annotated[str | None, typer.Option(metavar="JSON", help="Tool name to a stricter policy.")] = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="Put a field back to its default.")] = None,
) -> None:
    """Make a preset, or change the given fields of one.

    Examples:
      signoff presets set maths --prompt "You do sums." --level 1 --tool calculate
      signoff presets set maths --approvals '{"calculate": "single"}'
      signoff presets set maths --unset approvals
    """
    from signoff.presets import AgentPreset

    if prompt is not None and prompt_file:
        raise typer.BadParameter("give --prompt or --prompt-file, not both.")
    cleared = {field.replace("-", "_") for field in unset or ()}
    if unknown := cleared - AgentPreset.model_fields.keys():
        raise typer.BadParameter(f"a preset has no field {min(unknown)}.", param_hint="--unset")
    given = {
        "apid": check_id("APID", apid),
        "prompt": prompt_file.read_text(encoding="utf-8-sig") if prompt_file else prompt,
        "llm_level": level,
        "tools": tool and [each.strip() for listed in tool for each in listed.split(",") if each.strip()],
        "name": name,
        "description": description,
        "max_tool_rounds": max_tool_rounds,
        "max_turns": max_turns,
        "max_cost": max_cost,
        "max_result_tokens": max_result_tokens,
        "summarize": summarize,
        "output_schema": json_object("--output-schema", output_schema),
        "approvals": json_object("--approvals", approvals),
    }
    old = _manager().get_agent_preset(apid)
    if old is None and None in (given["prompt"], level):
        raise InvalidInputError(f"There is no preset {apid!r} yet.", hint="A new one needs --prompt and --level.")
    kept = {field: value for field, value in (_values(old) if old else {}).items() if field not in cleared}
    preset = _checked(apid, kept | {field: value for field, value in given.items() if value is not None})
    output.emit(_values(_manager().upsert_agent_preset(preset)), f"Preset {apid} is stored.")


@app.command()
def delete(apid: Apid) -> None:
    """Delete a preset. Its unfinished runs can still be resumed."""
    preset = _require(apid)
    _manager().delete_agent_preset(preset.apid)
    output.emit({"deleted": apid}, f"Preset {apid} is deleted.")


@app.command("import")
def import_(file: Source, format: Format = None) -> None:
    """Store every preset in a file, or none. Each replaces the one of its apid, and the others stay."""
    entries = settings_files.read(file, format, "presets")
    presets = [_checked(check_id("apid", apid), {"apid": apid} | entry) for apid, entry in entries.items()]
    _manager().bulk_upsert(presets)
    output.emit([_values(each) for each in presets], f"Stored: {', '.join(entries) or 'nothing'}.")


@app.command()
def export(file: Target = None, format: Format = None) -> None:
    """Write the presets as TOML or JSON."""
    require_database()
    listed = [_values(each) for each in _manager().list_agent_preset()]
    entries = {values.pop("apid"): {k: v for k, v in values.items() if v is not None} for values in listed}
    settings_files.write(file, format, "presets", entries)


def _manager() -> "AgentPresetManager":
    from signoff.persistence import AgentPresetManager

    return AgentPresetManager(database())


def _require(apid: str) -> "AgentPreset":
    require_database()
    preset = _manager().get_agent_preset(apid)
    if preset is None:
        raise NotFoundError(f"There is no preset {apid!r} in {database_name()}.", hint="`signoff presets` lists them.")
    return preset


def _values(preset: "AgentPreset") -> dict[str, Any]:
    return {field: getattr(preset, field) for field in type(preset).model_fields}


def _checked(apid: str, values: dict[str, Any]) -> "AgentPreset":
    """Build and validate a preset. Its tools are not looked up, since another process may register them."""
    from signoff.presets import AgentPreset

    preset = build(AgentPreset, f"Preset {apid!r}", values)
    if preset.apid != apid:
        raise InvalidInputError(f"The entry {apid!r} holds another apid, {preset.apid!r}.", hint="Keep one of the two.")
    if unlisted := (preset.approvals or {}).keys() - set(preset.tools):
        raise InvalidInputError(
            f"Preset {apid!r} sets an approval for {min(unlisted)!r}, which is not one of its tools."
        )
    if preset.output_schema is not None:
        from signoff.llm.structured import OutputSchema

        OutputSchema.of(preset.output_schema)
    return preset
