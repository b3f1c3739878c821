"""Finding a preset by its apid.

A database's own presets are read with one plain query. That is done at every turn, and it spares a process that only
runs agents the import of SQLAlchemy and the CRM.
"""

import json
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from signoff.encoding import clean
from signoff.errors import AgentPresetResolutionError
from signoff.persistence.database import Database
from signoff.persistence.settings_tables import PRESETS, find_table
from signoff.persistence.tool_session import running_tool
from signoff.presets import AgentPreset
from signoff.tools.ready_made import READY_MADE_PRESETS

if TYPE_CHECKING:
    from signoff.crm.managers.settings import AgentPresetManager

_FIELDS = tuple(AgentPreset.model_fields)
_JSON = ("tools", "output_schema", "approvals")


class StoredPresets:
    """The presets of a manager, or else of a database."""

    def __init__(self, database: Database | None, manager: "AgentPresetManager | None") -> None:
        self._database, self._manager = database, manager
        # A subclass may get presets from anywhere, and decides for itself which there are.
        self._custom = manager is not None and type(manager) is not _manager_class()

    def find(self, apid: str) -> tuple[str | None, AgentPreset | None]:
        """Text that changes whenever the stored preset does, if there is a cheap way to tell, and that preset."""
        if self._database is None and self._manager is None:
            return None, None
        if self._custom or running_tool():  # a tool sees rows that it has not committed
            return None, self._any_manager().get_agent_preset(apid)
        row = _read(self._source(), apid)
        return (None, None) if row is None else (repr(row), _preset_of(row))

    def ready_made(self, apid: str) -> AgentPreset:
        """The ready-made preset of a name that has no stored row, or else the manager's error."""
        if apid in READY_MADE_PRESETS and not self._custom:
            return check_preset(import_module(READY_MADE_PRESETS[apid]).preset_for(self._source()))
        return self._any_manager().require_agent_preset(apid)

    def _source(self) -> Database:
        return self._database if self._database and not self._manager else self._any_manager().database

    def _any_manager(self) -> "AgentPresetManager":
        return self._manager or _manager_class()(self._database)


def check_preset(preset: object) -> AgentPreset:
    if not isinstance(preset, AgentPreset):
        raise AgentPresetResolutionError(f"Expected an AgentPreset or an apid, not {preset!r:.80}.")
    return preset


def _manager_class() -> "type[AgentPresetManager]":
    from signoff.crm.managers.settings import AgentPresetManager

    return AgentPresetManager


def _read(database: Database, apid: str) -> tuple[Any, ...] | None:
    if (table := find_table(database, PRESETS)) is None:
        return None
    columns = (f"CAST({table.column(name)} AS TEXT)" if name in _JSON else table.column(name) for name in _FIELDS)
    with database.read() as sql:
        rows = sql.execute(f"SELECT {', '.join(columns)} FROM {table.name} WHERE apid = ?", (clean(apid),)).fetchall()
    return rows[0] if rows else None


@lru_cache(128)
def _preset_of(row: tuple[Any, ...]) -> AgentPreset:
    """The result is shared, so it must not be changed. It is validated later, when a run takes its copy."""
    values = dict(zip(_FIELDS, row, strict=True))
    values |= {name: json.loads(values[name] or "null") for name in _JSON}
    values["tools"] = values["tools"] or []  # the SDK did not validate, so its rows may hold null
    return AgentPreset.model_construct(**values)
