"""What a journal entry holds, by its kind. The gate's own records are kinds of entry too."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from signoff.gate.records import Asked, Decided, Intent, LateResult, Lost, Result

Message = dict[str, Any]
"""The fields of a LangChain message."""


class RequestedCall(TypedDict):
    """A tool call as a reply has it."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Start:
    """A run began."""

    id: str | None = None
    """The id of the user's message, if it is not the run's. Its text is in the run's row."""
    messages: list[Message] | None = None
    """The input, if it was more than one plain message."""
    call: RequestedCall | None = None
    """The call of a run that has no model."""
    other_calls: list[RequestedCall] | None = None
    """Reads that share its round."""
    own_saver: bool = False
    """Whether its checkpoints go to a checkpointer of the user's."""
    forgets: bool = False
    """Whether the thread had been deleted from that checkpointer, so that the model sees nothing from before."""
    request: str | None = None
    """The user's message, if the run's input is another agent's."""
    pruned: bool = False
    """Whether the run's text has been erased. It is then no part of the conversation, and cannot be resumed."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The model replied."""

    step: int
    text: str = ""
    calls: list[RequestedCall] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    """Reasoning, and the fields that the provider wants back."""
    finish_reason: str
    model: str
    provider: str
    estimate: int
    """Our estimate of the request's tokens."""
    charge: str | None = None
    """What it counts towards `max_cost`, as exact text."""
    seconds: float


@dataclass(frozen=True)
class Repair:
    """The model is asked to mend its structured answer."""

    text: str


@dataclass(frozen=True)
class Compaction:
    """Turns left the window."""

    turns: int
    first: str | None
    """The id of the first message after those that left."""
    start: str | None = field(default=None, kw_only=True)
    """The id of the first message that left, if older ones stayed."""


@dataclass(frozen=True)
class Summary(Compaction):
    """Turns left the window, and the model summed them up."""

    text: str
    charge: str | None
    seconds: float


@dataclass(frozen=True)
class Delegated:
    """A call of another agent began that agent's run."""

    call: str


@dataclass(frozen=True)
class Pause:
    """The run's process left it to wait for approvals."""


@dataclass(frozen=True)
class Resume:
    """A process took the run up again."""


@dataclass(frozen=True)
class Handback:
    """A worker let go of the run through no fault of the run's: it was stopping, or a lock stayed taken."""


@dataclass(frozen=True)
class End:
    """The run ended."""

    status: str
    error: str | None = None
    error_type: str | None = None
    output: Any = None
    output_text: str | None = None
    """The answer, if the preset's normalizer changed it."""


@dataclass(frozen=True)
class Note:
    """Messages were added to the thread between runs."""

    messages: list[Message]


KINDS: dict[str, type] = {
    "start": Start,
    "reply": Reply,
    "repair": Repair,
    "compaction": Compaction,
    "summary": Summary,
    "asked": Asked,
    "decided": Decided,
    "intent": Intent,
    "lost": Lost,
    "result": Result,
    "late": LateResult,
    "delegated": Delegated,
    "pause": Pause,
    "resume": Resume,
    "handback": Handback,
    "end": End,
    "note": Note,
}
"""By the name that the column `kind` holds."""
