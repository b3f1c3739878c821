"""The database, and the CRM's models and managers.

Each name is imported when it is first used, since SQLAlchemy is slow to load. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
