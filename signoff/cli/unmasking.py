"""Putting a level's secrets back into settings that were exported without them."""

from typing import Any

from signoff.secrets import MASK, hide_settings, is_secret_setting


def unmasked(given: Any, stored: Any, lost: list[str], name: str = "") -> Any:
    """`given` with each mask replaced by what it stands for in `stored`. `lost` gets those that stand for nothing."""
    hidden = given == MASK and is_secret_setting(name)
    if stored and (hidden or given == hide_settings(stored, name)):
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
