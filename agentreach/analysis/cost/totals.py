"""Add up the stored ledger: by source, by kind of spend, and by what tasks have in common."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from agentreach.analysis.cost.selection import Selection
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.tokens import estimate_tokens
from agentreach.tracing.ledger.parts import Source, apportion
from agentreach.tracing.ledger.tables import read_definitions
from agentreach.tracing.store import Row, TraceStore

SPEND_KINDS = ("live", "shadow", "replay", "summariser", "router", "judge", "retry", "reused")

_SUMS = """
    count(DISTINCT task_id) AS tasks,
    coalesce(sum(model_calls), 0)::BIGINT AS model_calls,
    coalesce(sum(input_tokens), 0)::BIGINT AS input_tokens,
    coalesce(sum(output_tokens), 0)::BIGINT AS output_tokens,
    CASE WHEN sum(calls_reporting_cache) = sum(model_calls) THEN sum(cached_input_tokens) END
        ::BIGINT AS cached_input_tokens,
    CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost_usd,
    sum(cost_usd) AS known_cost_usd,
    coalesce(sum(model_calls) FILTER (cost_usd IS NULL), 0)::BIGINT AS unpriced_calls,
    coalesce(bool_or(estimated), false) AS estimated
"""
DIMENSIONS = {
    "task": "task_id",
    "case": "case_id",
    "model": "model",
    "user": "user_id",
    "tag": "unnest(CASE WHEN tags = [] THEN [NULL] ELSE list_distinct(tags) END)",
    "day": "strftime(started_at, '%Y-%m-%d')",
    "agent": "agent",
    "batch": "batch",
}
_TOKENS = (
    "input_tokens",
    "first_sent_tokens",
    "cached_input_tokens",
    "output_tokens",
    "reasoning_tokens",
)
_COSTS = ("input_cost_usd", "output_cost_usd")


@dataclass(frozen=True)
class Entry:
    """What one source was charged."""

    source: Source
    tool: str | None
    input_tokens: int
    """Counted at every decision that was sent them."""
    first_sent_tokens: int
    resent_tokens: int
    cached_input_tokens: int
    """Those charged the cached price, by the provider's report or as a recorded cost implies."""
    output_tokens: int
    reasoning_tokens: int
    """The part of the output that was reasoning."""
    input_cost_usd: float | None
    output_cost_usd: float | None
    cost_usd: float | None
    """Input and output. Unknown if any decision behind it has no cost."""
    known_cost_usd: float | None
    """What the decisions that have a cost add up to."""
    estimated: bool

    @property
    def name(self) -> str:
        return describe_source(self.source, self.tool)


def describe_source(source: str, tool: str | None) -> str:
    if source.startswith("tool_"):
        kind = {"tool_schema": "schema", "tool_call": "calls", "tool_result": "results"}[source]
        return f"{tool or 'unnamed tool'} {kind}"
    return f"{source} text" if source in ("user", "assistant") else source


def read_totals(store: TraceStore, selection: Selection) -> Row:
    (totals,) = selection.rows(
        store,
        f"""SELECT {_SUMS},
            coalesce(sum(model_calls) FILTER (estimated), 0) AS estimated_calls,
            list(DISTINCT price_version) FILTER (price_version IS NOT NULL) AS price_versions,
            list(DISTINCT model) FILTER (cost_usd IS NULL AND NOT estimated) AS unpriced_models,
            (SELECT count(*) FROM chosen_tasks) AS all_tasks,
            (SELECT bool_or(attributes ->> 'synthetic' = 'true') FROM chosen_tasks) AS synthetic
        FROM chosen_bills""",
    )
    totals["tasks"] = totals.pop("all_tasks")
    totals["synthetic"] = bool(totals["synthetic"])
    totals["price_versions"] = sorted(totals["price_versions"] or ())
    totals["unpriced_models"] = sorted(filter(None, totals["unpriced_models"] or ()))
    return totals


def read_entries(store: TraceStore, selection: Selection) -> list[Entry]:
    """Heaviest first."""
    sums = ", ".join(f"sum({name}) AS {name}" for name in _TOKENS + _COSTS)
    rows = selection.rows(
        store,
        f"""SELECT source, tool, tools_hash, {sums},
            count(input_cost_usd) = count(*) AS priced, bool_or(estimated) AS estimated
        FROM chosen_ledger GROUP BY source, tool, tools_hash""",
    )
    grouped = defaultdict(list)
    for row in _split_schemas(store, rows):
        grouped[row["source"], row["tool"]].append(row)
    entries = [_entry(*key, rows) for key, rows in grouped.items()]
    if all(entry.cost_usd is not None for entry in entries):
        return sorted(entries, key=lambda e: (-(e.cost_usd or 0), -e.input_tokens, e.name))
    return sorted(entries, key=lambda e: (-e.input_tokens, e.name))


def schema_weights(tools_json: str) -> dict[str, int]:
    return {tool["name"]: estimate_tokens(canonical_json(tool)) for tool in json.loads(tools_json)}


