"""What a tool's exception means: whether to try again, and what may be said about it."""

from pydantic import ValidationError

from signoff.secrets import USUAL

_MOST_CHARS = 4_000
# By class name, so that httpx, requests, aiohttp, urllib3 and openai need not be imported.
_TRANSIENT = {
    "APIConnectionError",
    "ClientConnectionError",
    "ChunkedEncodingError",
    "ConnectionError",
    "NetworkError",
    "ProxyError",
    "RemoteProtocolError",
    "Timeout",
    "TimeoutError",
    "TimeoutException",
    "TransportError",
    "gaierror",
}
_LASTING = {"UnsupportedProtocol", "LocalProtocolError", "SSLError", "SSLCertVerificationError"}


class ReportedFailure(Exception):
    """A failure whose message the tool wrote for the model. It is passed on without the exception's name."""


def is_transient(error: BaseException) -> bool:
    """Whether the same call may well succeed in a moment."""
    names = class_names(error)
    if (status := http_status(error)) is not None:
        return status in (408, 429) or 500 <= status < 600
    reason = getattr(error, "reason", None)
    if "URLError" in names and isinstance(reason, BaseException):
        return is_transient(reason)
    return bool(names & _TRANSIENT) and not names & _LASTING


def http_status(error: BaseException) -> int | None:
    """The status of the response that the error is about, if it is about one."""
    for holder in (error, getattr(error, "response", None)):
        for attribute in ("status_code", "status"):
            if isinstance(status := getattr(holder, attribute, None), int):
                return status
    return None


def describe(error: BaseException) -> str:
    """The error for the model and the journal, without SQL parameters or credentials."""
    names = class_names(error)
    if "GraphBubbleUp" in names:
        return (
            "The tool called LangGraph's interrupt(), which cannot pause a tool. Its `approval` option asks a person."
        )
    if isinstance(error, ValidationError):
        text = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
    else:
        try:
            text = str(error)
        except Exception:
            text = ""
    text = USUAL.hide_text(text[: 2 * _MOST_CHARS])
    if len(text) > _MOST_CHARS:
        text = text[:_MOST_CHARS] + " [cut]"
    if text and isinstance(error, ReportedFailure):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def class_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}
