"""A small synthetic shop in SQLite, and the support desk's tools over it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agentreach.protocol.failures import ToolError
from agentreach.tools.declaration import Tool, ToolContext, tool

Row = dict[str, Any]

SCHEMA = """
CREATE TABLE customers (customer_id TEXT PRIMARY KEY, name TEXT, phone TEXT, email TEXT, tier TEXT);
CREATE TABLE orders (
    order_id TEXT PRIMARY KEY, customer_id TEXT, item TEXT, paid REAL, status TEXT,
    carrier TEXT, last_seen TEXT
);
CREATE TABLE tickets (ticket_id TEXT PRIMARY KEY, customer_id TEXT, subject TEXT, status TEXT);
CREATE TABLE refunds (key TEXT PRIMARY KEY, order_id TEXT, amount REAL);
CREATE TABLE notifications (key TEXT PRIMARY KEY, customer_id TEXT, message TEXT);
"""


class Shop:
    def __init__(self, path: Path) -> None:
        self.path = path

    def stock(self, tables: dict[str, list[Row]]) -> None:
        """Start again from these rows."""
        self.path.unlink(missing_ok=True)
        with self._open() as db:
            db.executescript(SCHEMA)
            for table, rows in tables.items():
                slots = ", ".join(f":{column}" for column in rows[0])
                db.executemany(f"INSERT INTO {table} VALUES ({slots})", rows)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA synchronous = OFF")
            yield db

    def _rows(self, sql: str, *values: Any) -> list[Row]:
        with self._open() as db:
            return [dict(row) for row in db.execute(sql, values)]

    def tools(self) -> list[Tool]:
        # Each write is keyed in the database, so it is safe to send again.
        write: Any = {"effect": "write", "deduplicates": True}
        return [
            tool(effect="read", domain="order")(self.query_order),
            tool(effect="read", domain="customer")(self.find_customer),
            tool(effect="read", domain="ticket")(self.list_tickets),
            tool(domain="ticket", **write)(self.open_ticket),
            tool(domain="customer", **write)(self.notify),
            tool(
                domain="order",
                roles={"support"},
                needs_approval=lambda call: call.args["amount"] > 100,
                **write,
            )(self.refund),
        ]

    def query_order(self, order_id: str, with_logistics: bool = False) -> Row | None:
        """Look up an order's status and what was paid. Ask for logistics to locate the parcel."""
        columns = "order_id, customer_id, item, paid, status"
        columns += ", carrier, last_seen" if with_logistics else ""
        found = self._rows(f"SELECT {columns} FROM orders WHERE order_id = ?", order_id)
        return found[0] if found else None

    def find_customer(self, name_or_phone: str) -> list[Row]:
        """Find customer accounts by their exact name or phone number."""
        return self._rows("SELECT * FROM customers WHERE ? IN (name, phone)", name_or_phone)

    def list_tickets(self, customer_id: str) -> list[Row]:
        """List a customer's support tickets."""
        return self._rows("SELECT * FROM tickets WHERE customer_id = ?", customer_id)

    def open_ticket(self, customer_id: str, subject: str) -> Row:
        """Open a ticket for a problem that a person must look into."""
        ticket_id = f"T-{customer_id}-new"
        sql = "INSERT OR REPLACE INTO tickets VALUES (?, ?, ?, 'open')"
        self._rows(sql, ticket_id, customer_id, subject)
        return {"ticket_id": ticket_id, "status": "open"}

    def refund(
        self, order_id: str, amount: Annotated[float, Field(gt=0)], call: ToolContext
    ) -> Row:
        """Refund part or all of an order."""
        order = self.query_order(order_id)
        if order is None or amount > order["paid"]:
            raise ToolError("the order does not exist, or less than that was paid")
        sql = "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)"
        self._rows(sql, call.idempotency_key, order_id, amount)
        return {"order_id": order_id, "refunded": amount}

    def notify(self, customer_id: str, message: str, call: ToolContext) -> Row:
        """Send the customer a short message."""
        sql = "INSERT OR IGNORE INTO notifications VALUES (?, ?, ?)"
        self._rows(sql, call.idempotency_key, customer_id, message)
        return {"sent": True}
