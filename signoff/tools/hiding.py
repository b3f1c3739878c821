"""Masking the secrets in a tool's outcome, before the model, the journal or an event gets it."""

import re
from dataclasses import replace

from signoff.encoding import loads_exact
from signoff.secrets import USUAL, Secrets
from signoff.tools.outcome import Outcome


def without_secrets(outcome: Outcome, secrets: Secrets) -> Outcome:
    """Mask the secrets in a result's JSON, or in an error.

    The tool's own value stays whole for its caller in Python, and is masked by the usual names when it is written out.
    One that holds a gate's own secret column is replaced by its masked JSON form, since no writer would know that name.
    """
    if not outcome.ok:
        if (error := secrets.hide_text(outcome.error or "")) == outcome.error:
            return outcome
        return replace(outcome, error=error, text=Outcome.failure(outcome.error_type or "tool_error", error).text)
    if outcome.extras.text is not None or outcome.extras.artifact is not None:
        words = outcome.extras.text and _hide_in_lines(outcome.extras.text, secrets)
        artifact = secrets.hide_value(outcome.extras.artifact)
        outcome = replace(outcome, extras=replace(outcome.extras, text=words, artifact=artifact))
    if (text := secrets.hide_json(outcome.text)) == outcome.text:
        return outcome
    if secrets.columns and text != USUAL.hide_json(outcome.text):
        return replace(outcome, text=text, value=text if isinstance(outcome.value, str) else loads_exact(text))
    return replace(outcome, text=text)


def _hide_in_lines(text: str, secrets: Secrets) -> str:
    """Content blocks are joined by line breaks, so JSON may begin at the start of any line."""
    return "".join(map(secrets.hide_json, re.split(r"(?m)^(?=[{\[])", secrets.hide_json(text))))
