"""Models for tests: a scripted LangChain chat model, and a strict OpenAI-compatible server on loopback."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from signoff.testing.script import Broken, Call, Hang, HttpError, Raw, Say, call
from signoff.testing.transcript import check_transcript

if TYPE_CHECKING:
    from signoff.testing.endpoint import Endpoint
    from signoff.testing.model import ScriptedModel

__all__ = ["Broken", "Call", "Endpoint", "Hang", "HttpError", "Raw", "Say", "ScriptedModel", "call", "check_transcript"]

_LAZY = {"Endpoint": "endpoint", "ScriptedModel": "model"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
