"""SSE ids. An id says all that a client has seen, so any server can go on from it, with no memory of the client.

A live run and the journal cut the same story differently: the one sends text in pieces and starts parallel calls
together, the other has whole texts and one call at a time. So an id has the last journal entry, how much of a reply
has arrived since (with a checksum, as a reply that a crash broke off is asked for again), and the calls under way.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from signoff.errors import InvalidInputError
from signoff.events import Event, Reasoning, RunEnd, RunError, StepEnd, StepStart, Text, ToolEnd, ToolStart

_ID = re.compile(r"([0-9]{1,18})(?:\.s((?:-[0-9a-f]{1,8}){4}))?((?:\.c[0-9a-f]{1,8})*)")


class _Seen(NamedTuple):
    """The start of a text."""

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
        self.seq = int(parts[1])
        self._step: dict[str, _Seen] = {}
        if parts[2]:
            numbers = [int(number, 16) for number in parts[2].split("-")[1:]]
            self._step = {"reasoning": _Seen(*numbers[:2]), "text": _Seen(*numbers[2:])}
        self._calls = parts[3].split(".c")[1:]
        self._again: StepStart | None = None
        """A step that the client has seen the start of, held until it is clear how much of it is new."""
        self._held: list[Text | Reasoning] = []
        self._missing: dict[str, int] = {}

    def __str__(self) -> str:
        step = "".join(f"-{seen.length:x}-{seen.checksum:x}" for seen in self._step.values())
        return f"{self.seq}{step and '.s'}{step}" + "".join(f".c{call}" for call in self._calls)

    def advance(self, event: Event) -> Iterator[Event]:
        """What is new to the client in an event that comes after `seq`. At each, the cursor stands just past it."""
        if isinstance(event, StepStart) and self._step:
            self._again, self._held = event, []
            self._missing = {kind: seen.length for kind, seen in self._step.items()}
        elif self._again and isinstance(event, Text | Reasoning):
            self._held.append(event)
            self._missing[event.type] -= len(event.text)
            if max(self._missing.values()) <= 0:
                yield from self._release(self._again)
        else:
            if self._again:
                yield from self._release(self._again)
            yield from self._pass(event)

    def _release(self, start: StepStart) -> Iterator[Event]:
        held, self._again, self._held = self._held, None, []
        texts = {kind: "".join(piece.text for piece in held if piece.type == kind) for kind in self._step}
        compared = [kind for kind in texts if texts[kind] or kind == "text"]  # not every reasoning is stored
        news: list[Event] = [start, *held]
        if all(_Seen().plus(texts[kind][: self._step[kind].length]) == self._step[kind] for kind in compared):
            last = {piece.type: piece for piece in held}
            news = [last[kind].model_copy(update={"text": texts[kind][self._step[kind].length :]}) for kind in last]
        for event in news:
            yield from self._pass(event)

    def _pass(self, event: Event) -> Iterator[Event]:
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
            call = f"{zlib.crc32(event.call_id.encode()):x}"
            if isinstance(event, ToolEnd):
                self._calls = [other for other in self._calls if other != call]
            elif call in self._calls:
                return
            else:
                self._calls.append(call)
        self.seq = event.seq or self.seq
        yield event
