"""The server's tokens and browser logins, the owners of its threads, and the deliveries of its notices."""

from signoff.persistence.migrations.operations import Operations, key, optional, required


def create(op: Operations) -> None:
    op.create_table(
        "signoff_tokens", *key("id"), *required("name", "roles", "digest", "created_at"), *optional("revoked_at")
    )
    op.index("signoff_tokens", "digest", "digest", unique=True)

    op.create_table("signoff_logins", *key("digest"), *required("token_id", "expires_at"))

    op.create_table("signoff_threads", *key("thread_id"), *required("owner"))
    op.index("signoff_threads", "owner", "owner", "thread_id")

    op.create_table(
        "signoff_deliveries",
        *key("approval_id"),
        *required("attempts", kind="INTEGER"),
        *optional("retry_at"),
    )


def add_tenants_and_channels(op: Operations) -> None:
    _add_channels(op)
    op.add_columns("signoff_tokens", *optional("tenant"))
    op.add_columns("signoff_threads", *optional("tenant", "name"))
    op.index("signoff_threads", "name", "tenant", "name", where="name IS NOT NULL", unique=True)
    if op.values("SELECT 1 FROM signoff_threads LIMIT 1"):  # so there is a table of runs
        op.execute("""UPDATE signoff_runs SET input_key = 'served:' || input_key WHERE seq IN (
            SELECT min(seq) FROM signoff_runs JOIN signoff_threads USING (thread_id) GROUP BY thread_id)""")


def _add_channels(op: Operations) -> None:
    """Until now a row was about the webhook's one notice of an approval, and had no `retry_at` once that was sent."""
    kept = []
    if op.values("SELECT 1 FROM signoff_deliveries LIMIT 1"):  # so there is a table of approvals
        query = """SELECT approval_id, 'webhook', CASE WHEN retry_at IS NULL THEN 1 ELSE 0 END, 0, requested_at
            FROM signoff_deliveries JOIN signoff_approvals ON id = approval_id WHERE state = 'open'"""
        names = ("approval_id", "channel", "sent", "attempts", "retry_at")
        kept = [dict(zip(names, row, strict=True)) for row in op.execute(query)]
    op.execute("DROP TABLE signoff_deliveries")
    op.create_table(
        "signoff_deliveries",
        *required("approval_id", "channel"),
        *required("sent", "attempts", kind="INTEGER"),
        *optional("retry_at"),
        "PRIMARY KEY (approval_id, channel)",
    )
    op.insert("signoff_deliveries", kept)
    op.index("signoff_deliveries", "due", "channel", "retry_at", where="retry_at IS NOT NULL")
    op.create_table("signoff_channels", *key("name"), *required("after_seq", kind="BIGINT"))


STEPS = [create, add_tenants_and_channels]
