"""Presets and levels as a TOML or JSON file: one table of named entries."""

import json
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import tomli_w
import typer
from pydantic import BaseModel, ValidationError

from signoff.cli import output
from signoff.cli.options import options
from signoff.errors import InvalidInputError
from signoff.private_files import replacing

Entries = dict[str, dict[str, Any]]
Settings = TypeVar("Settings", bound=BaseModel)

Source = Annotated[Path, typer.Argument(metavar="FILE", help="A TOML or JSON file, or - for standard input.")]
Target = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: standard output.")]
Format = Annotated[Literal["toml", "json"] | None, typer.Option(help="Default: by the file's ending, else TOML.")]

# TOML has no null. If one of these fields holds a null anywhere, it is written to TOML as a string of JSON.
_FREE_FORM = ("output_schema", "extra_body")


def read(path: Path, format: str | None, section: str) -> Entries:
    """The entries under `section`."""
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    format = format or _format_of(path)
    try:
        text = data.decode("utf-8-sig")
        document = json.loads(text, object_pairs_hook=_distinct) if format == "json" else tomllib.loads(text)
        entries = document.get(section) if isinstance(document, dict) and len(document) == 1 else None
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise ValueError(f"it must hold just a table `{section}`, with a table for each entry")
        return {name: _decoded(entry) for name, entry in entries.items()}
    except (ValueError, RecursionError) as error:
        hint = "Nothing was changed. `export` shows the layout, and --format chooses TOML or JSON."
        raise InvalidInputError(f"{path} cannot be read as {format.upper()}: {error}.", hint=hint) from None


def write(path: Path | None, format: str | None, section: str, entries: Entries) -> None:
    """Print the entries, or put them in a file that only its owner can read."""
    path = None if str(path) == "-" else path
    if path is None and options.json:
        return output.write(output.json_line({section: entries}))
    if (format or _format_of(path)) == "json":
        text = json.dumps({section: entries}, indent=2, ensure_ascii=False) + "\n"
    else:
        text = tomli_w.dumps({section: _without_nulls(entries)}, multiline_strings="\\r" not in json.dumps(entries))
    if path is None:
        return output.write(output.escaped(text))
    _replace(path, text)
    output.emit({"file": str(path), section: list(entries)}, f"Wrote {len(entries)} of the {section} to {path}.")


def build(model: type[Settings], label: str, values: Mapping[str, Any]) -> Settings:
    """A validated row, or an error that names the entry and the field."""
    try:
        return model(**values)
    except ValidationError as error:
        raise InvalidInputError(
            f"{label} cannot be stored: {output.faults(error)}", hint="Nothing was changed."
        ) from None


def _format_of(path: Path | None) -> str:
    return "json" if path and path.suffix.lower() == ".json" else "toml"


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is there twice")
        found[name] = value
    return found


def _decoded(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        name: json.loads(value) if name in _FREE_FORM and isinstance(value, str) else value
        for name, value in entry.items()
    }


def _without_nulls(entries: Entries) -> Entries:
    def kept(name: str, value: Any) -> Any:
        if name in _FREE_FORM:
            return json.dumps(value, ensure_ascii=False) if "null" in json.dumps(value) else value
        if isinstance(value, dict):
            return {key: kept("", item) for key, item in value.items() if item is not None}
        return value

    return {
        key: {name: kept(name, value) for name, value in entry.items() if value is not None}
        for key, entry in entries.items()
    }


def _replace(path: Path, text: str) -> None:
    if path.suffix.lower() not in (".toml", ".json") and path.exists():
        raise InvalidInputError(f"{path} exists, and is not a .toml or .json file.", hint="Choose another name.")
    if not path.parent.is_dir():
        raise InvalidInputError(f"There is no folder {path.parent}.")
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
