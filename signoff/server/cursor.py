"""The ids of server-sent events. An id records all that a client has seen, so any server can resume its stream.

A live run and the journal give different events for the same run. A live run sends text in pieces and starts parallel
calls together, while the journal has whole texts and one call at a time. A client may start on one and reconnect to the
other. So an id has three parts: the last journal entry's position in the thread with a checksum of its run, the length
and checksum of the reasoning and text received since, and the tool calls that have started and not ended.

For example, a client gets "Hel" after entry 7 and disconnects. When it comes back, the journal has the whole step, with
"Hello". The first three characters match the checksum, so only "lo" is sent. If a crash made the model answer again
with "Good day", they do not match, and the step is sent again from its start.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from signoff.errors import InvalidInputError
from signoff.events import Event, Reasoning, RunEnd, RunError, StepEnd, StepStart, Text, ToolEnd, ToolStart

_ID = re.compile(r"([0-9]{1,18})(\.r[0-9a-f]{1,8})?(?:\.s((?:-[0-9a-f]{1,8}){4}))?((?:\.c[0-9a-f]{1,8})*)")


class _Seen(NamedTuple):
    """The length and checksum of the part of a text that the client has."""

    length: int = 0
    checksum: int = 0

    def plus(self, text: str) -> "_Seen":
        return _Seen(self.length + len(text), zlib.crc32(text.encode(), self.checksum))


class Cursor:
    """One client's place in a thread's events."""

    def __init__(self, last_id: str | None = None) -> None:
        parts = _ID.fullmatch(last_id or "0")
        if parts is None:
            raise InvalidInputError(f"{last_id!r:.80} is not an event's id.", hint="Send the last `id` as it came.")
        self.seq, self._run = int(parts[1]), parts[2] or ""
        self._step: dict[str, _Seen] = {}
        if parts[3]:
            numbers = [int(number, 16) for number in parts[3].split("-")[1:]]
            self._step = {"reasoning": _Seen(*numbers[:2]), "text": _Seen(*numbers[2:])}
        self._calls = parts[4].split(".c")[1:]
        self._held_start: StepStart | None = None
        """The start of a step that the client has partly seen. It is held until we know how much of the step is new."""
        self._held: list[Text | Reasoning] = []
        self._missing: dict[str, int] = {}

    def __str__(self) -> str:
        step = "".join(f"-{seen.length:x}-{seen.checksum:x}" for seen in self._step.values())
        return f"{self.seq}{self._run}{step and '.s'}{step}" + "".join(f".c{call}" for call in self._calls)

    def is_in(self, run_id: str) -> bool:
        """Whether the last entry that the client saw may be one of this run. A bare `seq` names no run."""
        return self._run in ("", f".r{_checksum(run_id)}")

    def advance(self, event: Event) -> Iterator[Event]:
        """Take an event that follows `seq`, and yield what is new to the client. The cursor moves before each yield."""
        if isinstance(event, StepStart) and self._step:
            self._held_start, self._held = event, []
            self._missing = {kind: seen.length for kind, seen in self._step.items()}
        elif self._held_start and isinstance(event, Text | Reasoning):
            self._held.append(event)
            self._missing[event.type] -= len(event.text)
            if max(self._missing.values()) <= 0:
                yield from self._emit_held(self._held_start)
        else:
            if self._held_start:
                yield from self._emit_held(self._held_start)
            yield from self._emit(event)

    def _emit_held(self, start: StepStart) -> Iterator[Event]:
        held, self._held_start, self._held = self._held, None, []
        texts = {kind: "".join(piece.text for piece in held if piece.type == kind) for kind in self._step}
        compared = [kind for kind in texts if texts[kind] or kind == "text"]  # not every reasoning is stored
        unseen: list[Event] = [start, *held]
        if all(_Seen().plus(texts[kind][: self._step[kind].length]) == self._step[kind] for kind in compared):
            last = {piece.type: piece for piece in held}
            unseen = [last[kind].model_copy(update={"text": texts[kind][self._step[kind].length :]}) for kind in last]
        for event in unseen:
            yield from self._emit(event)

    def _emit(self, event: Event) -> Iterator[Event]:
        if isinstance(event, Text | Reasoning):
            if not event.text:
                return
            if self._step:
                self._step[event.type] = self._step[event.type].plus(event.text)
        elif isinstance(event, StepStart):
            self._step = {"reasoning": _Seen(), "text": _Seen()}
        elif isinstance(event, StepEnd | RunEnd | RunError) and event.seq:
            self._step = {}
        elif isinstance(event, ToolStart | ToolEnd):
            call = _checksum(event.call_id)
            if isinstance(event, ToolEnd):
                self._calls = [other for other in self._calls if other != call]
            elif call in self._calls:
                return
            else:
                self._calls.append(call)
        if event.seq:
            self.seq, self._run = event.seq, f".r{_checksum(event.run_id)}"
        yield event


def _checksum(name: str) -> str:
    return f"{zlib.crc32(name.encode()):x}"
