"""One event loop in the background, for async work whose caller has none."""

import asyncio
import os
import threading

_running: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's shared loop. It lasts, so a client that a tool keeps between calls stays usable."""
    process = os.getpid()  # a forked child has the parent's loop, but not its thread
    if process not in _running:
        loop = asyncio.new_event_loop()
        if _running.setdefault(process, loop) is loop:
            threading.Thread(target=loop.run_forever, name="signoff-loop", daemon=True).start()
        else:
            loop.close()
    return _running[process]
