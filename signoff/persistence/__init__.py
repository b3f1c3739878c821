"""The database, and the CRM's models and managers. Each name is imported on first use, since SQLAlchemy is slow to."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from signoff.persistence.database import Database, open_database
    from signoff.persistence.managers.accounts import AccountManager, AccountMappingManager, PlatformManager
    from signoff.persistence.managers.conversations import (
        ChatHistoryManager,
        MessageManager,
        SessionMetaManager,
        TranslateManager,
    )
    from signoff.persistence.managers.customers import CustomerManager
    from signoff.persistence.managers.pages import Page
    from signoff.persistence.managers.settings import AgentPresetManager, LLMApiConfigManager, MetaManager
    from signoff.persistence.models import (
        Account,
        AccountMapping,
        AgentPreset,
        ChatHistory,
        Customer,
        LLMApiConfig,
        Message,
        Meta,
        Platform,
        SessionMeta,
        Translate,
    )
    from signoff.persistence.scheduler import ThreadPoolScheduler
    from signoff.persistence.transfer import export_table, import_table

_MODULES = {
    "database": ("Database", "open_database"),
    "managers.accounts": ("AccountManager", "AccountMappingManager", "PlatformManager"),
    "managers.conversations": ("ChatHistoryManager", "MessageManager", "SessionMetaManager", "TranslateManager"),
    "managers.customers": ("CustomerManager",),
    "managers.pages": ("Page",),
    "managers.settings": ("AgentPresetManager", "LLMApiConfigManager", "MetaManager"),
    "models": (
        "Account",
        "AccountMapping",
        "AgentPreset",
        "ChatHistory",
        "Customer",
        "LLMApiConfig",
        "Message",
        "Meta",
        "Platform",
        "SessionMeta",
        "Translate",
    ),
    "scheduler": ("ThreadPoolScheduler",),
    "transfer": ("export_table", "import_table"),
}
__all__ = [
    "Account",
    "AccountManager",
    "AccountMapping",
    "AccountMappingManager",
    "AgentPreset",
    "AgentPresetManager",
    "ChatHistory",
    "ChatHistoryManager",
    "Customer",
    "CustomerManager",
    "Database",
    "LLMApiConfig",
    "LLMApiConfigManager",
    "Message",
    "MessageManager",
    "Meta",
    "MetaManager",
    "Page",
    "Platform",
    "PlatformManager",
    "SessionMeta",
    "SessionMetaManager",
    "ThreadPoolScheduler",
    "Translate",
    "TranslateManager",
    "export_table",
    "import_table",
    "open_database",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
