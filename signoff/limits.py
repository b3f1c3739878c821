"""The sizes past which input is refused. docs/reference/limits.md says what happens at each."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time

from signoff.encoding import clean, dumps, loads
from signoff.errors import InvalidInputError, LimitExceededError

MAX_MESSAGE_CHARS = 4_000_000
MAX_BLOCKS_CHARS = 64_000_000
MAX_ARGUMENT_CHARS = 4_000_000
MAX_RESULT_CHARS = 16_000_000
MAX_NESTING = 64
MAX_DIGITS = 4_000
MAX_ID_CHARS = 256
MAX_CALLS = 1_000
MAX_AGENT_DEPTH = 8
MAX_CHANGED_ROWS = 2_000_000
MAX_CHANGED_BYTES = 1_000_000_000
MAX_FOLLOW_UPS = 250
MAX_CONTEXT_CHARS = 64_000
MAX_PAGE = 1_000
MAX_QUERY_CHARS = 1_000
MAX_BODY_BYTES = 16 * 2**20
MAX_BODY_VALUES = 50_000
MAX_SQL_CHARS = 200_000
MAX_SQL_SECONDS = 20.0
MAX_SQL_ROWS = 200
MAX_SQL_RESULT_CHARS = 50_000
MAX_SQL_CELL_CHARS = 4_000
MAX_SQL_ROW_BYTES = 256 * 2**20
MAX_SQL_WORK = 1_600_000_000
MAX_SQL_NAMED_SECRETS = 10_000


def check_id(what: str, value: object) -> str:
    """Return a name that can be stored and looked up as it is."""
    if not isinstance(value, str) or not value.strip() or not value.replace("\u3000", " ").isprintable():
        raise InvalidInputError(f"`{what}` must be printable text that is not empty, not {value!r:.80}.")
    if len(value) > MAX_ID_CHARS:
        raise LimitExceededError(f"`{what}` has {len(value):,} characters, and the limit is {MAX_ID_CHARS}.")
    return value


def check_columns(option: str, names: object) -> tuple[str, ...]:
    """Return an option's list of columns, each written `table.column`, `schema.table.column` or `*.column`."""
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (None,)
    if not all(isinstance(name, str) and re.fullmatch(r"[^.]+(\.[^.]+){1,2}", name) for name in listed):
        raise InvalidInputError(f'{option} must be a list like ["table.column"], not {names!r}.')
    return tuple(map(str, listed))


def check_page(limit: object) -> int:
    if type(limit) is not int or not 0 < limit < 2**31:
        raise InvalidInputError(f"`limit` must be a whole number from 1 up, not {limit!r}.")
    return limit


def check_time(what: str, value: object) -> datetime:
    """Return a time in UTC. A date is its midnight, and a time with no zone is local."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, date):
            return (moment if isinstance(moment, datetime) else datetime.combine(moment, time())).astimezone(UTC)
    raise InvalidInputError(f"`{what}` must be a date or a datetime, not {value!r:.80}.")


def check_message(text: object) -> str:
    """Return a user's message as it can be stored."""
    if not isinstance(text, str):
        raise InvalidInputError(f"A message must be a string, not {type(text).__name__}.")
    if len(text) > MAX_MESSAGE_CHARS:
        raise LimitExceededError(f"The message has {len(text):,} characters, and the limit is {MAX_MESSAGE_CHARS:,}.")
    return clean(text)


def check_context(context: object) -> str:
    """Return a request's context as JSON. It must read back the same, since any process may run the call."""
    if context is None:
        return "{}"
    if not isinstance(context, Mapping):
        raise InvalidInputError(f"`context` must be a dict, not a {type(context).__name__}.")
    text = dumps(context)
    if len(text) > MAX_CONTEXT_CHARS:
        raise LimitExceededError(f"`context` has {len(text):,} characters, and the limit is {MAX_CONTEXT_CHARS:,}.")
    if loads(text) != context:
        hint = "Use text, numbers, booleans, None, lists, and dicts with text for keys."
        raise InvalidInputError("`context` holds a value that JSON would change.", hint=hint)
    return text
