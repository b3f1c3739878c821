"""The tools of the Studio tests, which the server and the tests both load."""

import time
from pathlib import Path

from sqlalchemy import text

from signoff import ToolContext
from signoff.tools.definition import define_tool


def refund(order_id: int, ctx: ToolContext, amount: int = 10, tags: list[str] = []) -> str:  # noqa: B006
    """Refund an order."""
    row = {"order_id": order_id, "amount": amount, "tags": ",".join(tags)}
    ctx.session.execute(text("INSERT INTO refund VALUES (:order_id, :amount, :tags)"), row)
    return "refunded"


def read_note() -> str:
    """Read a file in the working folder."""
    return Path("note.txt").read_text()


async def block() -> str:
    """Block the event loop."""
    time.sleep(0.001)
    return "unnoticed"


TOOLS = [
    define_tool(refund, effect="database"),
    define_tool(read_note, effect="read"),
    define_tool(block, effect="read"),
]
