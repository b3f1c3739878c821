"""Which turns the model still sees."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from langchain_core.messages import BaseMessage

from signoff.llm.tokens import estimate_messages

if TYPE_CHECKING:
    from signoff.llm.model import Model


def starts_turn(message: BaseMessage) -> bool:
    """Whether this is a user's message, and not our request to repair an answer."""
    return message.type == "human" and not message.additional_kwargs.get("repair")


def fit(
    messages: Sequence[BaseMessage],
    model: "Model",
    *,
    max_turns: int | None,
    summary: str | None,
    measured: tuple[int, int] | None,
    current: int,
) -> int | None:
    """How many leading messages must leave, or `None` if the turn that begins at `current` does not fit by itself.

    Turns leave whole, oldest first. System messages among them stay, and so still count. `measured` is our estimate
    of the thread's latest request and the input tokens that the provider reported for it.

    Say that we estimated that request at 1,000 tokens and the provider counted 800. The messages that it held now count
    as 0.8 of their estimate. Newer ones may be other kinds of text, so they count as 1 to 2 times theirs, never less.
    """
    ratio = _correction(measured, model.context)
    # The ratio was measured on what came before the latest reply. For later messages it may only raise the estimate.
    answered = next((i for i in range(len(messages) - 1, -1, -1) if messages[i].type == "ai"), 0)
    sizes = estimate_messages(messages)
    unmeasured = sum(sizes[answered:])
    fixed = model.opening_tokens(summary)

    def corrected(estimate: int, ratio: float) -> float:
        new = min(unmeasured, estimate)
        return (estimate - new) * ratio + new * min(max(ratio, 1), 2)

    total, leaving = fixed + sum(sizes), 0
    budget = model.context - model.answer_room
    if corrected(total, ratio) <= budget and (max_turns is None or current < max_turns):
        return 0
    starts = [i for i in range(current) if starts_turn(messages[i])]
    oldest = 0 if max_turns is None or len(starts) < max_turns else [*starts, current][len(starts) - max_turns + 1]
    for start in (0, *starts, current):
        total -= sum(sizes[i] for i in range(leaving, start) if messages[i].type != "system")
        leaving = start
        if start >= oldest and corrected(total, ratio) <= budget:
            return leaving
    if answered < current:
        # Whatever an earlier turn was measured at, a short message must get through, or the thread would be stuck.
        unmeasured, ratio = total, min(ratio, 2)
    return current if corrected(total, ratio) <= model.context else None


def _correction(measured: tuple[int, int] | None, context: int) -> float:
    """Real tokens per estimated one. A report that no tokenizer could explain comes from a mock, and is ignored."""
    if measured is None or not 0 < measured[0] * 0.4 <= measured[1] <= context * 4:
        return 1
    return measured[1] / measured[0]
