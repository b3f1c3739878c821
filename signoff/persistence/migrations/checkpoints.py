"""Our graphs' checkpoints. The columns are those of LangGraph's saver for each database, and the names are ours."""

from signoff.persistence.migrations.operations import Operations, optional, required

_THREAD = ("thread_id", "checkpoint_ns")
_CHECKPOINT = (*_THREAD, "checkpoint_id")


def create(op: Operations) -> None:
    op.create_table(
        "signoff_checkpoints",
        *required(*_CHECKPOINT),
        *optional("parent_checkpoint_id", "type"),
        *optional("checkpoint", "metadata", kind="BYTES" if op.sqlite else "JSONB"),
        "PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id)",
    )
    op.create_table(
        "signoff_checkpoint_writes",
        *required(*_CHECKPOINT, "task_id", "channel"),
        *required("idx", kind="INTEGER"),
        *optional("type"),
        *optional("value" if op.sqlite else "blob", kind="BYTES"),
        *required("task_path", default="''"),
        "PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)",
    )
    if not op.sqlite:
        op.create_table(
            "signoff_checkpoint_blobs",
            *required(*_THREAD, "channel", "version", "type"),
            *optional("blob", kind="BYTES"),
            "PRIMARY KEY (thread_id, checkpoint_ns, channel, version)",
        )


STEPS = [create]
