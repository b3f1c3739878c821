"""Looking up everything that a preset names, before anything runs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from signoff.errors import AgentPresetResolutionError, MissingToolError
from signoff.gate.approvals.policies import strictest
from signoff.gate.config import GateConfig
from signoff.gate.toolbox import Toolbox
from signoff.identifiers import fingerprint
from signoff.llm.levels import LLMConfig, find_level, llm_registry
from signoff.llm.model import Model
from signoff.llm.structured import OutputSchema
from signoff.persistence.database import Database
from signoff.presets import AgentPreset
from signoff.runs.journal import runs
from signoff.runs.journal.log import RunLog
from signoff.runs.normalizers import output_normalizer_registry
from signoff.runs.preset import ResolvedPreset
from signoff.runs.snapshots import Snapshot
from signoff.runs.stored_presets import StoredPresets, check_preset
from signoff.tools.tool import Tool

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

    from signoff.crm.managers.settings import AgentPresetManager

K = TypeVar("K")
V = TypeVar("V")

DEFAULT_TOOL_ROUNDS = 10
_MAX_KEPT = 128


@dataclass(frozen=True)
class Resolver:
    """Where presets, levels and tools come from, and what replaces them."""

    config: GateConfig | None
    """`None` resolves from the registries alone."""
    llm_client: "BaseChatModel | LLMConfig | None" = None
    max_tool_rounds: int | None = None
    manager: "AgentPresetManager | None" = None
    _kept: dict[tuple[str, bool], ResolvedPreset] = field(default_factory=dict, init=False, repr=False, compare=False)
    _snapshots: dict[str, Snapshot] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def database(self) -> Database | None:
        return self.config.database if self.config else None

    def resolve(self, preset: AgentPreset | str, *, with_model: bool = True) -> ResolvedPreset:
        """Raises `AgentPresetResolutionError` for whatever is missing."""
        if not isinstance(preset, str):
            return self._resolve(check_preset(preset), self._stored.find(preset.apid)[1], with_model)
        version, found = self._stored.find(preset)
        if found is None:  # a ready-made preset follows the database's tables, so it is not kept
            return self._resolve(self._stored.ready_made(preset), None, with_model)
        return self._reuse(version, with_model, lambda: self._resolve(found, found, with_model))

    def _resolve(self, preset: AgentPreset, stored: AgentPreset | None, with_model: bool) -> ResolvedPreset:
        names = list(dict.fromkeys(preset.tools))
        tools = [self._tool(preset, name) for name in names]
        policies = preset.approval_policies()
        for name in policies.keys() - set(names):
            message = f"Preset {preset.apid!r} sets an approval for {name!r}, which is not one of its tools."
            raise AgentPresetResolutionError(message, hint=f"Its tools are: {', '.join(names) or 'none'}.")
        level = self._level(preset) if with_model else None
        of_levels = [each.max_tool_rounds for each in (level, getattr(self.llm_client, "llm_config", None)) if each]
        limits = (self.max_tool_rounds, preset.max_tool_rounds, *of_levels, DEFAULT_TOOL_ROUNDS)
        rounds = next(limit for limit in limits if limit is not None)
        schema = OutputSchema.of(preset.output_schema) if preset.output_schema is not None else None
        model = None
        if with_model:
            schemas = [tool.schema for tool in tools]
            client = None if isinstance(self.llm_client, LLMConfig) else self.llm_client
            model = Model(level, client, system_prompt=preset.prompt, tools=schemas, output=schema)
            if preset.max_cost is not None and not model.priced:
                message = f"Preset {preset.apid!r} sets max_cost, but no price is known for the model {model.name!r}."
                raise AgentPresetResolutionError(message, hint="Give the level's LLMConfig its prices.")
        changes = {"tools": names, "max_tool_rounds": rounds, "output_schema": schema and schema.json_schema}
        snapshot = Snapshot.of(preset, stored, **changes)
        return ResolvedPreset(
            preset=snapshot.preset,
            snapshot=(text := snapshot.to_json()),
            digest=fingerprint(text),
            llm=level,
            tools=tools,
            policies=policies,
            output_schema=schema,
            output_normalizer=output_normalizer_registry.get(preset.apid),
            max_tool_rounds=rounds,
            chat_model=model,
        )

    def restore(self, log: RunLog, compiled: ResolvedPreset | None = None) -> ResolvedPreset:
        """Resolve the preset that a run began with, against this process's tools and levels.

        A deploy may have come in between. A tool that has left the stored preset is withdrawn, and that preset's
        policies add to the run's. A run that has paused goes on without a tool that this process lacks, unless that
        tool's call is due to run, so that a call can always be rejected. `compiled` is used if it is that same preset.
        """
        preset, inline = self.snapshot(log)
        now = None if inline else self._stored.find(preset.apid)[1]
        withdrawn = [name for name in preset.tools if now and name not in now.tools]
        try:
            lacking = self._lacking(log, preset, withdrawn)
            if gone := {*withdrawn, *lacking}:
                approvals = {name: policy for name, policy in (preset.approvals or {}).items() if name not in gone}
                tools = [name for name in preset.tools if name not in gone]
                smaller = Snapshot.of(preset, now, tools=tools, approvals=approvals).preset
                resolved = replace(self._resolve(smaller, now, not log.direct), withdrawn=withdrawn, lacking=lacking)
            elif compiled and compiled.digest == log.run.preset_digest:
                resolved = compiled
            else:
                resolved = self._reuse(
                    log.run.preset_digest, not log.direct, lambda: self._resolve(preset, now, not log.direct)
                )
        except AgentPresetResolutionError as error:
            error.thread_id, error.run_id = log.run.thread_id, log.run.id
            raise
        if not (now and now.approvals):
            return resolved
        added = {name: strictest(each, resolved.policies.get(name)) for name, each in now.approval_policies().items()}
        return replace(resolved, policies=resolved.policies | added)

    def snapshot(self, log: RunLog) -> Snapshot:
        assert self.database is not None
        digest = log.run.preset_digest
        if (snapshot := self._snapshots.get(digest)) is None:
            with self.database.read() as sql:
                snapshot = _keep(self._snapshots, digest, Snapshot.from_json(runs.preset_of(sql, log.run)))
        return snapshot

    def _lacking(self, log: RunLog, preset: AgentPreset, withdrawn: list[str]) -> dict[str, str]:
        """The tools that a run which has paused can do without, if this process lacks them. Any other raises."""
        lacking = {}
        for name in preset.tools if log.approvals else ():
            try:
                if name not in withdrawn:
                    self._tool(preset, name)
            except AgentPresetResolutionError as error:
                asked = [log.approval_of(call) for call in log.unanswered if call.name == name]
                if any(approval is None or approval.state == "approved" for approval in asked):
                    raise
                lacking[name] = str(error)
        return lacking

    @cached_property
    def _stored(self) -> StoredPresets:
        return StoredPresets(self.database, self.manager)

    def _reuse(self, version: str | None, with_model: bool, resolve: Callable[[], ResolvedPreset]) -> ResolvedPreset:
        """Resolving costs a good part of a turn, so it is done again only when something has changed."""
        if version is None:
            return resolve()
        kept = self._kept.get((version, with_model))
        return kept if kept and self._is_current(kept) else _keep(self._kept, (version, with_model), resolve())

    def _is_current(self, kept: ResolvedPreset) -> bool:
        """Whether what it names is still what it holds. Whatever has gone raises, as it would the first time."""
        preset = kept.preset
        if [self._tool(preset, name) for name in preset.tools] != kept.tools:
            return False
        if kept.chat_model:
            level = self._level(preset)
            # Two registered levels may share a dict that was changed in between, and so only look equal.
            if level is not kept.llm and (level != kept.llm or llm_registry.get(preset.llm_level)):
                return False
            if level and (self.llm_client is None or self.llm_client is level):
                level.secrets()
        return output_normalizer_registry.get(preset.apid) is kept.output_normalizer

    def _tool(self, preset: AgentPreset, name: str) -> Tool:
        try:
            return (self.config.tools if self.config else Toolbox(None)).find_for_preset(name)
        except MissingToolError as error:
            message = f"Preset {preset.apid!r} needs a tool that this process lacks. {error.message}"
            raise AgentPresetResolutionError(message, hint=error.hint) from None

    def _level(self, preset: AgentPreset) -> LLMConfig | None:
        if isinstance(self.llm_client, LLMConfig):
            return self.llm_client
        level = find_level(preset.llm_level, self.database) if self.database else llm_registry.get(preset.llm_level)
        if level is None and self.llm_client is None:
            raise AgentPresetResolutionError(
                f"Preset {preset.apid!r} needs LLM level {preset.llm_level}, which is not registered or stored.",
                hint=f"Call register_llm({preset.llm_level}, LLMConfig(...)), or store it with `signoff llm set`.",
            )
        return level


def _keep(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= _MAX_KEPT:
        cache.clear()
    cache[key] = value
    return value


def resolve_agent_preset(preset: AgentPreset) -> ResolvedPreset:
    """A preset's `llm`, `tools`, `tool_names` and `output_normalizer`, from the registries."""
    return Resolver(None).resolve(preset)
