"""What the SQLite and PostgreSQL savers share: the async side, and a serializer that packs each message once."""

import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from typing import Any

import ormsgpack
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from signoff.messages import derive
from signoff.threads import off_loop

_RECENT_BYTES = 4_000_000


class MessageSerializer(JsonPlusSerializer):
    """LangGraph's own format, without converting the whole conversation again on every turn."""

    def __init__(self) -> None:
        super().__init__()
        self._recent: OrderedDict[bytes, BaseMessage] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()
        self._unpack_other = self._unpack_ext_hook
        self._unpack_ext_hook = self._unpack

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        # SQLite's saver passes the whole checkpoint, and PostgreSQL's one channel at a time.
        if type(obj) is dict and type(values := obj.get("channel_values")) is dict and "messages" in values:
            obj = {**obj, "channel_values": {**values, "messages": self._pack(values["messages"])}}
        return super().dumps_typed(self._pack(obj))

    def _pack(self, messages: Any) -> Any:
        if not (isinstance(messages, list) and all(issubclass(kind, BaseMessage) for kind in set(map(type, messages)))):
            return messages
        packed = derive(messages, "packed", self._pack_one)
        with self._lock:
            for message, (_, data) in zip(messages, packed, strict=True):
                if self._recent.pop(data, None) is None:
                    self._size += len(data)
                self._recent[data] = message
            while self._size > _RECENT_BYTES:
                self._size -= len(self._recent.popitem(last=False)[0])
        return [extension for extension, _ in packed]

    def _pack_one(self, message: BaseMessage) -> tuple[ormsgpack.Ext, bytes]:
        code, data = ormsgpack.unpackb(super().dumps_typed(message)[1], ext_hook=lambda *extension: extension)
        return ormsgpack.Ext(code, data), data

    def _unpack(self, code: int, data: bytes) -> Any:
        message = self._recent.get(data)
        if message is not None and derive((message,), "packed", self._pack_one)[0][1] == data:
            return message
        return self._unpack_other(code, data)


class Saver(BaseCheckpointSaver[str]):
    """A saver whose async methods run its sync ones off the event loop, where they may wait for a writer."""

    def forget_before(self, thread_id: str, checkpoint_id: str) -> None:
        """Delete the thread's top-level checkpoints that are older than this id."""
        raise NotImplementedError

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await off_loop(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for found in await off_loop(lambda: [*self.list(config, filter=filter, before=before, limit=limit)]):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await off_loop(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await off_loop(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await off_loop(self.delete_thread, thread_id)

    async def aget_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        return await off_loop(self.get_delta_channel_history, config=config, channels=channels)
