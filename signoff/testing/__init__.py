"""Models for tests: a scripted LangChain chat model, and a strict OpenAI-compatible server on loopback."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
