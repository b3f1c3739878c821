"""Presets, levels and the database's own settings."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from signoff.crm import models
from signoff.crm.managers.base import Manager, R
from signoff.crm.managers.shape import Shape, shape_of
from signoff.crm.managers.store import Store
from signoff.crm.models import LLMApiConfig, Meta
from signoff.encoding import clean
from signoff.errors import AgentPresetResolutionError
from signoff.persistence.database import Database
from signoff.persistence.settings_tables import LEVELS, PRESETS, SettingsTable, find_table, holds_api_key
from signoff.persistence.sqlite.opening import make_private
from signoff.persistence.tool_session import session_for
from signoff.presets import AgentPreset


def stored_shape(database: Database, shape: Shape) -> Shape:
    """Install the part that holds a model's rows, and give its shape under the name that its table has there."""
    if shape.table.name not in (PRESETS, LEVELS):
        database.install("crm")
        return shape
    database.install("settings")
    table = find_table(database, shape.table.name)
    return shape_of(shape.model, table.name) if table else shape


class _SettingsManager(Manager[R]):
    """Reading installs nothing: with no table there are no rows, and a column that the SDK's table lacks is null."""

    _parts = ()

    @property
    def engine(self) -> sa.Engine:
        self.database.install("settings")
        return self.database.engine

    @property
    def _table(self) -> sa.FromClause:
        found = self._find()
        table = shape_of(self.model, found and found.name).table
        if found and not found.lacks:
            return table
        columns = [c if found and c.name not in found.lacks else sa.cast(None, c.type).label(c.name) for c in table.c]
        return sa.select(*columns).where(sa.true() if found else sa.false()).subquery()

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[Store]:
        database = self.database
        if write:
            shape = stored_shape(database, self._shape)
        else:
            shape = shape_of(self.model, (found := self._find()) and found.name)
        with session_for(database, write=write) as session:
            yield Store(shape, session.connection(), write=write)

    def _get(self, key: object) -> R | None:
        if (found := self._find()) and not found.lacks:
            return super()._get(key)
        table = self._table
        rows = self._select(table.select().where(sa.cast(table.c[self._shape.key], sa.Text) == clean(str(key))))
        return rows[0] if rows else None

    def _find(self) -> SettingsTable | None:
        return find_table(self.database, self._shape.table.name)


class AgentPresetManager(_SettingsManager[AgentPreset]):
    model = models.AgentPreset

    def add_agent_preset(self, agent_preset: AgentPreset) -> AgentPreset:
        return self._add(agent_preset)

    def upsert_agent_preset(self, agent_preset: AgentPreset) -> AgentPreset:
        return self._upsert(agent_preset)

    def edit_agent_preset(self, apid: str, agent_preset: AgentPreset) -> AgentPreset:
        return self._edit(apid, agent_preset)

    def delete_agent_preset(self, apid: str) -> None:
        self._delete(apid)

    def get_agent_preset(self, apid: str) -> AgentPreset | None:
        return self._get(apid)

    def require_agent_preset(self, apid: str) -> AgentPreset:
        """The preset, or an error that names the stored ones."""
        preset = self.get_agent_preset(apid)
        if preset is None:
            known = ", ".join(other.apid for other in self.list_agent_preset()[:20]) or "none"
            hint = f"Store one with AgentPresetManager, or pass an AgentPreset. Stored presets: {known}."
            raise AgentPresetResolutionError(f"There is no preset {apid!r} in the database.", hint=hint)
        return preset

    def list_agent_preset(self) -> list[AgentPreset]:
        return self._list()


class MetaManager(Manager[Meta]):
    model = Meta

    def get_version(self) -> str:
        """The version of the CRM's data, which is the application's to set. It starts at the SDK's 1.0.0."""
        return (self._get("version") or Meta()).value

    def update_version(self, value: str) -> None:
        self._upsert(Meta(key="version", value=value))

    def upsert_meta(self, meta: Meta) -> Meta:
        return self._upsert(meta)

    def get_meta(self, key: str) -> Meta | None:
        return self._get(key)


class LLMApiConfigManager(_SettingsManager[LLMApiConfig]):
    model = LLMApiConfig

    def get_config(self, level: int) -> LLMApiConfig | None:
        return self._get(level)

    def list_configs(self) -> list[LLMApiConfig]:
        return self._list()

    def upsert_config(self, config: LLMApiConfig) -> LLMApiConfig:
        return self._upsert(config)

    def delete_config(self, level: int) -> None:
        self._delete(level)

    def replace_configs(self, configs: Iterable[LLMApiConfig]) -> None:
        """Make these the only levels, or change nothing."""
        rows = [self._values(config) for config in configs]
        with self._open(write=True) as store:
            store.connection.execute(store.shape.table.delete())
            for values in rows:
                store.insert(values)

    def to_payload(self) -> dict[str, Any] | None:
        """Every level's settings, keys included, as `{"levels": {level: {...}}}`. `None` if there are no levels."""
        levels = {
            config.level: config.model_dump(exclude={"level"} if config.options else {"level", "options"})
            for config in self._list()
        }
        return {"levels": levels} if levels else None

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[Store]:
        """A file is closed to other users just before its first API key is committed."""
        path = self.database.path
        with super()._open(write=write) as store:
            if not write or path is None:
                yield store
                return
            sql: Any = store.connection.connection.driver_connection
            table = SettingsTable(store.shape.table.name, frozenset())
            had_key = holds_api_key(sql, table)
            yield store
            if not had_key and holds_api_key(sql, table):
                make_private(path)
