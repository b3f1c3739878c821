"""Why a request failed, and whether another try can help."""

import contextlib
import time
from collections.abc import Iterable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from signoff.backoff import backoff
from signoff.errors import LLMInvocationError
from signoff.llm.providers import COMPATIBLE, OVERFLOW, POLICY_CODES, REQUEST_CODES, SPENT_CREDIT, THROTTLED, Provider
from signoff.llm.reply import ContextOverflow
from signoff.secrets import USUAL, hide_url

_LONGEST_WAIT = 120.0
_OVERFLOW_HINT = "Send less, or set the level's context to the server's real window so that old turns leave in time."
_HINTS = {
    401: "Check the level's api_key.",
    403: "Check that the level's api_key may use this model.",
    404: "Check the level's model_name and base_url, which usually ends in /v1.",
    429: "Try again later, or raise the level's max_retries.",
}


class Failure(Exception):
    """One attempt's failure. Its text may quote a key, so users get only the masked error that `final` makes.

    `transient` says that another try may succeed, and `wait` how many seconds the server asked us to wait first.
    """

    def __init__(self, what: str, hint: str | None = None, *, transient: bool = False, overflow: bool = False) -> None:
        self.what = what
        self.hint = _OVERFLOW_HINT if overflow else hint
        self.transient = transient
        self.overflow = overflow
        self.wait = 0.0
        self.attempts = 1
        self.status: int | None = None

    def retry_delay(self, attempt: int) -> float | None:
        """Seconds until the next try, or `None` if there should be none."""
        if not self.transient or self.wait > _LONGEST_WAIT:
            return None
        wait = backoff(attempt + 1, first=0.5, longest=20)
        # The random part is also added to the server's wait, so that callers told the same time do not return together.
        return max(wait, self.wait + wait / 2)

    def final(self, model: str, secrets: Iterable[str]) -> LLMInvocationError:
        """The error for the user."""
        words = USUAL.hide_text(self.what, known=secrets).split()
        what = " ".join(hide_url(word) if "/" in word else word for word in words)[:600]
        what = "".join(filter(str.isprintable, what)).rstrip(".")
        tries = f" ({self.attempts} attempts)" if self.attempts > 1 else ""
        kind = ContextOverflow if self.overflow else LLMInvocationError
        return kind(f"The model {model!r} {what}{tries}.", hint=self.hint)


def read_error(
    status: int | None, body: Any, headers: Mapping[str, str] | None = None, provider: Provider = COMPATIBLE
) -> Failure:
    """Read an error that came with an HTTP status, or with none inside a reply."""
    code, kinds, message = _unpack(body)
    said = f"{kinds} {message}"
    if status is None and isinstance(code, int) and 400 <= code < 600:
        status = code
    labels = ([f"HTTP {status}"] if status else []) + ([str(code)] if code and code != status else [])
    detail = f" ({', '.join(labels)}): {message}" if labels else f": {message}"
    wait = _retry_after(headers or {})
    # DashScope's code for a rate limit is OpenAI's for spent credit, so there only the message can tell.
    throttled = THROTTLED.search(message) or (code and code == provider.throttle_code)
    if status == 402 or SPENT_CREDIT.search(message if throttled else said):
        failure = Failure(f"is out of credit or quota{detail}", "Top up the account's balance, or raise its limit.")
    elif status == 413 or (status != 429 and OVERFLOW.search(said)):
        return Failure(f"refused the prompt as too long{detail}", overflow=True)
    elif POLICY_CODES.search(kinds):
        failure = Failure(f"was blocked by the provider's policy{detail}", "The same request would be blocked again.")
    else:
        transient = not REQUEST_CODES.search(kinds) if status is None else status in (408, 409, 429) or status >= 500
        hint = f"It asks for a wait of {wait:.0f} seconds." if wait >= 1 else _HINTS.get(status or 0)
        if status and 300 <= status < 400:
            hint = "Set the level's base_url to where it redirects: the key is not sent on."
        failure = Failure(f"failed{detail}", hint, transient=transient)
    failure.status, failure.wait = status, wait
    if (advice := (headers or {}).get("x-should-retry")) in ("true", "false"):
        failure.transient = advice == "true"
    return failure


def _unpack(body: Any, depth: int = 0) -> tuple[Any, str, str]:
    """An error's code, all its codes and types as one text, and its message. A gateway's inner error is included."""
    if isinstance(body, bytes | str):
        try:
            body = orjson.loads(body)
        except orjson.JSONDecodeError:
            body = body if isinstance(body, str) else body.decode(errors="replace")
    if isinstance(body, list) and body:
        body = body[0]  # Gemini sends its error in a list
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    code = fields.get("code") or fields.get("type")
    kinds = f"{code} {fields.get('type')}"
    message = str(fields.get("message") or fields.get("detail") or error)
    metadata = fields.get("metadata")
    inner = metadata.get("raw") if isinstance(metadata, dict) else fields.get("innererror") or fields.get("inner_error")
    if inner and depth < 3:
        _, inner_kinds, inner_message = _unpack(inner, depth + 1)
        kinds, message = f"{kinds} {inner_kinds}", f"{message.rstrip('.')}: {inner_message}"
    return code, kinds, message


def _retry_after(headers: Mapping[str, str]) -> float:
    with contextlib.suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with contextlib.suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
