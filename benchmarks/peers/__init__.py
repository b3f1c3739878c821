"""One module a contender, set up as its documentation advises. Each has a class `Contender(url, path)` with
`run`, `arun` and `stream`. They take `(text, thread)`, return the answer and save the conversation to SQLite.
`arun` blocks too, while it uses the contender's async interface on an event loop that it keeps."""

PROMPT = "You run the shop. Use the tools to answer."
MODEL = "gpt-4.1-mini"
KEY = "unused"
REFUND = "UPDATE orders SET refunds = refunds + 1 WHERE id = 7"


def look_up(order_id: int) -> str:
    """Look an order up by its number."""
    return f"Order {order_id}: two tins of Longjing tea, paid, 128.00 CNY."
