"""What the SQLite and PostgreSQL savers share: our tables' names, transactions, pointers and the async side.

An app may keep its own checkpoints in this database, under LangGraph's table names and on any thread id. LangGraph's
savers have no option for those names, so ours run the same SQL through a cursor that renames the tables:
`DELETE FROM writes` becomes `DELETE FROM signoff_checkpoint_writes`. pyproject.toml caps both savers for that reason.

A run writes its last checkpoint after it has ended in the journal, and a cancelled one may do so minutes later, when
its tool returns. By then someone may have deleted the thread. So the transaction of each checkpoint first checks that
the run which writes it still exists, and writes nothing if it does not.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from importlib import import_module
from inspect import signature
from typing import Any, NamedTuple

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

from signoff.persistence.database import Database, Sql
from signoff.persistence.parts import PARTS
from signoff.persistence.pointers import DanglingPointerError, Places, RecentThreads, follow, is_pointer
from signoff.persistence.serializer import MessageSerializer
from signoff.secrets import USUAL
from signoff.threads import off_loop

_OUR_NAMES = {
    "checkpoints": "signoff_checkpoints",
    "writes": "signoff_checkpoint_writes",
    "checkpoint_writes": "signoff_checkpoint_writes",
    "checkpoint_blobs": "signoff_checkpoint_blobs",
}
_TEXT_OR_TABLE = re.compile(rf"--[^\n]*|'[^']*'|\b(?:{'|'.join(_OUR_NAMES)})\b")


class CallInProgress(NamedTuple):
    """What the saver needs to know about a call of an agent's graph."""

    database: Database
    thread_id: str
    find_run: Callable[[], str | None]
    """Gives its run's id, once it has a run."""
    places: Places


CALL_KEY = "__signoff_invocation"
"""The key in a graph's config whose value names that call of the graph."""
calls_in_progress: dict[str, CallInProgress] = {}
"""By that value, since a config can hold only JSON."""
open_transaction: ContextVar[Sql | None] = ContextVar("checkpoint_transaction", default=None)
"""That of `write_together`. It is a context variable because LangGraph's `put` stands between us and its cursor."""


@lru_cache(256)
def on_our_tables(statement: str) -> str:
    """A statement of LangGraph's saver, with our tables in place of its own. Quoted text stays as it is."""
    return _TEXT_OR_TABLE.sub(lambda found: _OUR_NAMES.get(found[0], found[0]), statement)


class AsyncOffLoop(BaseCheckpointSaver[str]):
    """A saver whose async methods run its sync ones off the event loop, where they may wait for a writer."""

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


class Saver(AsyncOffLoop):
    """Stands before LangGraph's saver for either database, whose methods it calls as `super()`."""

    _HOLD_RUN = "SELECT 1 FROM signoff_runs WHERE id = ?"
    """Finds a run's row, and keeps it from being deleted until the transaction ends."""

    def __init__(self, database: Database) -> None:
        BaseCheckpointSaver.__init__(self, serde=MessageSerializer())
        self._database, self._recent = database, RecentThreads()

    def setup(self) -> None:
        """The migrations make the tables."""

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = super().get_tuple(config)
        return next(self._with_messages([found], self._places_of(config)), None) if found else None

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        # Read to the end at once: a reader that stops halfway would keep its connection.
        return self._with_messages([*super().list(config, **options)], Places())

    def _with_messages(self, stored: Iterable[CheckpointTuple], places: Places) -> Iterator[CheckpointTuple]:
        """Follow the checkpoints' pointers. One whose messages are gone is left out, as if it had gone with them."""
        known = cache(self._recent.known)

        def followed(thread_id: str, value: Any) -> Any:
            if type(value) is not list or not any(map(is_pointer, value)):
                return value
            # By name, since the journal is a layer above.
            read = partial(import_module("signoff.runs.window").read_messages, self._database, thread_id)
            return follow(value, known(thread_id), read, places)

        for found in stored:
            thread_id, values = str(found.config["configurable"]["thread_id"]), found.checkpoint["channel_values"]
            try:
                if "messages" in values:
                    values["messages"] = followed(thread_id, values["messages"])
                writes = [(task, name, followed(thread_id, value)) for task, name, value in found.pending_writes or ()]
            except DanglingPointerError:
                continue
            yield found._replace(pending_writes=writes)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        values, places = checkpoint["channel_values"], self._places_of(config)
        if type(messages := values.get("messages")) is list:
            if "messages" in new_versions and all(issubclass(kind, BaseMessage) for kind in set(map(type, messages))):
                self._recent.keep(str(config["configurable"]["thread_id"]), messages, places.of(messages))
            checkpoint = {**checkpoint, "channel_values": {**values, "messages": places.point_to(messages)}}
        # LangGraph copies the plain values of these two into the stored metadata, API keys included.
        public: Any = {part: _without_secrets(config.get(part) or {}) for part in ("configurable", "metadata")}
        self.write_together(config, [partial(super().put, public, checkpoint, metadata, new_versions)])
        address = {name: config["configurable"][name] for name in ("thread_id", "checkpoint_ns")}
        return {"configurable": {**address, "checkpoint_id": checkpoint["id"]}}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        point_to = self._places_of(config).point_to
        writes = [(name, point_to(v) if name == "messages" and type(v) is list else v) for name, v in writes]
        self.write_together(config, [partial(super().put_writes, config, writes, task_id, task_path)])

    put_writes.__signature__ = signature(put_writes)  # type: ignore[attr-defined]  # LangGraph asks at every call

    def write_together(self, config: RunnableConfig, writes: Iterable[Callable[[], object]]) -> None:
        """Make these calls of the saver in one transaction, unless the run of the graph call has been deleted."""
        if open_transaction.get():
            for write in writes:
                write()
            return
        call = calls_in_progress.get(config["configurable"].get(CALL_KEY, ""))
        with self._database.write() as sql:
            if (run_id := call and call.find_run()) and not sql.execute(self._HOLD_RUN, (run_id,)).fetchall():
                return
            token = open_transaction.set(sql)
            try:
                self.write_together(config, writes)
            finally:
                open_transaction.reset(token)

    def forget_before(self, thread_id: str, checkpoint_id: str) -> None:
        """Delete the thread's top-level checkpoints that are older than this id."""
        raise NotImplementedError

    def _places_of(self, config: RunnableConfig) -> Places:
        """Those of the graph call, if the checkpoint is that call's own. A graph in a tool inherits its config too."""
        settings = config["configurable"]
        call = calls_in_progress.get(settings.get(CALL_KEY, ""))
        address = self._database, str(settings["thread_id"]), settings.get("checkpoint_ns") or ""
        return call.places if call and address == (call.database, call.thread_id, "") else Places()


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
