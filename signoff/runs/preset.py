"""A preset with everything that it names looked up."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from signoff.approvals import ApprovalPolicy
from signoff.errors import AgentPresetResolutionError
from signoff.gate.planning import UnknownToolError
from signoff.llm.levels import LLMConfig
from signoff.llm.model import Model
from signoff.llm.structured import OutputSchema
from signoff.tools.tool import Tool

if TYPE_CHECKING:
    from signoff.presets import AgentPreset


@dataclass(frozen=True, kw_only=True)
class ResolvedPreset:
    """What the nodes work with."""

    preset: "AgentPreset"
    """A copy, with the limit on rounds filled in."""
    snapshot: str
    """That copy as JSON, which each run keeps."""
    digest: str
    llm: LLMConfig | None
    """The level, which a pipeline with an `llm_client` may lack."""
    tools: list[Tool]
    policies: dict[str, ApprovalPolicy]
    output_schema: OutputSchema | None
    output_normalizer: Callable[[str], Any] | None
    max_tool_rounds: int
    chat_model: Model | None
    """`None` for calls that are made without a model."""
    withdrawn: Collection[str] = ()
    """For a resumed run: the tools that have since been taken out of its stored preset."""
    lacking: Mapping[str, str] = field(default_factory=dict)
    """For a resumed run: the tools that this process does not have, each with the error that says so."""

    def find_tool(self, name: str) -> Tool:
        """The tool for one of the model's calls."""
        if tool := self._by_name.get(name):
            return tool
        if name in self.lacking:
            raise AgentPresetResolutionError(self.lacking[name])
        if name in self.withdrawn:
            raise UnknownToolError(f"The tool {name!r} has been withdrawn from this agent, so the call was not run.")
        known = f"The tools are: {', '.join(self._by_name)}." if self.tools else "There are no tools."
        raise UnknownToolError(f"There is no tool {name!r}. {known}")

    @cached_property
    def _by_name(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.tools}

    @property
    def model(self) -> Model:
        assert self.chat_model is not None, "a run without a model never reaches one"
        return self.chat_model

    @property
    def tool_names(self) -> list[str]:
        return [tool.name for tool in self.tools]
