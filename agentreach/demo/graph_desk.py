"""A synthetic ticket desk, the graph that works through it, and rule-based stand-ins for models."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from agentreach.models.function import FunctionModel
from agentreach.protocol.messages import Message, ToolCall
from agentreach.runtime.agent import Agent
from agentreach.runtime.graphs.graph import Graph
from agentreach.runtime.graphs.nodes import Node
from agentreach.runtime.graphs.slots import Slot
from agentreach.runtime.graphs.templates import Templates
from agentreach.tools.declaration import tool

Row = dict[str, Any]

QUEUES = {"billing": 3, "shipping": 6, "returns": 12}
"""How many open tickets each has."""
POLICY = (
    "Escalate a ticket if its customer is on the gold tier or it is over 7 days old. Else close."
)
_SUBJECTS = ("Charged twice", "Parcel is late", "Wrong size", "Where is my invoice?")
_STAND_IN = "rule-based stand-in"
_DECISION = {
    "type": "object",
    "properties": {"status": {"enum": ["escalated", "closed"]}},
    "required": ["status"],
}


@tool(effect="read", domain="ticket")
def list_tickets(queue: str) -> list[Row]:
    """List the open tickets of a queue."""
    return [
        {
            "ticket_id": f"{queue}-{n}",
            "customer_id": f"C{n}",
            "subject": _SUBJECTS[n % len(_SUBJECTS)],
            "days_open": 5 * n % 11,
        }
        for n in range(1, QUEUES.get(queue, 0) + 1)
    ]


@tool(effect="read", domain="customer")
def find_customer(customer_id: str) -> Row:
    """Look up a customer's tier."""
    return {"customer_id": customer_id, "tier": "gold" if customer_id[-1] in "37" else "standard"}


@tool(effect="write", domain="ticket")
def update_ticket(ticket_id: str, status: Literal["escalated", "closed"]) -> Row:
    """Escalate or close a ticket."""
    return {"ticket_id": ticket_id, "status": status}


@tool(effect="write", domain="customer")
def notify(customer_id: str, message: str) -> str:
    """Send a customer a message."""
    return "sent"


def _status(ticket: Row, customer: Row) -> str:
    return "escalated" if customer["tier"] == "gold" or ticket["days_open"] > 7 else "closed"


def _queue_in(request: str) -> str | None:
    return next((queue for queue in QUEUES if queue in request), None)


def _decide(messages: list[Message]) -> str:
    ticket, customer = map(json.loads, re.findall(r"\{.*\}", messages[-1].text))
    return json.dumps({"status": _status(ticket, customer)})


def _match(messages: list[Message]) -> str:
    request = messages[-1].text
    template = "tickets" if "Work through" in request else "none"
    slots = {"queue": _queue_in(request)}
    return json.dumps({"template": template, "confidence": 0.9, "slots": slots})


def _stages(request: str, results: list[Any]) -> Iterator[list[ToolCall]]:
    """The calls that could be made together. Each stage may read the results of those before."""
    yield [ToolCall("list_tickets", {"queue": _queue_in(request)})]
    tickets = results[0] if "Work through" in request else []
    yield [ToolCall("find_customer", {"customer_id": ticket["customer_id"]}) for ticket in tickets]
    decided = [(t, _status(t, customer)) for t, customer in zip(tickets, results[1:], strict=False)]
    yield [
        ToolCall("update_ticket", {"ticket_id": t["ticket_id"], "status": s}) for t, s in decided
    ]
    told = [(t["customer_id"], f"Ticket {t['ticket_id']} is {status}.") for t, status in decided]
    yield [ToolCall("notify", {"customer_id": id, "message": text}) for id, text in told]


def planner(*, together: bool) -> Agent:
    """Free planning that never errs. It makes its calls one at a time, or all it can `together`."""

    def plan(messages: list[Message]) -> str | list[ToolCall]:
        results = [json.loads(m.text)["data"] for m in messages if m.role == "tool"]
        made = len(results)
        for calls in _stages(messages[1].text, results):
            if made < len(calls):
                return calls[made:] if together else [calls[made]]
            made -= len(calls)
        return f"The queue held {len(results[0])} open tickets."

    tools = [list_tickets, find_customer, update_ticket, notify]
    instructions = (
        f"You run a ticket desk. {POLICY} Tell each customer what became of their ticket."
    )
    return Agent("planner", FunctionModel(plan, _STAND_IN), instructions, tools, max_steps=60)


_FOR_EACH_TICKET = [
    Node.tool("customer", find_customer, {"customer_id": "{ticket.customer_id}"}),
    Node.model(
        "decide",
        "Ticket: {ticket}\nCustomer: {customer}",
        instructions=POLICY,
        output_schema=_DECISION,
    ),
    Node.tool(
        "update", update_ticket, {"ticket_id": "{ticket.ticket_id}", "status": "{decide.status}"}
    ),
    Node.tool(
        "notify",
        notify,
        {
            "customer_id": "{ticket.customer_id}",
            "message": "Ticket {update.ticket_id} is {update.status}.",
        },
    ),
]
tickets = Graph(
    "tickets",
    [
        Node.tool("open", list_tickets, {"queue": "{queue}"}),
        Node.each("handled", "{open}", _FOR_EACH_TICKET, item="ticket", output="{update}"),
    ],
    description="Work through the open tickets of one queue: escalate or close each, and notify.",
    slots=[Slot("queue", "Which queue?")],
    output="{handled}",
    model=FunctionModel(_decide, _STAND_IN),
)
desk = Templates("desk", [tickets], planner(together=True), model=FunctionModel(_match, _STAND_IN))
