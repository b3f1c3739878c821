"""The copy of its preset that a run keeps, and resumes with."""

from typing import Any, NamedTuple, Self

from signoff.encoding import dumps, loads
from signoff.presets import AgentPreset, plain


class Snapshot(NamedTuple):
    """A row of `signoff_presets`."""

    preset: AgentPreset
    inline: bool
    """True if the preset came from code, so that a stored preset which shares its apid has no say over the run."""

    @classmethod
    def of(cls, preset: AgentPreset, stored: AgentPreset | None, **changes: Any) -> Self:
        """A copy of `preset` with these settings changed. `stored` is the stored preset of that apid, if any."""
        settings = {name: plain(getattr(preset, name)) for name in AgentPreset.model_fields} | changes
        return cls(AgentPreset(**settings), stored is None or not set(preset.tools) <= set(stored.tools))

    @classmethod
    def from_json(cls, text: str) -> Self:
        settings = loads(text)
        inline = settings.pop("inline", False)
        return cls(AgentPreset(**settings), inline)

    def to_json(self) -> str:
        settings = {name: getattr(self.preset, name) for name in AgentPreset.model_fields}
        settings["inline"] = self.inline or None
        return dumps({name: value for name, value in settings.items() if value is not None})
