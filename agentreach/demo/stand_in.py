"""A rule-based stand-in for a model. It reads its instructions and messages, and nothing else.

It knows a few sentences of a prompt, each marked below by `told(...)`, so editing the prompt
changes what it does.
"""

import json
import re
from collections.abc import Callable, Generator
from typing import Any

from agentreach.models.function import FunctionModel
from agentreach.protocol.messages import Message, ToolCall

Plan = Generator[ToolCall, Any, str]
"""Yields calls, is sent each one's data, and returns the answer."""
Told = Callable[[str], bool]

_CHINESE_STATUS = {"processing": "处理中", "shipped": "已发货", "delivered": "已送达"}


def decide(messages: list[Message]) -> str | ToolCall:
    """Walk the plan through the results so far; its next move is the decision."""
    instructions = " ".join(messages[0].text.lower().split())
    turn = max(place for place, message in enumerate(messages) if message.role == "user")
    plan = _plan(messages[turn].text, lambda words: words in instructions)
    try:
        call = next(plan)
        for message in messages[turn:]:
            if message.role == "tool":
                result = json.loads(message.text)
                if result["error"]:
                    return f"Sorry, that did not work: {result['error']['message']}"
                call = plan.send(result["data"])
    except StopIteration as finished:
        return str(finished.value)
    return call


STAND_IN = FunctionModel(decide, name="rule-based stand-in")


def _plan(request: str, told: Told) -> Plan:
    if order := re.search(r"(?:order|订单) ?#?([A-Za-z]*-?\d+[A-Za-z]*)", request, re.IGNORECASE):
        order_id = re.sub(r"\D", "", order[1]) if told("digits only") else order[1]
        return (yield from _about_order(order_id, request, told))
    if who := re.search(r'"(.+)"|(\[phone:\w+\]|\+[\d ]+\d)', request):
        return (yield from _about_account(who[1] or who[2], request))
    return "Please give me your order id, or the name or phone number on your account."


def _about_order(order_id: str, request: str, told: Told) -> Plan:
    locate = bool(re.search("where|track", request, re.IGNORECASE))
    order = yield ToolCall("query_order", {"order_id": order_id} | _flag("with_logistics", locate))
    if not order:
        return f"I could not find order {order_id}."
    if amount := re.search(r"refund (?:of )?\$(\d+(?:\.\d+)?)", request, re.IGNORECASE):
        return (yield from _refund(order, float(amount[1]), told))
    if re.search("wrong|missing", request):
        subject = f"Problem with order {order_id}"
        ticket = yield ToolCall(
            "open_ticket", {"customer_id": order["customer_id"], "subject": subject}
        )
        return f"I opened ticket {ticket['ticket_id']}, and a person will look into it."
    if not request.isascii() and told("customer's language"):
        return f"订单 {order_id} {_CHINESE_STATUS[order['status']]}。"
    place = f" {order['carrier']} last saw it at {order['last_seen']}." if locate else ""
    return f"Order {order_id} is {order['status']}.{place}"


def _flag(name: str, wanted: bool) -> dict[str, bool]:
    return {name: True} if wanted else {}


def _refund(order: dict[str, Any], amount: float, told: Told) -> Plan:
    customer = {"customer_id": order["customer_id"]}
    if told("not been delivered") and order["status"] != "delivered":
        return f"Order {order['order_id']} has not been delivered, so I cannot refund it yet."
    if told("more than was paid") and amount > order["paid"]:
        return f"I cannot refund more than the ${order['paid']:.2f} that was paid."
    if told("amount of zero") and amount == 0:
        return "I cannot refund an amount of zero."
    if told("tickets before"):
        yield ToolCall("list_tickets", customer)
    yield ToolCall("refund", {"order_id": order["order_id"], "amount": amount})
    answer = f"I refunded ${amount:.2f} on order {order['order_id']}."
    if told("notify the customer"):
        yield ToolCall("notify", customer | {"message": answer})
    return answer


def _about_account(who: str, request: str) -> Plan:
    found = yield ToolCall("find_customer", {"name_or_phone": who})
    if not found:
        return "I could not find that account."
    if "ticket" not in request:
        return f"Your account {found[0]['customer_id']} is on the {found[0]['tier']} tier."
    tickets = yield ToolCall("list_tickets", {"customer_id": found[0]["customer_id"]})
    listed = "; ".join(f"{ticket['ticket_id']} is {ticket['status']}" for ticket in tickets)
    return f"Your tickets: {listed}." if tickets else "You have no tickets."
