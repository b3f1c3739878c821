"""Hiding a level's secrets, and putting them back into settings that were exported without them."""

import re
from typing import Any

MASK = "***"
_SECRET_NAME = re.compile(r"(?i).*(key|secret|password|authorization)|(.*[_-])?token")
_REFERENCE = re.compile(r"\s*env:\s*[A-Za-z_]\w*\s*")


def masked(value: Any, name: str = "") -> Any:
    """A level's settings without the key, the headers' values and the URL's query. `env:NAME` is no secret."""
    if isinstance(value, dict):
        return {key: masked(item, "api_key" if name == "headers" else key) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, name) for item in value]
    if not isinstance(value, str) or not value or _REFERENCE.fullmatch(value):
        return value
    if name == "base_url":
        return re.sub(r"(?s)(?<=\?).+|(?<=//)[^/]*(?=@)", MASK, value)
    return MASK if _SECRET_NAME.fullmatch(name) else value


def unmasked(given: Any, stored: Any, lost: list[str], name: str = "") -> Any:
    """`given` with each mask replaced by what it stands for in `stored`. `lost` gets those that stand for nothing."""
    hidden = given == MASK and _SECRET_NAME.fullmatch(name)
    if stored and (hidden or given == masked(stored, name)):
        return stored
    if isinstance(given, dict):
        known = stored if isinstance(stored, dict) else {}
        return {
            key: unmasked(item, known.get(key), lost, "api_key" if name == "headers" else key)
            for key, item in given.items()
        }
    if hidden:
        lost.append(name)
        return ""
    if name == "base_url" and str(given).endswith(f"?{MASK}"):
        query = str(stored or "").partition("?")[2]
        lost += [] if query else [name]
        return f"{given.removesuffix(MASK)}{query}".removesuffix("?")
    return given
