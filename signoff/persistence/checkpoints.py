"""What the SQLite and PostgreSQL savers share: our tables' names, the async side, and the serializer.

An app may keep its own checkpoints in this database, under LangGraph's table names and on any thread id. LangGraph's
savers have no option for those names, so ours run the same SQL through a cursor that renames the tables:
`DELETE FROM writes` becomes `DELETE FROM signoff_checkpoint_writes`. pyproject.toml caps both savers for that reason.

A run writes its last checkpoint after it has ended in the journal, and a cancelled one may do so minutes later, when
its tool returns. By then someone may have deleted the thread. So the transaction of each checkpoint first checks that
the run which writes it still exists, and writes nothing if it does not.
"""

import re
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from importlib import import_module
from typing import Any, TypeGuard
from weakref import WeakValueDictionary

import ormsgpack
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    EXCLUDED_METADATA_KEYS,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from signoff.messages import memoized
from signoff.persistence.database import Database, Sql
from signoff.persistence.parts import PARTS
from signoff.secrets import USUAL
from signoff.threads import off_loop

_WARM_THREADS = 256
_WARM_MESSAGES = 40_000
_WARM_CHARACTERS = 32_000_000
_OUR_NAMES = {
    "checkpoints": "signoff_checkpoints",
    "writes": "signoff_checkpoint_writes",
    "checkpoint_writes": "signoff_checkpoint_writes",
    "checkpoint_blobs": "signoff_checkpoint_blobs",
}
_TEXT_OR_TABLE = re.compile(rf"--[^\n]*|'[^']*'|\b(?:{'|'.join(_OUR_NAMES)})\b")

CALL_KEY = "__signoff_invocation"
"""The key in a graph's config whose value names that call of the graph."""
run_of_call: dict[str, Callable[[], str | None]] = {}
"""For each graph call under way, what gives its run's id, once it has a run. A config can hold only JSON."""
open_transaction: ContextVar[Sql | None] = ContextVar("checkpoint_transaction", default=None)
"""That of `write_together`. It is a context variable because LangGraph's `put` stands between us and its cursor."""


@lru_cache(256)
def on_our_tables(statement: str) -> str:
    """A statement of LangGraph's saver, with our tables in place of its own. Quoted text stays as it is."""
    return _TEXT_OR_TABLE.sub(lambda found: _OUR_NAMES.get(found[0], found[0]), statement)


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
        if not _are_messages(messages):
            return messages
        return [extension for extension, _ in memoized(messages, "packed", self._pack_one)]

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


def _are_messages(value: Any) -> TypeGuard[list[BaseMessage]]:
    return isinstance(value, list) and all(issubclass(kind, BaseMessage) for kind in set(map(type, value)))


def _size(content: Any) -> int:
    """The characters in content blocks, which may hold an image."""
    if isinstance(content, dict | list):
        return sum(map(_size, content.values() if isinstance(content, dict) else content))
    return len(content) if isinstance(content, str) else 0


class _WarmWindows:
    """Keeps recent threads' messages in memory, so that their packed bytes and token counts stay cached."""

    def __init__(self) -> None:
        self._windows: OrderedDict[str, tuple[list[BaseMessage], int]] = OrderedDict()
        self._messages = self._characters = 0
        self._lock = threading.Lock()

    def keep(self, thread_id: str, messages: list[BaseMessage]) -> None:
        characters = sum([len(m.content) if type(m.content) is str else _size(m.content) for m in messages])
        with self._lock:
            self._drop(thread_id)
            self._windows[thread_id] = (messages, characters)
            self._messages += len(messages)
            self._characters += characters
            while (
                len(self._windows) > _WARM_THREADS
                or self._messages > _WARM_MESSAGES
                or self._characters > _WARM_CHARACTERS
            ):
                self._drop(next(iter(self._windows)))

    def _drop(self, thread_id: str) -> None:
        messages, characters = self._windows.pop(thread_id, ((), 0))
        self._messages -= len(messages)
        self._characters -= characters


class Saver(BaseCheckpointSaver[str]):
    """A saver whose async methods run its sync ones off the event loop, where they may wait for a writer."""

    _database: Database
    _HOLD_RUN = "SELECT 1 FROM signoff_runs WHERE id = ?"
    """Finds a run's row, and keeps it from being deleted until the transaction ends."""

    @cached_property
    def _warm(self) -> _WarmWindows:
        return _WarmWindows()

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if "messages" in new_versions and _are_messages(messages := checkpoint["channel_values"].get("messages")):
            self._warm.keep(config["configurable"]["thread_id"], messages)
        # LangGraph copies the plain values of these two into the stored metadata, API keys included.
        public: Any = {part: _without_secrets(config.get(part) or {}) for part in ("configurable", "metadata")}
        self.write_together(config, [partial(super().put, public, checkpoint, metadata, new_versions)])
        address = {name: config["configurable"][name] for name in ("thread_id", "checkpoint_ns")}
        return {"configurable": {**address, "checkpoint_id": checkpoint["id"]}}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.write_together(config, [partial(super().put_writes, config, writes, task_id, task_path)])

    def write_together(self, config: RunnableConfig, writes: Iterable[Callable[[], object]]) -> None:
        """Make these calls of the saver in one transaction, unless the run of the graph call has been deleted."""
        if open_transaction.get():
            for write in writes:
                write()
            return
        find_run = run_of_call.get(config["configurable"].get(CALL_KEY, ""))
        with self._database.write() as sql:
            if (run_id := find_run and find_run()) and not sql.execute(self._HOLD_RUN, (run_id,)).fetchall():
                return
            token = open_transaction.set(sql)
            try:
                self.write_together(config, writes)
            finally:
                open_transaction.reset(token)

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


def _without_secrets(settings: Any) -> Any:
    return {
        name: value
        for name, value in settings.items()
        if not isinstance(value, str | int | float)
        or name in EXCLUDED_METADATA_KEYS
        or name.startswith("__")
        or not USUAL.in_setting(name, value)
    }


def delete_conversation(database: Database, thread_id: str) -> bool:
    """Erase a thread's journal with its checkpoints, or its next run would rebuild the conversation from there.

    Returns whether it had one.
    """
    # By name, since the journal is a layer above. Whoever holds the saver need not have imported it.
    history = import_module("signoff.runs.journal.history") if "runs" in database.installed() else None
    tables = database.columns(*PARTS["checkpoints"].tables)
    with database.write(durable=True) as sql:
        existed = bool(history and history.erase_thread(database, sql, thread_id))
        for table in tables:
            sql.execute(f"DELETE FROM {table} WHERE thread_id = ?", (thread_id,))
    return existed


def delete_checkpoints(database: Database, thread_id: str, checkpoint_ids: Sequence[str]) -> None:
    """Delete top-level checkpoints. Their writes go with the next `forget_before`."""
    for checkpoint_id in checkpoint_ids:
        with database.write() as sql:
            sql.execute(
                "DELETE FROM signoff_checkpoints WHERE thread_id = ? AND checkpoint_ns = '' AND checkpoint_id = ?",
                (thread_id, checkpoint_id),
            )
