"""Which tables and kinds of file there are."""

from pathlib import Path
from typing import Literal

from signoff.crm import models
from signoff.crm.managers.shape import Shape, shape_of
from signoff.errors import InvalidInputError

Format = Literal["csv", "xlsx", "jsonl"]

TABLES = {
    str(model.__tablename__): model
    for model in (
        models.Platform,
        models.Customer,
        models.Account,
        models.AccountMapping,
        models.SessionMeta,
        models.Message,
        models.ChatHistory,
        models.Translate,
        models.Meta,
        models.AgentPreset,
    )
}
"""In an order that satisfies the foreign keys. `llm_api_config` is left out, since it holds API keys."""

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".xlsx": "xlsx",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}


def plain_name(name: str) -> str:
    """A table's or column's name without the case, spaces and punctuation in which people's spellings differ."""
    return "".join(filter(str.isalnum, name.casefold()))


def find_table(name: str) -> Shape:
    for table, model in TABLES.items():
        if plain_name(name) in (plain_name(table), f"{plain_name(table)}s"):
            return shape_of(model)
    raise InvalidInputError(f"There is no table {name!r} to import or export.", hint=f"Use {', '.join(TABLES)}.")


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidInputError(f"Cannot tell the format of {path.name}.", hint="Use a .csv, .xlsx or .jsonl file.")
    return _FORMATS[path.suffix.lower()]
