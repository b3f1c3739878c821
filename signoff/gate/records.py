"""What the gate records about a call. A round's host gets each record in the transaction that makes it true."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Self, cast

from signoff.approvals import ApprovalOutcome, ApprovalState
from signoff.encoding import dumps, loads_exact

if TYPE_CHECKING:
    from signoff.tools.outcome import Outcome


@dataclass(frozen=True)
class Asked:
    """An approval was opened."""

    approval: str


@dataclass(frozen=True)
class Decided:
    """An approval got a vote, or was closed."""

    approval: str
    state: ApprovalState
    decision: int | None = None
    """The index in its `decisions`, if a person decided."""


@dataclass(frozen=True)
class Intent:
    """An external call is about to start."""

    call: str
    claim: str
    """Live for as long as the attempt is running, in whichever process."""
    approval: str | None
    """The approval that this attempt uses up."""


@dataclass(frozen=True)
class Lost:
    """An attempt at an external call ended, and nobody knows whether it took effect."""

    call: str
    attempt: int
    error: str | None


@dataclass(frozen=True)
class Result:
    """What came of a call. A call gets exactly one."""

    call: str
    text: str
    """The tool's string as it is, any other value as JSON, or the failure as JSON."""
    seconds: float
    json: bool = False
    """Whether `text` is the JSON of the tool's value."""
    error: str | None = None
    error_type: str | None = None
    shown: str | None = None
    """What a model is told, where that differs from `text`."""
    images: list[dict[str, str]] | None = None
    """What a model is shown beside the text, as LangChain's image blocks."""
    artifact_json: str | None = None
    """What the tool gave for the caller alone."""
    direct: bool = False
    """Whether the tool succeeded and has `return_direct`."""
    follow_ups: Sequence[str] = ()
    """The keys of the external calls that it queued with `ctx.after_commit`."""
    receipt: str | None = None
    """The id of the record of what a database call wrote."""
    hook_errors: Sequence[str] = ()
    """What the app's commit hooks raised. They run after the commit, so only the call's own row has this."""

    @classmethod
    def failure(cls, call: str, error_type: str, error: str) -> Self:
        from signoff.tools.outcome import Outcome  # slow to import, and listing approvals does without

        return cls.of(call, Outcome.failure(error_type, error))

    @classmethod
    def of(cls, call: str, outcome: "Outcome", seconds: float = 0.0, *, direct: bool = False) -> Self:
        is_json = outcome.ok and not isinstance(outcome.value, str)
        extras = outcome.extras
        return cls(
            call,
            outcome.text,
            round(seconds, 6),
            is_json,
            outcome.error,
            outcome.error_type,
            shown=None if extras.text == outcome.text else extras.text,
            images=list(extras.images) or None,
            artifact_json=None if extras.artifact is None else dumps(extras.artifact),
            direct=direct and outcome.ok,
        )

    @property
    def outcome(self) -> ApprovalOutcome:
        if self.error is None:
            return "done"
        return "not_run" if self.error_type in ("rejected", "not_run", "denied", "round_failed") else "failed"

    @property
    def told(self) -> str:
        """The text that a model gets."""
        return self.text if self.shown is None else self.shown

    @property
    def artifact(self) -> Any:
        return None if self.artifact_json is None else loads_exact(self.artifact_json)

    @property
    def value(self) -> Any:
        """The tool's value in its JSON form, or `None` if the call failed."""
        if self.error is not None:
            return None
        return loads_exact(self.text) if self.json else self.text


@dataclass(frozen=True)
class LateResult(Result):
    """What really came of an external call, learnt after its result had said that this was unknown."""


Record = Asked | Decided | Intent | Lost | Result


def to_json(record: object) -> str:
    """A dataclass as JSON, without the fields that are at their default."""
    defaults = _defaults(cast(Any, type(record)))
    return dumps({name: value for name, value in vars(record).items() if value != defaults[name]})


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(kind)}
