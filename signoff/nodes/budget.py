"""The `budget` node: may the model be called, and which turns does it see?"""

import time

from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableConfig

from signoff.errors import LLMInvocationError
from signoff.llm.tokens import estimate_messages
from signoff.llm.window import fit, starts_turn
from signoff.nodes.llm import bill_of, charge_of
from signoff.runs.invocation import Invocation
from signoff.runs.journal.records import Compaction, End, Summary
from signoff.runs.max_cost import why_too_costly
from signoff.runs.stops import Watch


def budget(invocation: Invocation, config: RunnableConfig) -> str | None:
    window, resolved = invocation.window, invocation.preset
    if why := why_too_costly(invocation):
        invocation.end(End("cost_limited", why))
        return None
    if window.after_overflow:
        _make_room(invocation)
    while leaving := _leaving(invocation):
        try:
            if not _compact(invocation, leaving):
                break
        except LLMInvocationError as error:
            invocation.fail(error)
            return None
    if leaving is None:
        why = f"This turn alone does not fit in the model's context of {resolved.model.context:,} tokens."
        invocation.end(End("context_limited", why))
        return None
    return "llm"


def _leaving(invocation: Invocation) -> int | None:
    window, resolved = invocation.window, invocation.preset
    return fit(
        window.messages,
        resolved.model,
        max_turns=resolved.preset.max_turns,
        summary=window.summary,
        measured=(window.measured[0], window.measured[1]) if window.measured else None,
        current=window.current,
    )


def _compact(invocation: Invocation, leaving: int) -> bool:
    """Let the oldest messages leave. Returns whether a new summary came in, which takes room of its own."""
    window, resolved = invocation.window, invocation.preset
    left = [message for message in window.messages[:leaving] if not isinstance(message, SystemMessage)]
    if not left:
        return False
    turns, first = sum(map(starts_turn, left)), window.messages[leaving].id
    if resolved.preset.summarize:
        began = time.monotonic()
        with Watch(invocation) as watch:
            reply = resolved.model.summarize(window.summary, left, check=watch.check)
        summary = Summary(turns, first, reply.text, charge_of(reply), round(time.monotonic() - began, 6))
        invocation.record(summary, bill_of(reply, resolved.model))
    else:
        invocation.record(Compaction(turns, first))
    window.follow(invocation.log)
    return bool(resolved.preset.summarize)


def _make_room(invocation: Invocation) -> None:
    """After an overflow, halve what came before, so that a provider with a smaller window than ours gets unstuck.

    If the turn that overflowed is itself the larger half, it leaves alone, and does not push out every turn before it.
    """
    window = invocation.window
    window.after_overflow = False
    end = window.current
    starts = [i for i, message in enumerate(window.messages[:end]) if starts_turn(message)]
    if not starts:
        return
    sizes = estimate_messages(window.messages[:end])
    total = sum(sizes)
    if 2 * sum(sizes[starts[-1] :]) >= total:
        leaving = Compaction(1, window.messages[end].id, start=window.messages[starts[-1]].id)
    else:
        turns = next(turns for turns, start in enumerate(starts) if 2 * sum(sizes[start:]) <= total)
        leaving = Compaction(turns, window.messages[starts[turns]].id)
    if leaving.turns:
        invocation.record(leaving)
        window.follow(invocation.log)
