"""Why the bill moved: replace the baseline's figures by the candidate's, one cause at a time."""

import json
from collections import Counter
from dataclasses import dataclass

from agentreach.analysis.cost.selection import Selection
from agentreach.analysis.cost.totals import describe_source
from agentreach.tracing.store import TraceStore

KINDS_OF_TASK = {
    "case": "case_id",
    "agent and tags": "to_json([[agent], list_sort(tags)])::VARCHAR",
    "tags": "to_json(list_sort(tags))::VARCHAR",
    "agent": "coalesce(agent, '')",
    "nothing": "''",
}
"""What makes two tasks alike. The first that matches half of each side's tasks is used."""

_CAUSE_OF_SOURCE = {
    "instructions": "instructions_and_schemas",
    "tool_schema": "instructions_and_schemas",
    "user": "conversation",
    "assistant": "conversation",
    "tool_call": "conversation",
}
_NAMES = {"instructions_and_schemas": "instructions and schemas", "cache": "cache hit rate"}
_FIGURES = (
    *("model_calls", "input_tokens", "cached_input_tokens", "cache_write_tokens"),
    *("output_tokens", "cost_usd", "output_cost_usd", "if_all_read_usd", "if_all_written_usd"),
)


@dataclass(frozen=True)
class Move:
    """One cause's share of the difference."""

    cause: str
    tool: str | None
    amount: float

    @property
    def name(self) -> str:
        if self.cause == "tool_result":
            return describe_source(self.cause, self.tool)
        return _NAMES.get(self.cause, self.cause.replace("_", " "))


@dataclass(frozen=True)
class _Side:
    """A side's figures, with each task weighted so that both sides do the same work."""

    figures: dict[str, float]
    inputs: Counter[tuple[str, str | None]]

    def per(self, name: str, unit: str = "input_tokens") -> float:
        return self.figures[name] / self.figures[unit] if self.figures[unit] else 0.0

    def total(self, in_dollars: bool) -> float:
        tokens = self.figures["input_tokens"] + self.figures["output_tokens"]
        return self.figures["cost_usd"] if in_dollars else tokens


def explain_difference(
    store: TraceStore, sides: tuple[Selection, Selection], totals: tuple[float, float], usd: bool
) -> tuple[list[Move], str]:
    """Moves that add up to the difference of the totals, and what tasks were matched by."""
    basis, before, after = _match_tasks(store, *sides)
    common = before.keys() & after.keys()
    weights = {kind: after[kind] / before[kind] for kind in common}
    a = _read_side(store, sides[0], KINDS_OF_TASK[basis], weights, usd)
    b = _read_side(store, sides[1], KINDS_OF_TASK[basis], dict.fromkeys(common, 1.0), usd)
    traffic = totals[0] * (after.total() / before.total() - 1)
    mix = totals[1] - totals[0] - traffic - (b.total(usd) - a.total(usd))
    moves = [
        Move("traffic", None, traffic),
        Move("task_mix", None, mix),
        *_like_for_like(a, b, usd),
    ]
    noise = 1e-10 * max(totals)
    return [m if abs(m.amount) > noise else Move(m.cause, m.tool, 0.0) for m in moves], basis


def _match_tasks(
    store: TraceStore, a: Selection, b: Selection
) -> tuple[str, Counter[str], Counter[str]]:
    for basis, kind in KINDS_OF_TASK.items():
        sql = f"SELECT {kind} AS kind, count(*) AS tasks FROM chosen_tasks GROUP BY ALL"
        before, after = (
            Counter({row["kind"]: row["tasks"] for row in side.rows(store, sql)}) for side in (a, b)
        )
        common = before.keys() & after.keys()
        shares = [sum(side[kind] for kind in common) / side.total() for side in (before, after)]
        # A run of some of the cases is still matched by case.
        if min(shares) >= 0.5 or (basis == "case" and max(shares) == 1):
            break
    return basis, before, after


def _read_side(
    store: TraceStore, selection: Selection, kind: str, weights: dict[str, float], usd: bool
) -> _Side:
    weighted = f"""JOIN (
        SELECT task_id, weight FROM chosen_tasks JOIN (
            SELECT
                unnest($kinds::JSON::VARCHAR[]) AS kind,
                unnest($weights::JSON::DOUBLE[]) AS weight
        ) ON kind = {kind}
    ) USING (task_id) WHERE price_version IS NOT NULL OR NOT $usd"""
    bound = {
        "kinds": json.dumps([*weights]),
        "weights": json.dumps([*weights.values()]),
        "usd": usd,
    }
    sums = ", ".join(f"coalesce(sum(weight * {name}), 0) AS {name}" for name in _FIGURES)
    (figures,) = selection.rows(store, f"SELECT {sums} FROM chosen_bills {weighted}", **bound)
    inputs: Counter[tuple[str, str | None]] = Counter()
    for row in selection.rows(
        store,
        f"SELECT source, tool, sum(weight * input_tokens) AS n FROM chosen_ledger {weighted} "
        "GROUP BY source, tool",
        **bound,
    ):
        cause = _CAUSE_OF_SOURCE.get(row["source"]) or row["source"]
        inputs[cause, row["tool"] if cause == "tool_result" else None] += row["n"]
    return _Side(figures, inputs)


def _like_for_like(a: _Side, b: _Side, usd: bool) -> list[Move]:
    """Volumes move at the baseline's prices. What is then left is the change of price."""
    calls = a.figures["model_calls"]
    growth = b.figures["model_calls"] / calls if calls else 0.0
    input_price = a.per("cost_usd") - a.per("output_cost_usd") if usd else 1.0
    output_price = a.per("output_cost_usd", "output_tokens") if usd else 1.0

    def move(cause: str, tool: str | None = None) -> Move:
        tokens = b.inputs[cause, tool] - growth * a.inputs[cause, tool]
        return Move(cause, tool, tokens * input_price)

    results = [move(*key) for key in a.inputs | b.inputs if key[0] == "tool_result"]
    output = b.figures["output_tokens"] - growth * a.figures["output_tokens"]
    moves = [
        Move("steps", None, (growth - 1) * a.total(usd)),
        move("instructions_and_schemas"),
        *sorted(results, key=lambda result: (-abs(result.amount), result.name)),
        move("conversation"),
        *([move("unattributed")] if ("unattributed", None) in a.inputs | b.inputs else []),
        Move("output", None, output * output_price),
    ]
    if not usd:
        return moves
    hits = b.per("cached_input_tokens") - a.per("cached_input_tokens")
    writes = b.per("cache_write_tokens") - a.per("cache_write_tokens")
    # When the cache's discount changed as well, half of the joint effect is the price's.
    cache = (
        sum(hits * s.per("if_all_read_usd") + writes * s.per("if_all_written_usd") for s in (a, b))
        / 2
    )
    moves.append(Move("cache", None, cache * b.figures["input_tokens"]))
    price = b.total(usd) - a.total(usd) - sum(move.amount for move in moves)
    return [Move("price", None, price), *moves]
