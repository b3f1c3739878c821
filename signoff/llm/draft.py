"""A reply while it arrives, whatever protocol brings it."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import orjson

from signoff.encoding import dumps
from signoff.llm.failures import Failure
from signoff.llm.providers import ENDINGS, Ending
from signoff.llm.reply import NO_WRITES, CacheWrites, Delta, RawCall, Reply, deltas_since
from signoff.results import Usage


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
        self.refusal: list[str] = []
        """The words with which the model declined, where they come apart from its text."""
        self.extra: dict[str, Any] = {}
        self.finish: str | None = None
        self.usage: Usage | None = None
        self.cache_writes = NO_WRITES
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
        could_begin = arguments.lstrip()[:1] in ("", "{")  # a cheap test that saves parsing at every piece
        if call is None or (call_id and call.id and call_id != call.id and (name or (could_begin and call.is_whole()))):
            call = self._start(index)
        elif (name or call.named_again) and could_begin and call.is_whole():
            # The open call is complete and the id has not changed: this is a new call, unless it is an exact repeat.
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

    def set_usage(
        self,
        sent: int | None,
        written: int | None,
        *,
        cached: int | None = 0,
        reasoning: int | None = 0,
        total: int | None = 0,
        cache_writes: int | None = 0,
        hour_writes: int = 0,
    ) -> None:
        """Take in the token counts that the server reported. One that does not count reports zeros: those are ignored.

        Our input includes the cache's tokens, and our output the reasoning. Not every server counts that way, which
        shows in a part that is larger than its whole, or in a total that is larger than the sum. Gemini reports 20 in,
        424 out and 1,016 in total: the other 572 are its thinking, and are billed as output.
        """
        given = sent, written, cached, reasoning, total, cache_writes
        sent, written, cached, reasoning, total, cache_writes = [max(0, int(each)) if each else 0 for each in given]
        cache = cached + cache_writes
        if cache > sent or (cache and total == sent + written + cache):
            sent += cache
        if not sent:
            return
        unlisted = max(total - sent - written, reasoning if reasoning > written else 0)
        self.cache_writes = CacheWrites(cache_writes, min(hour_writes, cache_writes)) if cache_writes else NO_WRITES
        self.usage = Usage(
            input_tokens=sent,
            output_tokens=written + unlisted,
            cached_tokens=cached,
            reasoning_tokens=reasoning or unlisted,
        )

    def reply(self) -> Reply:
        """The finished reply. Unless its finish reason is known to be good, this raises a `Failure`."""
        # Only a LangChain model can end with no reason at all: fakes and some integrations never give one.
        ending = "refused" if self.refusal else ending_of(str(self.finish or "stop"))
        text = "".join(self.text)
        if ending == "stop" and not (self._calls or text.strip()) and re.match("tool|function", str(self.finish), re.I):
            ending = "malformed"  # the server could not parse the call, and dropped it
        if ending not in ("stop", "length"):
            raise self._failure(ending)
        if self.reasoning:
            self.extra["reasoning_content"] = "".join(self.reasoning)
        reply = Reply(text=text, extra=self.extra, usage=self.usage, cache_writes=self.cache_writes, model=self.model)
        if ending == "length":
            reply.finish = "length"
        else:
            for call in self._calls:
                arguments = "".join(call.parts)
                reply.calls.append(RawCall(call.id, call.name, arguments if arguments.strip() else "{}", call.extra))
        return reply

    def _failure(self, ending: Ending | None) -> Failure:
        match ending:
            case "overflow":
                return Failure("ran out of context", overflow=True)
            case "filtered":
                return Failure(f"was stopped by the provider's content filter ({self.finish})", "Reword the message.")
            case "refused":
                words = "".join(self.refusal or self.text).strip()
                return Failure(f"refused to answer: {words}" if words else "refused to answer", "Reword the message.")
            case "malformed":
                return Failure(f"wrote a malformed reply or tool call ({self.finish})", "Try again.", transient=True)
            case "gave_up":
                return Failure(f"gave up part-way ({self.finish})", "Try again later.", transient=True)
        return Failure(f"stopped without finishing its reply ({self.finish})", "Look the reason up with the provider.")


@lru_cache(maxsize=64)
def ending_of(finish: str) -> Ending | None:
    """What a finish reason means, if it is known. It may come as `content_filter: SPII` or `FinishReason.STOP`."""
    return ENDINGS.get(finish.partition(":")[0].rpartition(".")[2].strip().lower())
