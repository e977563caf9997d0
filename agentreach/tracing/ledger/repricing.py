"""Give recorded decisions the prices that were added or corrected afterwards."""

import json
from dataclasses import astuple, dataclass
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from agentreach.pricing import OWN_PRICES, PriceList, Rates
from agentreach.process.progress import progress
from agentreach.protocol.messages import Usage
from agentreach.tracing import loader
from agentreach.tracing.store import Row, TraceStore, rows

TASKS_AT_A_TIME = 5000

_RATES = ("input_price", "cached_input_price", "cache_write_price", "output_price")
_PRICED = (*_RATES, "cost_usd", "price_version")
_TASKS = """
    SELECT task_id, first_load, last_load FROM tasks
    WHERE batch = coalesce(?, batch) ORDER BY 2"""
_DECISIONS = """
    SELECT
        steps.rowid AS row, task_id, steps.model, epoch(steps.time) AS time, {priced},
        input_tokens, output_tokens, cached_input_tokens, cache_write_tokens,
        cache_write_1h_tokens, service_tier,
        -- What the task asked for names a decision's model only if no other one answered.
        CASE WHEN thread = '' AND purpose = 'agent' AND count(DISTINCT steps.model) OVER (
            PARTITION BY task_id, thread, purpose
        ) <= 1 THEN asked END AS asked
    FROM steps
    JOIN (SELECT task_id, model AS asked FROM tasks WHERE first_load {loads}) USING (task_id)
    WHERE kind = 'decision' AND input_tokens + coalesce(output_tokens, 0) > 0 AND load {loads}
        AND task_id IN (SELECT unnest($ids::JSON::VARCHAR[]))
"""


@dataclass(frozen=True)
class Repriced:
    decisions: int
    """How many got another price."""
    unpriced_models: list[str]
    """Those that reported usage and still have no cost."""

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    def __str__(self) -> str:
        left = ", ".join(self.unpriced_models)
        return f"Decisions repriced: {self.decisions:,}." + (
            left and f" No price is known for {left}; add it to `prices` in agentreach.yaml."
        )


def reprice(store: TraceStore, prices: PriceList, batch: str | None) -> Repriced:
    """Price what has no price, and apply the user's own prices. Recorded costs stay."""
    if batch is not None:
        store.require_batch(batch)
    changed, unpriced = 0, set()
    with store.changing() as db:
        tasks = db.execute(_TASKS, [batch]).fetchall()
        # Each page commits, since DuckDB keeps a transaction's updates in memory.
        with progress("Repricing", len(tasks)) as advance:
            for start in range(0, len(tasks), TASKS_AT_A_TIME):
                ids, firsts, lasts = zip(*tasks[start : start + TASKS_AT_A_TIME], strict=True)
                loads = f"BETWEEN {min(firsts)} AND {max(lasts)}"
                sql = _DECISIONS.format(priced=", ".join(_PRICED), loads=loads)
                decisions = rows(db, sql, {"ids": json.dumps(ids)})
                updates = [row for row in decisions if _update(row, prices)]
                _store(db, updates, loads)
                changed += len(updates)
                unpriced |= {
                    r["model"] for r in decisions if r["input_price"] is r["cost_usd"] is None
                }
                advance(len(ids))
    return Repriced(changed, sorted(filter(None, unpriced)))


def _new_rates(row: Row, prices: PriceList) -> Rates | None:
    rates = prices.rates(
        row["model"], input_tokens=row["input_tokens"], time=row["time"], tier=row["service_tier"]
    )
    if rates is None:
        return prices.own_rates(row["asked"])
    # A list price is that of the day when it was recorded, so a newer list does not replace it.
    return rates if row["input_price"] is None or rates.version == OWN_PRICES else None


def _update(row: Row, prices: PriceList) -> bool:
    if not (rates := _new_rates(row, prices)):
        return False
    before = [row[name] for name in _PRICED]
    row.update(zip(_RATES, astuple(rates), strict=False))
    usage = Usage(**{name: row[name] for name in row if name.endswith("_tokens")})
    row["cache_write_price"], cost = rates.write_rate(usage), rates.cost(usage)
    if row["price_version"] != "recorded" and cost is not None:
        row.update(cost_usd=cost, price_version=rates.version)
    return before != [row[name] for name in _PRICED]


def _store(db: Connection, updates: list[Row], loads: str) -> None:
    if not updates:
        return
    types = {"row": "BIGINT", "task_id": "VARCHAR", "price_version": "VARCHAR"}
    types |= dict.fromkeys((*_RATES, "cost_usd"), "DOUBLE")
    columns = ", ".join(f'unnest(?::JSON::{kind}[]) AS "{name}"' for name, kind in types.items())
    arrays = [json.dumps([row[name] for row in updates]) for name in types]
    db.execute(f"CREATE OR REPLACE TEMP TABLE repriced AS SELECT {columns}", arrays)
    assignments = ", ".join(f"{name} = repriced.{name}" for name in _PRICED)
    db.execute(
        f"""BEGIN; UPDATE steps SET {assignments} FROM repriced
        WHERE steps.rowid = repriced.row AND load {loads}"""
    )
    loader.derive(db, f"{{load}} {loads} AND task_id IN (SELECT task_id FROM repriced)")
    db.execute("COMMIT")
