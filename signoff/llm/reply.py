"""What a model call gives back."""

from collections.abc import AsyncGenerator, Generator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from signoff.errors import LLMInvocationError
from signoff.results import Usage

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

DeltaKind = Literal["text", "reasoning", "idle"]
"""An `idle` delta is empty. It lets a blocking reader give up on a model that is silent."""

IDLE_SECONDS = 0.2
"""How long a silence lasts before a blocking reader gets an `idle` delta."""

_APART = 16
"""A reply's first 16 chunks are passed on one by one. Later ones that arrive together are joined."""


class ContextOverflow(LLMInvocationError):
    """The provider refused the prompt as too long, or cut it without saying so."""


@dataclass
class RawCall:
    """A tool call as the provider sent it: the id may be empty or repeated, and the arguments may not be JSON."""

    id: str
    name: str
    arguments: str
    extra: dict[str, Any] = field(default_factory=dict)
    """The provider's own fields, which go back with this call."""


class CacheWrites(NamedTuple):
    """The input tokens that were written to the provider's cache, which can cost more than others."""

    tokens: int = 0
    for_an_hour: int = 0
    """Those of them that are kept for an hour, at a higher price again."""


NO_WRITES = CacheWrites()


@dataclass(kw_only=True)
class Reply:
    """One whole answer of the model."""

    text: str
    calls: list[RawCall] = field(default_factory=list)
    """Empty if the reply was cut off."""
    extra: dict[str, Any] = field(default_factory=dict)
    """JSON that goes back with this message, as its `additional_kwargs`. `reasoning_content` is the reasoning."""
    finish: Literal["stop", "length"] = "stop"
    usage: Usage | None = None
    cache_writes: CacheWrites = NO_WRITES
    cost: Decimal | None = None
    charge: Decimal | None = None
    """What counts towards `max_cost`: the cost, or without usage the price of our estimate."""
    model: str = ""
    estimate: int = 0
    """Our uncorrected estimate of the input that was sent."""


class Delta(NamedTuple):
    """A piece of a reply that is still being written."""

    kind: DeltaKind
    text: str


IDLE = Delta("idle", "")


def deltas_since(kind: DeltaKind, parts: list[str], start: int) -> list[Delta]:
    """The parts from `start` on, with all but the first few as one."""
    rest = parts[max(start, _APART) :]
    return [Delta(kind, text) for text in (*parts[start:_APART], *(["".join(rest)] if rest else ()))]


Pieces = Generator[Delta | Reply, None, None]
AsyncPieces = AsyncGenerator[Delta | Reply, None]


class Source(Protocol):
    """Where replies come from. Each call yields text if it streams, and last the reply. Closing it hangs up.

    `ask` yields idle deltas too, whether it streams or not.
    """

    def ask(self, messages: Sequence["BaseMessage"], stream: bool) -> Pieces: ...
    def aask(self, messages: Sequence["BaseMessage"], stream: bool) -> AsyncPieces: ...
