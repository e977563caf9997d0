"""A small agent to start from. Try:

agentreach run agent:support "Where is order 1042?"
agentreach replay agent:support examples --batch baseline
"""

import json
import re

import agentreach as ar

ORDERS = {"1042": "shipped", "1043": "delivered"}


@ar.tool(effect="read", domain="order")
def query_order(order_id: str) -> dict[str, str] | None:
    """Look up an order's status. Use when the customer asks about an order."""
    return {"order_id": order_id, "status": ORDERS[order_id]} if order_id in ORDERS else None


def stand_in(messages: list[ar.Message]) -> str | ar.ToolCall:
    """Answers by rule, so that this runs with no API key."""
    last = messages[-1]
    if last.role == "tool":
        order = json.loads(last.text)["data"]
        return f"Your order is {order['status']}." if order else "I could not find that order."
    number = re.search(r"\d+", last.text)
    return ar.ToolCall("query_order", {"order_id": number[0]}) if number else "Which order?"


support = ar.Agent(
    "support",
    model=ar.FunctionModel(stand_in),  # or "openai:gpt-4.1", with OPENAI_API_KEY set
    instructions="You answer questions about orders. Look an order up before you speak of it.",
    tools=[query_order],
)