def _split_schemas(store: TraceStore, rows: list[Row]) -> list[Row]:
    """A set of tools is stored as one row, which keeps a task small however many it offers."""
    sets = {row["tools_hash"]: row for row in rows if row["tools_hash"]}
    split = [row for row in rows if not row["tools_hash"]]
    with store.connect() as db:
        definitions = read_definitions(db, sets)
    for hash, text in definitions:
        row, weights = sets[hash], schema_weights(text)
        shares = {name: apportion(row[name], list(weights.values())) for name in _TOKENS}
        for index, tool in enumerate(weights):
            part = shares["input_tokens"][index] / row["input_tokens"]
            costs = {name: row[name] and row[name] * part for name in _COSTS}
            split.append(row | {name: shares[name][index] for name in _TOKENS} | costs)
            split[-1]["tool"] = tool
    return split


def _entry(source: Source, tool: str | None, rows: list[Row]) -> Entry:
    figures: dict[str, Any] = {name: sum(row[name] for row in rows) for name in _TOKENS}
    figures["first_sent_tokens"] = min(figures["first_sent_tokens"], figures["input_tokens"])
    costs = {name: sum(row[name] or 0.0 for row in rows) for name in _COSTS}
    priced = all(row["priced"] for row in rows)
    partly_priced = any(row["input_cost_usd"] is not None for row in rows)
    figures |= costs if priced else dict.fromkeys(costs)
    return Entry(
        source,
        tool,
        resent_tokens=figures["input_tokens"] - figures["first_sent_tokens"],
        cost_usd=sum(costs.values()) if priced else None,
        known_cost_usd=sum(costs.values()) if partly_priced else None,
        estimated=any(row["estimated"] for row in rows),
        **figures,
    )


def read_spend(store: TraceStore, selection: Selection) -> list[Row]:
    """Each kind of spend, and whether it is `counted` in the totals."""
    rows = selection.rows(
        store,
        f"""SELECT
            CASE WHEN reused THEN 'reused' WHEN purpose = 'agent' THEN mode ELSE purpose END
                AS kind,
            counted, {_SUMS}
        FROM all_bills GROUP BY kind, counted
        UNION ALL BY NAME
        SELECT
            'retry' AS kind, false AS counted, count(*) AS tasks, sum(retries) AS model_calls,
            sum(tokens) AS input_tokens, sum(retries) AS unpriced_calls, true AS estimated
        FROM (
            SELECT task_id, max(retries) AS retries, max(tokens) AS tokens FROM (
                SELECT task_id, sum(retries) AS retries, sum(retried_tokens) AS tokens
                FROM all_bills WHERE retries > 0 AND NOT reused GROUP BY task_id
                -- Attempts that never got an answer left only notes.
                UNION ALL SELECT task_id, count(*), NULL
                FROM notes SEMI JOIN chosen_tasks USING (task_id)
                WHERE topic = 'retry' AND json_exists(facts, 'model') GROUP BY task_id
            ) GROUP BY task_id
        ) HAVING count(*) > 0""",
    )
    for row in rows:
        # An answer that was taken from an earlier task was paid for there.
        row["notional_cost_usd"] = row["cost_usd"] if row["kind"] == "reused" else None
        if row["kind"] == "reused":
            row.update(cost_usd=0.0, known_cost_usd=0.0, unpriced_calls=0)
    return sorted(rows, key=lambda row: (not row["counted"], SPEND_KINDS.index(row["kind"])))


def read_groups(store: TraceStore, selection: Selection, dimension: str) -> list[Row]:
    """Days in order; anything else with the costliest first."""
    order = "" if dimension == "day" else "known_cost_usd DESC NULLS LAST, input_tokens DESC,"
    return selection.rows(
        store,
        f"""FROM (
            SELECT name AS "{dimension}", {_SUMS} FROM (
                SELECT *, {DIMENSIONS[dimension]} AS name FROM chosen_bills JOIN (
                    SELECT task_id, case_id, user_id, tags, started_at, agent FROM chosen_tasks
                ) USING (task_id)
            ) GROUP BY name
        ) ORDER BY {order} "{dimension}" """,
    )


def group_by_tool(entries: list[Entry]) -> list[Row]:
    """Each tool's schema, calls and results together."""
    tools = defaultdict(list)
    for entry in entries:
        if entry.source.startswith("tool_"):
            tools[entry.tool].append(entry)
    rows = [
        {
            "tool": tool,
            **{
                f"{kind}_tokens": sum(e.input_tokens for e in own if e.source == f"tool_{kind}")
                for kind in ("schema", "call", "result")
            },
            **{
                name: sum(getattr(entry, name) for entry in own)
                for name in ("input_tokens", "resent_tokens", "output_tokens")
            },
            "cost_usd": _sum_if(all, [entry.cost_usd for entry in own]),
            "known_cost_usd": _sum_if(any, [entry.known_cost_usd for entry in own]),
            "estimated": any(entry.estimated for entry in own),
        }
        for tool, own in tools.items()
    ]
    for row in rows:
        # A schema that the trace lacks is among the unattributed tokens.
        row["schema_tokens"] = row["schema_tokens"] or None
    return sorted(rows, key=lambda row: (-(row["known_cost_usd"] or 0), -row["input_tokens"]))


def _sum_if(enough: Any, amounts: list[float | None]) -> float | None:
    known = enough(amount is not None for amount in amounts)
    return sum(filter(None, amounts), 0.0) if known else None
