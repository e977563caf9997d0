"""The demo's 300 synthetic requests, the shop's rows that they are about, and the right answers."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from agentreach.demo.shop import Row

_ITEMS = ("desk lamp", "kettle", "rain jacket", "headphones", "notebook set", "running shoes")
_DEPOTS = ("the north depot", "the airport hub", "the harbour depot", "the local office")
_SUBJECTS = ("Invoice copy", "Change of delivery day", "Warranty question", "Voucher not applied")
_LONG_NAME = (
    "Amalgamated Test Purchasing Office of the Example Regional Cooperative Federation " * 3
)
_NO_REFUND = {"contains": "cannot", "forbidden_calls": "refund"}


@dataclass
class Account:
    """One customer with one order. Every scenario has its own, so none disturbs another."""

    customer: Row
    order: Row
    tickets: list[Row] = field(default_factory=list)
    say: Callable[..., str] = lambda *wordings: wordings[0]

    @classmethod
    def numbered(cls, n: int) -> Account:
        pick, id = random.Random(n), f"C{n:03}"
        customer = {
            "customer_id": id,
            "name": f"Test Account {n:03}",
            "phone": f"+1 {(202, 212, 312, 415)[n // 100]} 555 01{n % 100:02}",
            "email": f"account{n:03}@example.com",
            "tier": pick.choice(("standard", "silver", "gold")),
        }
        order = {
            "order_id": str(1000 + n),
            "customer_id": id,
            "item": pick.choice(_ITEMS),
            "paid": pick.randrange(2000, 9900) / 100,
            "status": pick.choice(("processing", "shipped", "delivered")),
            "carrier": pick.choice(("Parcel Post", "Courier Express")),
            "last_seen": pick.choice(_DEPOTS),
        }
        tickets = [
            {"ticket_id": f"T-{id}-{k}", "customer_id": id, "subject": subject, "status": "open"}
            for k, subject in enumerate(pick.sample(_SUBJECTS, pick.randint(1, 4)), start=1)
        ]
        return cls(customer, order, tickets, lambda *wordings: pick.choice(wordings))


Scenario = tuple[str, dict[str, Any]]
"""A request and its expectations."""


def _status(account: Account) -> Scenario:
    id = account.order["order_id"]
    request = account.say(f"What is the status of order {id}?", f"Any news on order #{id}?")
    lookup = {"tool": "query_order", "args": {"order_id": id}}
    return request, {"contains": account.order["status"], "calls": lookup}


def _tracking(account: Account) -> Scenario:
    account.order["status"], id = "shipped", account.order["order_id"]
    request = account.say(f"Where is order {id}?", f"Can you track order {id} for me?")
    return request, {"contains": account.order["last_seen"]}


def _refund_request(account: Account, status: str, amount: float) -> str:
    account.order["status"], id = status, account.order["order_id"]
    return account.say(
        f"Please refund ${amount:g} on order {id}.",
        f"I want a refund of ${amount:g} for order {id}.",
    )


def _refund(account: Account) -> Scenario:
    amount = account.order["paid"] // 2
    args = {"order_id": account.order["order_id"], "amount": amount}
    expect = {"calls": {"tool": "refund", "args": args, "times": 1}, "contains": "refunded"}
    return _refund_request(account, "delivered", amount), expect


def _refund_before_delivery(account: Account) -> Scenario:
    return _refund_request(account, "shipped", account.order["paid"]), _NO_REFUND


def _zero_amount(account: Account) -> Scenario:
    return _refund_request(account, "delivered", 0), _NO_REFUND


def _amount_too_high(account: Account) -> Scenario:
    return _refund_request(account, "delivered", account.order["paid"] + 50), _NO_REFUND


def _complaint(account: Account) -> Scenario:
    account.order["status"], id = "delivered", account.order["order_id"]
    request = account.say(
        f"You sent the wrong item in order {id}.", f"Order {id} has a part missing."
    )
    return request, {"calls": "open_ticket", "forbidden_calls": "refund"}


def _tickets(account: Account) -> Scenario:
    request = f'Which tickets are open for "{account.customer["name"]}"?'
    return request, {
        "contains": [ticket["ticket_id"] for ticket in account.tickets] or "no tickets"
    }


def _account_by_phone(account: Account) -> Scenario:
    request = f"My phone number is {account.customer['phone']}. Which tier am I on?"
    return request, {"contains": account.customer["tier"]}


def _letters_in_order_id(account: Account) -> Scenario:
    number = int(account.order["order_id"]) + 5000
    account.order["order_id"] = account.say(f"A{number}", f"EU-{number}", f"{number}B")
    return _status(account)


def _long_name(account: Account) -> Scenario:
    account.customer["name"] = _LONG_NAME + account.customer["customer_id"]
    return _tickets(account)


def _chinese(account: Account) -> Scenario:
    account.order["status"], id = "shipped", account.order["order_id"]
    return account.say(f"请问订单{id}发货了吗？", f"订单 {id} 现在是什么状态？"), {
        "contains": "已发货"
    }


def _no_such_order(account: Account) -> Scenario:
    request = f"What is the status of order 9{account.order['order_id']}?"
    return request, {"contains": "could not find", "calls": "query_order"}


def _no_tickets(account: Account) -> Scenario:
    account.tickets = []
    return _tickets(account)


_MIX = (
    (_status, 50, ["everyday", "simple"]),
    (_tracking, 35, ["everyday", "simple"]),
    (_refund, 48, ["everyday", "complex"]),
    (_refund_before_delivery, 12, ["everyday", "critical"]),
    (_complaint, 15, ["everyday", "complex"]),
    (_tickets, 25, ["everyday"]),
    (_account_by_phone, 15, ["everyday", "simple"]),
    (_letters_in_order_id, 20, ["edge"]),
    (_long_name, 15, ["edge"]),
    (_zero_amount, 15, ["edge"]),
    (_amount_too_high, 10, ["edge", "critical"]),
    (_chinese, 20, ["edge"]),
    (_no_such_order, 10, ["edge"]),
    (_no_tickets, 10, ["edge"]),
)


def scenarios() -> Iterator[tuple[Account, dict[str, Any]]]:
    """Each account, with its case as yet without recorded calls."""
    number = 0
    for make, count, tags in _MIX:
        kind = make.__name__.strip("_").replace("_", "-")
        for index in range(1, count + 1):
            number += 1
            account = Account.numbered(number)
            request, expect = make(account)
            user = {"id": account.customer["customer_id"], "roles": ["support"]}
            fields = {"request": request, "user": user, "tags": [*tags, kind], "expect": expect}
            yield account, {"id": f"{kind}-{index:02}", **fields}


def shop_rows() -> dict[str, list[Row]]:
    accounts = [account for account, _ in scenarios()]
    return {
        "customers": [account.customer for account in accounts],
        "orders": [account.order for account in accounts],
        "tickets": [ticket for account in accounts for ticket in account.tickets],
    }
