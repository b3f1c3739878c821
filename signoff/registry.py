"""A process-wide table of named things: tools, levels and output normalizers."""

from difflib import get_close_matches
from typing import Generic, TypeVar

from signoff.errors import NotFoundError

K = TypeVar("K", str, int)
V = TypeVar("V")


class Registry(Generic[K, V]):
    """Values by key. Registering a key again replaces its value."""

    def __init__(self, noun: str, hint: str) -> None:
        self._noun = noun
        self._hint = hint
        self._values: dict[K, V] = {}

    def register(self, key: K, value: V) -> None:
        self._values[key] = value

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def require(self, key: K) -> V:
        """The value, or a `NotFoundError` that says how to register one."""
        value = self.get(key)
        if value is None:
            close = get_close_matches(str(key), map(str, self._values), n=1)
            guess = f"Did you mean {close[0]!r}? " if close else ""
            raise NotFoundError(f"No {self._noun} {key!r} is registered.", hint=guess + self._hint)
        return value

    def list(self) -> dict[K, V]:
        """A copy of the whole table."""
        return dict(self._values)

    def clear(self) -> None:
        self._values.clear()
