"""LangChain's `configurable`: who it says that a graph call is for, and what a tool may see of it.

Sam's graph call pauses, and Mei resumes it with `{"user": "mei", "is_admin": True, "api_key": "..."}`. The tool then
runs inside Mei's graph call, but for Sam. So its config has Sam's stored values and none of Mei's. Secrets and objects
are never stored, so a tool has those of the present graph call, and only if that call is Sam's too.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from uuid import UUID

from signoff.encoding import dumps, loads
from signoff.limits import MAX_NESTING
from signoff.secrets import Secrets
from signoff.tools.context import ToolContext

_ADDRESS = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map")
_RUNTIME = "__pregel_runtime"


def config_for(ctx: ToolContext, config: Mapping[str, Any]) -> dict[str, Any] | None:
    """The config of the graph call that a tool runs in, as that tool may have it."""
    settings = config.get("configurable") or {}
    runtime_context = getattr(settings.get(_RUNTIME), "context", None)
    callers = {name: value for name, value in settings.items() if not _is_the_graphs(name)}
    given = {**fields_of(runtime_context), **callers}
    user, tenant, context = user_of(given), tenant_of(given), context_of(given, ctx.secrets)
    if tenant is not None and tenant != ctx.tenant:
        return None  # not even its callbacks, which would stream this tool's work to that tenant
    # With no user named, only the context can tell one person from another.
    is_requester = (user, tenant) == (ctx.user, ctx.tenant) and (user is not None or context == ctx.context)
    hidden = context if is_requester else callers
    kept = {name: value for name, value in settings.items() if name not in hidden}
    if runtime_context is not None and not is_requester:
        kept[_RUNTIME] = settings[_RUNTIME].override(context=None)
    # LangChain copies the plain values of `configurable` to `metadata`.
    metadata = {name: value for name, value in (config.get("metadata") or {}).items() if name not in hidden}
    return {**config, "configurable": _stored_values(ctx) | kept, "metadata": metadata}


def _stored_values(ctx: ToolContext) -> dict[str, Any]:
    named = {"user": ctx.user, "tenant": ctx.tenant}
    context = {name: value for name, value in ctx.context.items() if not _is_the_graphs(name)}
    return context | {name: value for name, value in named.items() if value is not None}


def context_of(settings: Mapping[str, Any], secrets: Secrets) -> dict[str, Any]:
    """Every JSON value that holds no secret, other than the user and the tenant."""
    left_out = ("tenant", None if user_of(settings) is None else "user")
    return {
        name: value
        for name, value in settings.items()
        if isinstance(name, str) and name not in left_out and not _is_the_graphs(name)
        if _is_json(value) and not secrets.in_setting(name, value)
    }


def user_of(settings: Mapping[str, Any]) -> str | None:
    user = _as_name(settings.get("user"))
    return user if isinstance(user, str) else None  # an app's own record of its user is just another value


def tenant_of(settings: Mapping[str, Any]) -> Any:
    return _as_name(settings.get("tenant"))


def fields_of(source: Any) -> Mapping[str, Any]:
    """A dict as it is, or the public attributes of a dataclass, a Pydantic model or a named tuple."""
    if isinstance(source, Mapping):
        return source
    names = getattr(source, "__dataclass_fields__", None) or getattr(source, "_fields", None)
    names = names or getattr(source, "__dict__", ())
    return {name: getattr(source, name, None) for name in names or () if not name.startswith("_")}


@lru_cache(maxsize=256)
def _is_the_graphs(name: object) -> bool:
    return name in _ADDRESS or (isinstance(name, str) and name.startswith("__"))


def _as_name(value: Any) -> Any:
    return str(value) if type(value) is int or isinstance(value, UUID) else value


def _is_json(value: Any, depth: int = 0) -> bool:
    """Whether the value would come back from storage as it is."""
    if type(value) is dict:
        return depth < MAX_NESTING and all(
            type(key) is str and _is_json([key, v], depth + 1) for key, v in value.items()
        )
    if type(value) is list:
        return depth < MAX_NESTING and all(_is_json(item, depth + 1) for item in value)
    return value is None or (isinstance(value, str | int | float) and loads(dumps(value)) == value)
