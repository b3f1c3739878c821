"""Recording the functions and collations that an app registers on a connection.

A connection cannot be asked for its functions. So while one is opened for the probe, `patches` makes it a
subclass that records each one that a connect hook registers, and they are registered again on the call's connection.
"""

import sqlite3
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

_RECORDED = (
    *("create_function", "create_aggregate", "create_window_function", "create_collation"),
    *("enable_load_extension", "load_extension", "set_authorizer"),
)


class Registration(NamedTuple):
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


recording: ContextVar[list[Registration] | None] = ContextVar("sqlite_probe", default=None)
"""A context variable, because the app's own code stands between the probe and `sqlite3.connect`."""


def recorder(factory: type[sqlite3.Connection], calls: list[Registration]) -> type[sqlite3.Connection]:
    def recorded(method: str) -> Callable[..., Any]:
        def call(self: sqlite3.Connection, *args: Any, **kwargs: Any) -> Any:
            result = getattr(factory, method)(self, *args, **kwargs)
            calls.append(Registration(method, args, kwargs))
            return result

        return call

    return type(factory.__name__, (factory,), {name: recorded(name) for name in _RECORDED if hasattr(factory, name)})
