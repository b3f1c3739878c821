"""Packing the messages that a checkpoint holds whole, such as those of an app's own graph."""

from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from signoff.messages import memoized


class MessageSerializer(JsonPlusSerializer):
    """LangGraph's own format, without packing or unpacking a message again while it is in memory."""

    def __init__(self) -> None:
        super().__init__()
        self._in_memory: WeakValueDictionary[bytes, BaseMessage] = WeakValueDictionary()
        self._unpack_other = self._unpack_ext_hook
        self._unpack_ext_hook = self._unpack

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        # SQLite's saver passes the whole checkpoint, and PostgreSQL's one channel at a time.
        if type(obj) is dict and type(values := obj.get("channel_values")) is dict and "messages" in values:
            obj = {**obj, "channel_values": {**values, "messages": self._pack(values["messages"])}}
        return super().dumps_typed(self._pack(obj))

    def _pack(self, messages: Any) -> Any:
        if type(messages) is not list:
            return messages
        kinds = {kind for kind in set(map(type, messages)) if issubclass(kind, BaseMessage)}
        packed = iter(memoized([item for item in messages if type(item) in kinds], "packed", self._pack_one))
        return [next(packed)[0] if type(item) in kinds else item for item in messages]

    def _pack_one(self, message: BaseMessage) -> tuple[ormsgpack.Ext, bytes]:
        code, data = ormsgpack.unpackb(super().dumps_typed(message)[1], ext_hook=lambda *extension: extension)
        return self._packed_as(code, data, message)

    def _packed_as(self, code: int, data: bytes, message: BaseMessage) -> tuple[ormsgpack.Ext, bytes]:
        self._in_memory[data] = message
        return ormsgpack.Ext(code, data), data

    def _unpack(self, code: int, data: bytes) -> Any:
        message = self._in_memory.get(data)
        if message is not None and memoized((message,), "packed", self._pack_one)[0][1] == data:
            return message
        value = self._unpack_other(code, data)
        if isinstance(value, BaseMessage):
            memoized((value,), "packed", partial(self._packed_as, code, data))
        return value
