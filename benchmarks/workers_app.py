"""What the workers of `benchmarks.workers` load with --app."""

import os

from sqlalchemy import text

from signoff import LLMConfig, ToolContext, register_llm, tool

register_llm(1, LLMConfig(base_url=os.environ["FLEET_MODEL"], api_key="unused", model_name="bench"))


@tool(effect="read")
def look_up(order_id: int) -> str:
    """Look an order up."""
    return f"Order {order_id} is paid."


@tool(effect="database")
def refund(order_id: int, ctx: ToolContext) -> str:
    """Refund an order."""
    ctx.session.execute(text("INSERT INTO payments VALUES (:run)"), {"run": ctx.run_id})
    return f"Order {order_id} is refunded."
