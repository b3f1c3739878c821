"""What came of running a tool."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from signoff import limits
from signoff.encoding import clean, dumps
from signoff.errors import OutcomeUnknownError
from signoff.tools.arguments import InvalidArguments
from signoff.tools.failures import describe, is_transient


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A tool's value or its failure, with the text that the model gets."""

    ok: bool
    value: Any = None
    """The tool's own value."""
    text: str
    """A string as it is, and anything else as JSON."""
    error: str | None = None
    error_type: str | None = None
    transient: bool = False
    """Whether the same call may well succeed in a moment."""
    exception: BaseException | None = field(default=None, compare=False, repr=False)

    @classmethod
    def success(cls, value: Any) -> "Outcome":
        """The outcome of a tool that returned `value`."""
        if isinstance(value, Iterator):  # each item takes two characters, so an endless one ends at the limit
            value = list(islice(value, limits.MAX_RESULT_CHARS // 2 + 1))
        try:
            text = value if isinstance(value, str) else dumps(value)
        except Exception as error:
            message = f"The tool ran, but its result cannot be written as JSON. {describe(error)}"
            return cls.failure("invalid_result", message, exception=error)
        if len(text) > limits.MAX_RESULT_CHARS:
            size = f"{len(text):,} characters, over the limit of {limits.MAX_RESULT_CHARS:,}"
            return cls.failure("result_too_large", f"The tool ran, but its result has {size}. Ask for less.")
        return cls(ok=True, value=value, text=clean(text) if text is value else text)

    @classmethod
    def failure(
        cls, error_type: str, message: str, *, transient: bool = False, exception: BaseException | None = None
    ) -> "Outcome":
        """A failure, as JSON that the model can act on."""
        message = clean(message)
        text = dumps({"ok": False, "error": {"type": error_type, "message": message}})
        return cls(ok=False, text=text, error=message, error_type=error_type, transient=transient, exception=exception)

    @classmethod
    def raised(cls, error: BaseException) -> "Outcome":
        """The outcome of a tool that raised `error`."""
        if isinstance(error, InvalidArguments):
            return cls.failure("invalid_arguments", str(error), exception=error)
        unknown = isinstance(error, OutcomeUnknownError)
        kind = "outcome_unknown" if unknown else "tool_error"
        return cls.failure(kind, describe(error), transient=unknown or is_transient(error), exception=error)
