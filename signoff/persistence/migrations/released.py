"""Upgrading a database of release 0.1.0, which had every part, and kept its checkpoints in LangGraph's own tables.

Those tables may hold an app's checkpoints too, even on one of our thread ids, so only those that are provably ours
move. A checkpoint lists its graph's channels with a version for each, and the highest version marks the channels that
its own step wrote. Say that an app's graph and ours have both run on the thread `42`:

    A   channels: messages, branch:to:agent         the app's: it stays, and is not copied
    B   channels: messages, journal, branch:to:...  ours alone: it moves
    C   ours, but begun from A                      it carries the app's state too: it is copied, and stays

Nothing leaves a thread with an unfinished run, since that graph may have been given the app's saver. On a thread where
our graph was a subgraph, the parent's checkpoints are copied too, since the parent may have been given ours.
"""

import json
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from signoff.persistence.migrations import checkpoints
from signoff.persistence.migrations.operations import (
    Operations,
)

_NODES = (
    *("budget", "llm", "approval", "tools", "completed", "cancelled", "failed"),
    *("context_limited", "cost_limited", "tool_rounds_limited", "output_limited"),
)
_COMMON = {"__start__", "__pregel_tasks", "messages", "branch:to:llm", "branch:to:tools"}
"""Channels of ours that many other graphs have too."""
_CHANNELS = {*_COMMON, "journal", "status", "pause", "structured_response", *(f"branch:to:{node}" for node in _NODES)}
_KEY = "thread_id, checkpoint_ns, checkpoint_id"
_THREADS_AT_ONCE = 100


class _Checkpoint(NamedTuple):
    thread_id: str
    namespace: str
    id: str
    parent: str | None
    channels: set[str]
    written: set[str]
    """The channels that its own step changed."""
    metadata: dict[str, Any]


def versions(present: set[str]) -> dict[str, int]:
    """The parts that such a database has, given its tables."""
    shop = ["shop"] if "signoff_search_product" in present else []
    return dict.fromkeys(["gate", "runs", "crm", "settings", "server", "workers", *shop], 1)


def upgrade(op: Operations, present: set[str]) -> None:
    """Leave every part at its first version."""
    if "shop" in versions(present):
        op.execute("DROP TABLE shop_version")
    if not op.sqlite:
        # Its trigger was put on any table whose name looked like ours. The caller puts it back on those that are.
        op.execute("DROP FUNCTION IF EXISTS signoff_refuse_write CASCADE")
    checkpoints.create(op)
    shared = {"checkpoints": "signoff_checkpoints"}
    shared["writes" if op.sqlite else "checkpoint_writes"] = "signoff_checkpoint_writes"
    if all(op.columns(old).keys() >= op.columns(new).keys() for old, new in shared.items()):
        _move_checkpoints(op, shared)


def _move_checkpoints(op: Operations, tables: dict[str, str]) -> None:
    run = op.execute
    run("CREATE TEMP TABLE signoff_chosen (thread_id text, checkpoint_ns text, checkpoint_id text, moves integer)")
    op.insert("signoff_chosen", _choose(op))
    for old, new in tables.items():
        columns = ", ".join(op.columns(new))
        run(f"INSERT INTO {new} ({columns}) SELECT {columns} FROM signoff_chosen JOIN {old} USING ({_KEY})")
        run(f"DELETE FROM {old} WHERE ({_KEY}) IN (SELECT {_KEY} FROM signoff_chosen WHERE moves = 1)")
    if not op.sqlite:  # which stores each version of a channel's value apart
        named_by = """EXISTS (SELECT FROM {} AS c WHERE (c.thread_id, c.checkpoint_ns) = (b.thread_id, b.checkpoint_ns)
            AND c.checkpoint -> 'channel_versions' ->> b.channel = b.version)""".format
        ours = f"FROM checkpoint_blobs AS b WHERE {named_by('signoff_checkpoints')}"
        run(
            f"INSERT INTO signoff_checkpoint_blobs SELECT thread_id, checkpoint_ns, channel, version, type, blob {ours}"
        )
        run(f"DELETE {ours} AND NOT {named_by('checkpoints')}")
    run("DROP TABLE signoff_chosen")


