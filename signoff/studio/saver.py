"""The database's checkpointer, under the thread ids that Studio knows."""

from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple

from signoff.persistence.checkpoints import AsyncOffLoop
from signoff.pipeline.pipeline import AgentPipeline
from signoff.studio.ids import Aliases, studio_id


class StudioSaver(AsyncOffLoop):
    """Reads and writes the same checkpoints as the pipeline, translating the thread ids."""

    def __init__(self, pipeline: AgentPipeline, aliases: Aliases) -> None:
        self._pipeline, self._aliases, self._saver = pipeline, aliases, pipeline.database.checkpointer
        super().__init__(serde=self._saver.serde)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = self._saver.get_tuple(self._ours(config))
        return found and _for_studio(found)

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        return map(_for_studio, self._saver.list(config and self._ours(config), **options))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return _theirs(self._saver.put(self._ours(config), checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._saver.put_writes(self._ours(config), writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        """Erase the journal too, or the thread would be listed again and its approvals would stay open."""
        # The server also calls this after a run with no thread, which has no checkpoint. Keep that run's journal.
        if self.get_tuple({"configurable": {"thread_id": thread_id}}):
            self._pipeline.delete_thread(self._aliases.ours(thread_id))

    def _ours(self, config: RunnableConfig) -> RunnableConfig:
        return on_thread(config, self._aliases.ours(config["configurable"]["thread_id"]))


def on_thread(config: RunnableConfig, thread_id: str) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], "thread_id": thread_id}}


def _theirs(config: RunnableConfig) -> RunnableConfig:
    return on_thread(config, studio_id(config["configurable"]["thread_id"]))


def _for_studio(found: CheckpointTuple) -> CheckpointTuple:
    parent = found.parent_config
    return found._replace(config=_theirs(found.config), parent_config=parent and _theirs(parent))
