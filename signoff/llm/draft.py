"""A reply while it arrives, whatever protocol brings it."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from signoff.encoding import dumps
from signoff.llm.failures import Failure
from signoff.llm.reply import Delta, RawCall, Reply, deltas_since
from signoff.results import Usage

_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FILTERED = {"content_filter", "sensitive", "safety"}
_GAVE_UP = {"error", "abort", "network_error", "insufficient_system_resource"}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    named_again: bool = False

    def is_whole(self) -> bool:
        if not (self.parts and self.parts[-1].rstrip().endswith("}")):
            return False
        try:
            orjson.loads("".join(self.parts))
        except orjson.JSONDecodeError:
            return False
        return True


class Draft:
    """The parts of one attempt's reply."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.extra: dict[str, Any] = {}
        self.finish: str | None = None
        self.usage: Usage | None = None
        self.model = ""
        self.fragments = 0
        """How many pieces of calls have arrived."""
        self._calls: list[_Call] = []
        self._open: dict[Any, _Call] = {}
        self._shown = (0, 0)

    def add_call(self, call_id: Any, name: Any, arguments: Any, extra: dict[str, Any] | None = None) -> None:
        """Add a whole call."""
        self.add_fragment(object(), call_id, name, arguments, extra)

    def add_fragment(
        self, index: Any, call_id: Any, name: Any, arguments: Any, extra: dict[str, Any] | None = None
    ) -> None:
        """Add a streamed piece of a call. Some servers give every call the same index, or none."""
        self.fragments += 1
        call_id, name = str(call_id or ""), str(name or "")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments)
        call = self._open.get(index)
        could_begin = arguments.lstrip()[:1] in ("", "{")  # spares `is_whole` a parse for each piece
        if call is None or (call_id and call.id and call_id != call.id and (name or (could_begin and call.is_whole()))):
            call = self._start(index)
        elif (name or call.named_again) and could_begin and call.is_whole():
            # The id is no help. This begins another call, unless it only repeats the last one.
            call.named_again = True
            if name not in ("", call.name) or arguments.strip() not in ("", "".join(call.parts).strip()):
                name, call = name or call.name, self._start(index)
            else:
                arguments = ""
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if arguments:
            call.parts.append(arguments)
        if extra:
            call.extra.update(extra)

    def _start(self, index: Any) -> _Call:
        call = self._open[index] = _Call()
        self._calls.append(call)
        return call

    def deltas(self) -> list[Delta]:
        """What was written since the last time."""
        thought, said = self._shown
        self._shown = len(self.reasoning), len(self.text)
        both = deltas_since("reasoning", self.reasoning, thought) + deltas_since("text", self.text, said)
        return [delta for delta in both if delta.text]

    def has_unfinished_call(self) -> bool:
        return not all(call.is_whole() for call in self._calls)

    def reply(self) -> Reply:
        """The finished reply, or a `Failure` if its finish reason says that it is none."""
        finish = str(self.finish).lower()
        if finish == "model_context_window_exceeded":
            raise Failure("ran out of context", overflow=True)
        if finish in _FILTERED:
            raise Failure(f"was stopped by the provider's content filter ({finish})", "Reword the message.")
        if finish in _GAVE_UP:
            raise Failure(f"gave up part-way ({finish})", "Try again later.", passing=True)
        if self.reasoning:
            self.extra["reasoning_content"] = "".join(self.reasoning)
        reply = Reply(text="".join(self.text), extra=self.extra, usage=self.usage, model=self.model)
        if finish in _CUT_OFF:
            reply.finish = "length"
        else:
            for call in self._calls:
                arguments = "".join(call.parts)
                reply.calls.append(RawCall(call.id, call.name, arguments if arguments.strip() else "{}", call.extra))
        return reply


def usage_of(sent: int | None, written: int | None, cached: int | None, reasoning: int | None) -> Usage | None:
    """Reported counts as a `Usage`. A server that does not count reports zeros, which is no usage."""
    if not (sent or cached):
        return None
    sent, written, cached, reasoning = (max(0, int(count or 0)) for count in (sent, written, cached, reasoning))
    # A part that is larger than its whole shows that this server counts it separately.
    return Usage(
        input_tokens=sent + cached if cached > sent else sent,
        output_tokens=written + reasoning if reasoning > written else written,
        cached_tokens=cached,
        reasoning_tokens=reasoning,
    )