def _choose(op: Operations) -> Iterator[dict[str, Any]]:
    """Each checkpoint to copy, and whether it also leaves the shared table."""
    nested = set(op.values("SELECT thread_id FROM signoff_runs WHERE checkpoint_ns != ''"))
    unfinished = set(op.values("SELECT thread_id FROM signoff_runs WHERE ended_at IS NULL"))
    for thread_id, group in groupby(_on_our_threads(op), key=lambda checkpoint: checkpoint.thread_id):
        every = list(group)
        ours = {} if thread_id in nested else _ours({each.id: each for each in every if not each.namespace})
        # An app's checkpoint may rebuild its state from its ancestors.
        needed = thread_id in unfinished or any(each.parent in ours and each.id not in ours for each in every)
        for each in every if thread_id in nested else ours.values():
            moves = each.id in ours and each.channels <= _CHANNELS and not needed
            yield {
                "thread_id": thread_id,
                "checkpoint_ns": each.namespace,
                "checkpoint_id": each.id,
                "moves": int(moves),
            }


def _ours(thread: dict[str, _Checkpoint]) -> dict[str, _Checkpoint]:
    """The checkpoints of one thread that our graph wrote."""
    ours = {}
    for each in thread.values():
        if each.channels >= {"journal", "branch:to:budget"} and each.written <= _CHANNELS and each.written - _COMMON:
            ours[each.id] = each
            # A run's first two checkpoints hold only its input, and are known by what follows them.
            while (parent := thread.get(each.parent or "")) and parent.id not in ours and _leads_to(parent, each):
                each = ours[parent.id] = parent
    return ours


def _leads_to(parent: _Checkpoint, child: _Checkpoint) -> bool:
    if child.metadata.get("source") == "input" or parent.metadata.get("step") != child.metadata.get("step", 0) - 1:
        return False
    starts = parent.metadata.get("source") == "input" or "branch:to:budget" in parent.written
    return starts and parent.written <= _CHANNELS


def _on_our_threads(op: Operations) -> Iterator[_Checkpoint]:
    content = "CASE type WHEN 'msgpack' THEN checkpoint END" if op.sqlite else "checkpoint -> 'channel_versions'"
    threads = iter(op.values("SELECT DISTINCT thread_id FROM signoff_runs"))
    while batch := list(islice(threads, _THREADS_AT_ONCE)):
        query = f"""SELECT {_KEY}, parent_checkpoint_id, {content}, CAST(metadata AS TEXT) FROM checkpoints
            WHERE thread_id IN ({", ".join("?" * len(batch))}) ORDER BY {_KEY}"""
        for thread_id, namespace, name, parent, stored, metadata in op.execute(query, batch):
            listed = (_unpack(stored) if op.sqlite and stored else stored) or {}
            steps = {channel: _number(version) for channel, version in listed.items()}
            last = max(steps.values(), default=0)
            written = {channel for channel, step in steps.items() if step == last}
            yield _Checkpoint(thread_id, namespace, name, parent, set(steps), written, json.loads(metadata or "{}"))


def _number(version: object) -> int:
    """LangGraph's savers write a version as `<number>.<random>`. An app's own saver may write anything."""
    number = str(version).partition(".")[0]
    return int(number) if number.isdecimal() else 0


def _unpack(checkpoint: bytes) -> Any:
    """Its channels' versions. No object in it is built, so no class of the app's is imported."""
    import ormsgpack

    return ormsgpack.unpackb(checkpoint, ext_hook=lambda *_: None, option=ormsgpack.OPT_NON_STR_KEYS).get(
        "channel_versions"
    )
