"""A pool of connections for each event loop that uses a model of langchain-openai.

A `ChatOpenAI` keeps one pool of async connections, and they belong to the event loop that opened them. Under a second
`asyncio.run` it would send the request, and then fail with "Event loop is closed". So each loop gets a pool of its
own. Moving the calls to a background loop would not do: the app may use the same client on its own loop as well.
"""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any
from weakref import WeakKeyDictionary

from signoff.threads import off_loop

_sdks: WeakKeyDictionary[Any, dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None]]]] = WeakKeyDictionary()


async def for_this_loop(model: Any, bound: Any) -> Any:
    """`bound`, which is the model with its tools, on connections that belong to the running event loop."""
    if not _has_default_pool(model):
        return bound
    sdk = await _sdk_of_this_loop(model)
    own = model.model_copy(update={"root_async_client": sdk, "async_client": sdk.chat.completions})
    if bound is model:
        return own
    return bound.model_copy(update={"bound": own}) if getattr(bound, "bound", None) is model else bound


def _has_default_pool(model: Any) -> bool:
    """True for a model of langchain-openai whose async HTTP client the user did not supply."""
    sdk = vars(model).get("root_async_client")
    if sdk is None or getattr(model, "async_client", None) is not sdk.chat.completions:
        return False
    return bool(model.openai_proxy) or type(sdk._client).__name__.endswith("AsyncHttpxClientWrapper")


async def _sdk_of_this_loop(model: Any) -> Any:
    loop, by_loop = asyncio.get_running_loop(), _sdks.setdefault(model.root_async_client, {})
    if loop not in by_loop:
        for closed in [each for each in list(by_loop) if each.is_closed()]:
            by_loop.pop(closed, None)
        sdk = await off_loop(_with_new_pool, model)  # it may read certificates
        if loop not in by_loop:
            by_loop[loop] = sdk, _close_with_loop(sdk)
            await anext(by_loop[loop][1])
    return by_loop[loop][0]


def _with_new_pool(model: Any) -> Any:
    """The model's SDK client with a new HTTP client, which the model's own validator builds from its settings."""
    blank = model.model_copy(update=dict.fromkeys(("async_client", "http_client", "http_async_client")))
    blank.validate_environment()
    return model.root_async_client.copy(http_client=blank.root_async_client._client)


async def _close_with_loop(sdk: Any) -> AsyncGenerator[None]:
    """An event loop closes its unfinished async generators as it shuts down. It has no other hook for that."""
    try:
        yield
    finally:
        await sdk.close()
