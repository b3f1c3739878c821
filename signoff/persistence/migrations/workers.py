"""The workers' heartbeats. On PostgreSQL, triggers queue a job whenever a run needs a worker."""

from signoff.persistence.migrations.operations import Operations, key, required

# A trigger queues the job in the same transaction as the change that needs it, so a crash cannot lose it.
_FUNCTION = """
CREATE OR REPLACE FUNCTION signoff_queue_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.ended_at IS NULL
        OR EXISTS (SELECT FROM signoff_runs WHERE thread_id = NEW.thread_id AND status = 'queued')
    THEN
        PERFORM dbos.enqueue_workflow(
            'signoff.advance', 'signoff.runs.' || TG_TABLE_SCHEMA, ARRAY[to_json(NEW.thread_id)],
            queue_partition_key => NEW.thread_id, app_version => 'signoff-1', application_name => 'signoff'
        );
        PERFORM pg_notify('signoff_jobs', NEW.seq || ' ' || TG_TABLE_SCHEMA);
    END IF;
    RETURN NULL;
END $$"""
_TRIGGERS = {
    "submitted": ("INSERT", "NEW.status = 'queued'"),
    "decided": ("UPDATE OF ready", "NEW.submitted = 1 AND NEW.ready > OLD.ready"),
    "released": (
        "UPDATE OF owner",
        "NEW.submitted = 1 AND NEW.status = 'running' AND NEW.owner IS NULL AND OLD.owner IS NOT NULL",
    ),
    "ended": ("UPDATE OF ended_at", "NEW.ended_at IS NOT NULL"),
}


def create(op: Operations) -> None:
    op.create_table(
        "signoff_workers",
        *key("process"),
        *required("name"),
        *required("seen_at", kind="TIME"),
    )
    if not op.sqlite:
        op.execute(_FUNCTION)
        for name, (event, condition) in _TRIGGERS.items():
            op.execute(
                f"CREATE TRIGGER signoff_job_{name} AFTER {event} ON signoff_runs "
                f"FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION signoff_queue_job()"
            )


def notify_workers(op: Operations) -> None:
    """The released function queued a job and told nobody."""
    if not op.sqlite:
        op.execute(_FUNCTION)


STEPS = [create, notify_workers]
