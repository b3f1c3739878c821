"""Agents that change real business data and ask first.

Each name is imported when it is first used. `__init__.pyi` lists them.
"""

import lazy_loader

from signoff import imports

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = imports.without_collections()(_load)
