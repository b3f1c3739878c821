"""Stored presets and levels. `settings_tables` explains their two sets of names."""

from signoff.persistence.migrations.operations import Definition, Operations, key, optional, required
from signoff.persistence.settings_tables import LEVELS, PRESETS, choose_table


def _tables() -> dict[str, list[Definition]]:
    return {
        PRESETS: [
            *key("apid", "VARCHAR"),
            *required("name", "description", "prompt", kind="VARCHAR"),
            *required("llm_level", kind="INTEGER"),
            *required("tools", kind="JSON"),
            *optional("max_tool_rounds", "max_turns", kind="INTEGER"),
            *optional("max_cost", kind="DOUBLE"),
            *optional("max_result_tokens", kind="INTEGER"),
            *optional("output_schema", "approvals", kind="JSON"),
            *optional("summarize", kind="BOOLEAN"),
        ],
        LEVELS: [
            *key("level", "ID"),
            *required("base_url", "api_key", "model_name", "system_prompt", kind="VARCHAR"),
            *required("context", kind="INTEGER"),
            *optional("max_tool_rounds", kind="INTEGER"),
            *optional("options", kind="JSON"),
        ],
    }


def adopt(op: Operations) -> bool:
    found = [choose_table(kind, {kind: op.columns(kind)}) for kind in (PRESETS, LEVELS)]
    return any(table and table.lacks for table in found)


def create(op: Operations) -> None:
    has_crm = "signoff_search_customer" in op.tables()
    for kind, columns in _tables().items():
        present = op.columns(kind)
        sdk_name = choose_table(kind, {kind: present}) is not None if present else has_crm
        op.create_or_complete(kind if sdk_name else f"signoff_{kind}", columns)


STEPS = [create]
