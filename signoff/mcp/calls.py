"""The calls that MCP clients make of one preset: starting them, running them once decided, and reporting on them."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from signoff.encoding import loads
from signoff.errors import NotFoundError, ThreadBusyError
from signoff.identifiers import fingerprint
from signoff.mcp.reads import SharedReads
from signoff.results import AgentPipelineResult
from signoff.runs.recovery import Recovery
from signoff.runs.requester import Requester
from signoff.threads import off_loop, spawn

if TYPE_CHECKING:
    from signoff.pipeline.pipeline import AgentPipeline
    from signoff.presets import AgentPreset

_PATIENCE_SECONDS = 20.0


class Calls:
    """Each call gets a new thread, whose id says that it came through MCP to this preset, user and tenant."""

    def __init__(self, pipeline: "AgentPipeline", preset: "AgentPreset", requester: Requester) -> None:
        self._pipeline, self._preset, self._requester = pipeline, preset, requester
        user, tenant, _ = requester
        preset_part = hashlib.sha256(preset.apid.encode()).hexdigest()[:8]
        self._prefix = f"mcp-{preset_part}{fingerprint([user, tenant]) if user or tenant else ''}-"
        self.reads = SharedReads(pipeline, preset, requester, self._new_thread)

    def make(self, tool: str, arguments: dict[str, Any]) -> AgentPipelineResult:
        user, tenant, context = self._requester
        return self._pipeline.call(
            self._preset, tool, arguments, self._new_thread(), user=user, tenant=tenant, context=loads(context)
        )

    def look_up(self, approval_id: str) -> AgentPipelineResult:
        """The call that opened this approval. If it has been decided, this waits a little for it to run."""
        thread_id = ""
        with suppress(NotFoundError):
            thread_id = self._pipeline.approvals.get(approval_id).thread_id or ""
        if not thread_id.startswith(self._prefix):  # agents' conversations are not the client's to read
            raise NotFoundError(f"No call to this server has the approval {approval_id!r:.80}.")
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (result := self._pipeline.status(thread_id)).ready or result.status == "running":
            try:
                spawn(self._pipeline.resume, thread_id).result(max(deadline - time.monotonic(), 0))
            except ThreadBusyError:  # the recovery loop, or the approver's own process, is running it
                time.sleep(0.02)
            except Exception:  # it takes long or cannot run here, which the recovery loop reports
                return self._pipeline.status(thread_id)
            if time.monotonic() > deadline:
                break
        return result

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Run calls as they are decided, an earlier server's too. Leaving waits for those that are under way."""
        watcher = asyncio.create_task(Recovery(self._recoverable, self._resume).run())
        try:
            yield
        finally:
            watcher.cancel()
            await asyncio.wait([watcher], timeout=_PATIENCE_SECONDS)

    def _new_thread(self) -> str:
        return self._prefix + uuid.uuid4().hex

    def _recoverable(self) -> list[str]:
        return [thread_id for thread_id in self._pipeline.recoverable() if thread_id.startswith(self._prefix)]

    async def _resume(self, thread_id: str) -> bool:
        await off_loop(self._pipeline.resume, thread_id)
        return True
