"""The messages that the model sees. They are kept in graph state, and brought up to date from the journal.

A checkpoint may be missing, old or edited. The journal is what happened, so its messages always win.
"""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from signoff.encoding import portable
from signoff.llm.window import starts_turn
from signoff.persistence.database import Database
from signoff.persistence.pointers import Known, Place, Places, from_journal
from signoff.runs.journal.history import Chapter, Past, chapters
from signoff.runs.journal.log import RunLog
from signoff.runs.journal.records import Compaction, Reply, Summary

_CLASSES: dict[str, type[BaseMessage]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "tool": ToolMessage,
    "system": SystemMessage,
    "chat": ChatMessage,
}


def to_message(fields: dict[str, Any]) -> BaseMessage:
    if fields.get("artifact") is not None:
        fields = fields | {"artifact": _with_documents(fields["artifact"])}
    return _CLASSES[fields["type"]](**fields)


def _with_documents(value: Any) -> Any:
    """An artifact's JSON with LangChain's documents restored, and its integers in a form that checkpoints can hold."""
    if isinstance(value, list):
        return [_with_documents(item) for item in value]
    if not isinstance(value, dict):
        return portable(value) if isinstance(value, int) else value
    fields = {key: _with_documents(item) for key, item in value.items()}
    if fields.get("type") == "Document":
        from langchain_core.documents import Document

        if fields.keys() == Document.model_fields.keys():
            return Document.model_construct(**fields)
    return fields


def to_fields(message: BaseMessage) -> dict[str, Any]:
    """A message as the journal stores it."""
    kind = next(name for name, cls in _CLASSES.items() if isinstance(message, cls))
    return {**message.model_dump(mode="json", exclude_defaults=True), "type": kind}


def read_messages(database: Database, thread_id: str, first_entries: set[int]) -> Known:
    """The messages of the runs and notes that begin at these entries, for a checkpoint that points to them."""
    with database.read() as sql:
        found = [*chapters(sql, thread_id, f"seq IN ({', '.join(f'{seq:d}' for seq in first_entries)})")]
    pairs = {
        (chapter.entries[0].seq, number): (to_message(fields), place)
        for chapter in found
        for number, (fields, place) in enumerate(zip(chapter.messages(), chapter.places(), strict=False))
    }
    return dict(zip(pairs, from_journal([*pairs.values()]), strict=True))


class Window:
    """The window during one invocation of the graph."""

    def __init__(self, state: Mapping[str, Any], past: Past, log: RunLog, places: Places) -> None:
        mark = state.get("journal") or {}
        self.summary: str | None = mark.get("summary")
        self.measured: list[int] | None = mark.get("measured")
        """Our estimate of the last request, and the provider's count of it."""
        self.cursor: int = mark.get("cursor", 0)
        """The last entry whose messages are here."""
        before = past.logs[-1].ending if past.logs else state.get("status")
        has_room = any(isinstance(entry.record, Compaction) for entry in log.entries)
        self.after_overflow = before == "context_limited" and log.end is None and not has_room
        """Whether the run before this one did not fit, and this one has yet to make room."""

        self._saved: list[BaseMessage] = state.get("messages") or []
        self._read = len(log.entries)
        own = list(log.transcript()) if log.end is None or log.run.checkpoint_ns else []
        self.messages = _merge(self._saved, past.messages, own)
        self._places, self._next_places = places, repeat(None) if log.end else Chapter(log.entries, log).places()
        merged = past.places | {fields["id"]: next(self._next_places) for fields in own}
        self._place([(message, merged[message.id]) for message in self.messages if message.id in merged])
        for earlier in (*past.logs, log):
            self._note(earlier, 0)
        self.stale = self.messages != self._saved
        """Whether the checkpoint was behind the journal."""

    @property
    def current(self) -> int:
        """Where the current turn begins."""
        turns = (i for i in range(len(self.messages) - 1, -1, -1) if starts_turn(self.messages[i]))
        return next(turns, 0)

    def follow(self, log: RunLog) -> None:
        """Take in the entries that the log has gained."""
        if self._read < len(log.entries):
            added = [*map(to_message, log.transcript(self._read))]
            self._place([*zip(added, self._next_places, strict=False)])
            self.messages = [*self.messages, *added]
            self._note(log, self._read)
            self._read = len(log.entries)

    def _place(self, found: list[tuple[BaseMessage, Place | None]]) -> None:
        """Let checkpoints point to these messages in the journal."""
        self._places.add(from_journal(found))

    def _drop(self, start: int, stop: int) -> None:
        """Let these messages leave, except for system messages."""
        kept = [message for message in self.messages[start:stop] if isinstance(message, SystemMessage)]
        self.messages = [*self.messages[:start], *kept, *self.messages[stop:]]

    def update(self) -> dict[str, Any]:
        """What has changed since the last node, as an update of graph state."""
        last = self.messages[-1].id if self.messages else None
        mark = {"cursor": self.cursor, "last": last, "summary": self.summary, "measured": self.measured}
        saved, self._saved = self._saved, self.messages
        if self.messages[: len(saved)] != saved:
            return {"journal": mark, "messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *self.messages]}
        added = self.messages[len(saved) :]
        return {"journal": mark, "messages": added} if added else {"journal": mark}

    def _note(self, log: RunLog, start: int) -> None:
        for entry in log.entries[start:]:
            self.cursor = max(self.cursor, entry.seq)
            record = entry.record
            if isinstance(record, Reply) and entry.bill.input_tokens:
                self.measured = [record.estimate, entry.bill.input_tokens]
            elif isinstance(record, Compaction):
                self.summary = record.text if isinstance(record, Summary) else self.summary
                places = {message.id: index for index, message in enumerate(self.messages)}
                stop = places.get(record.first, 0)
                self._drop(places.get(record.start, stop) if record.start else 0, stop)


def _merge(saved: list[BaseMessage], past: list[dict[str, Any]], own: list[dict[str, Any]]) -> list[BaseMessage]:
    """The saved messages, with those of earlier runs put right, and this run's at the end."""
    known = {message.id: message for message in saved}

    def build(stored: Iterable[dict[str, Any]]) -> list[BaseMessage]:
        # An equal message that is already here keeps what was worked out about it.
        return [old if (old := known.get(new.id)) == new else new for new in map(to_message, stored)]

    own_ids = {fields["id"] for fields in own}
    past = [fields for fields in past if fields["id"] not in own_ids]
    past_ids = {fields["id"] for fields in past}
    # A result that someone wrote into the state does not stand in for the journal's.
    calls = {call["id"] for fields in (*past, *own) for call in fields.get("tool_calls", ())}
    merged: list[BaseMessage] = []
    position, inside = None, False
    for message in saved:
        if message.id in own_ids or message.id in past_ids:
            inside = inside or not isinstance(message, SystemMessage)
            if inside and position is None and message.id in past_ids:
                position = len(merged)
        elif not (inside and isinstance(message, ToolMessage) and message.tool_call_id in calls):
            merged.append(message)
    position = len(merged) if position is None else position
    merged[position:position] = build(past)
    merged += build(own)
    if any(fields["type"] == "system" for fields in (*past, *own)):
        merged = [message for message in merged if message.content or not isinstance(message, SystemMessage)]
        merged.sort(key=lambda message: not isinstance(message, SystemMessage))
    return merged
