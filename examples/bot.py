"""A bot on a local Ollama. Run it with `zupflow dev examples/bot.py`."""

import zupflow

MODEL = "qwen3"
BASE_URL = "http://localhost:11434/v1"
INSTRUCTIONS = "You help the customers of a tea shop. Be brief."


@zupflow.tool(level="allow", repeatable=True)
def look_up_order(order: int) -> str:
    """Return the contents and the delivery status of an order."""
    return f"Order {order}: one teapot, 38 EUR, delivered on Monday."
