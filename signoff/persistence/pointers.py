"""Storing a message once: a checkpoint points to the journal for the messages that came from there.

A run's messages are numbered from 0, and so are those of a note. With the `seq` of the first entry of that run or note,
this number is the message's place. Say that a thread has two runs of four messages, which began at entries 1 and 6, and
that someone then added a message with `update_state`. Its checkpoint stores this, in place of nine messages:

    [{"signoff_run": <the first run's id>, "spans": [[1, 0, 4], [6, 0, 4]], "checksum": ...}, <the added message>]

A graph call points only to messages that it has itself read from the journal, directly or through a pointer. It stores
any other whole, such as one that was edited, or that came from another thread.

Building a long conversation from the journal takes time, so the messages of recent threads stay in memory. SQLite uses
a deleted thread's numbers again, which is why a pointer also has a run's id: it shows whether they are still the same.
If the database is restored or fails over while this process runs, other messages can take the places of the latest
ones, even within a run. The checksum shows that, and the messages are then read again.
"""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, TypedDict, cast

from langchain_core.messages import BaseMessage

from signoff.messages import memoized

_RECENT_THREADS, _RECENT_MESSAGES, _RECENT_CHARACTERS = 256, 40_000, 32_000_000
_RECENT_SHORT_THREADS, _SHORT_MESSAGES = 16, 16
"""Most threads are short and never come back. They are quick to read again, so fewer of them stay."""

Place = tuple[int, int, str]
"""The first entry of a run or note, a message's number in it, and that run's or note's id."""
Found = tuple[BaseMessage, Place | None, int]
"""A message of the journal, its place and its checksum. One that has no place may be read, but not pointed to again."""
Placed = tuple[BaseMessage, Place, int]
Known = dict[tuple[int, int], Found]
"""A thread's messages, by first entry and number."""


class Pointer(TypedDict):
    """Consecutive messages of a checkpoint that are in the journal."""

    signoff_run: str
    """The id of the first span's run or note."""
    spans: list[list[int]]
    """Each is a first entry, the number of a message there, and a count of messages."""
    checksum: int
    """The sum of the messages' checksums."""


class DanglingPointerError(Exception):
    """The journal no longer has a checkpoint's messages: its thread is being deleted, or was pruned."""


class Places:
    """The messages that one graph call has read from the journal."""

    def __init__(self) -> None:
        self._by_identity: dict[int, Placed] = {}

    def add(self, found: Iterable[Found]) -> None:
        self._by_identity.update({id(each[0]): cast(Placed, each) for each in found if each[1]})

    def of(self, messages: list[Any]) -> list[Placed]:
        return [*filter(None, map(self._by_identity.get, map(id, messages)))]

    def point_to(self, messages: list[Any]) -> list[Any]:
        """The list as it is stored, with pointers in place of the journal's messages."""
        stored: list[Any] = []
        span = None
        for message, placed in zip(messages, map(self._by_identity.get, map(id, messages)), strict=True):
            if placed is None:
                stored.append(message)
                span = None
                continue
            seq, number, run_id = placed[1]
            if span is None:
                stored.append(Pointer(signoff_run=run_id, spans=[], checksum=0))
            stored[-1]["checksum"] += placed[2]
            if span and span[0] == seq and span[1] + span[2] == number:
                span[2] += 1
            else:
                stored[-1]["spans"].append(span := [seq, number, 1])
        return stored


def is_pointer(item: object) -> bool:
    return type(item) is dict and item.keys() == Pointer.__required_keys__


def follow(stored: list[Any], known: Known, read: Callable[[set[int]], Known], places: Places) -> list[Any]:
    """The list with its messages again. Those that `known` lacks are `read` by first entry, and added to it."""
    messages = []
    for item in stored:
        if not is_pointer(item):
            messages.append(item)
            continue
        wanted = [(seq, number) for seq, first, count in item["spans"] for number in range(first, first + count)]
        if _run_at(wanted[0], known) != item["signoff_run"]:
            known.clear()
        from_memory = bool(known)
        found = _find(wanted, known, read)
        if from_memory and sum(map(itemgetter(2), found)) != item["checksum"]:
            known.clear()
            found = _find(wanted, known, read)
        if _run_at(wanted[0], known) not in (item["signoff_run"], None):
            raise DanglingPointerError
        places.add(found)
        messages += map(itemgetter(0), found)
    return messages


def _find(wanted: list[tuple[int, int]], known: Known, read: Callable[[set[int]], Known]) -> list[Found]:
    if missing := {key[0] for key in wanted if key not in known}:
        known.update(read(missing) | known)
        if any(key not in known for key in wanted):
            raise DanglingPointerError
    return [*map(known.__getitem__, wanted)]


def _run_at(key: tuple[int, int], known: Known) -> str | None:
    place = known[key][1] if key in known else None
    return place[2] if place else None


def from_journal(pairs: list[tuple[BaseMessage, Place | None]]) -> list[Found]:
    """Add their checksums, and note that they are as the journal has them. Changing one in place erases the note."""
    memoized([message for message, _ in pairs], "as_in_journal", lambda _: True)
    return [(message, place, _checksum(message)) for message, place in pairs]


def _checksum(message: BaseMessage) -> int:
    return zlib.crc32(f"{message.id} {message.content} {vars(message).get('tool_calls')}".encode(errors="replace"))


class RecentThreads:
    """The latest messages of recent threads. With them, their token counts and wire forms stay in memory too."""

    def __init__(self) -> None:
        self._threads: OrderedDict[str, tuple[list[BaseMessage], list[Placed], int]] = OrderedDict()
        self._short: dict[str, None] = {}
        self._messages = self._characters = 0
        self._lock = threading.Lock()

    def known(self, thread_id: str) -> Known:
        """Those that came from the journal, but for any that a caller has since changed in place."""
        _, placed, _ = self._threads.get(thread_id) or ([], [], 0)
        unchanged = memoized([each[0] for each in placed], "as_in_journal", lambda _: False)
        return {each[1][:2]: each for each, same in zip(placed, unchanged, strict=True) if same}

    def keep(self, thread_id: str, messages: list[BaseMessage], placed: list[Placed]) -> None:
        characters = sum([len(m.content) if type(m.content) is str else _size(m.content) for m in messages])
        with self._lock:
            self._drop(thread_id)
            self._threads[thread_id] = (messages, placed, characters)
            self._messages += len(messages)
            self._characters += characters
            if len(messages) <= _SHORT_MESSAGES:
                self._short[thread_id] = None
            if len(self._short) > _RECENT_SHORT_THREADS:
                self._drop(next(iter(self._short)))
            while (
                len(self._threads) > _RECENT_THREADS
                or self._messages > _RECENT_MESSAGES
                or self._characters > _RECENT_CHARACTERS
            ):
                self._drop(next(iter(self._threads)))

    def _drop(self, thread_id: str) -> None:
        self._short.pop(thread_id, None)
        messages, _, characters = self._threads.pop(thread_id, ((), (), 0))
        self._messages -= len(messages)
        self._characters -= characters


def _size(content: Any) -> int:
    """The characters in content blocks, which may hold an image."""
    if isinstance(content, dict | list):
        return sum(map(_size, content.values() if isinstance(content, dict) else content))
    return len(content) if isinstance(content, str) else 0
