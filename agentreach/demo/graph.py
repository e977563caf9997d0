"""Handle the same tickets with a task graph and with free planning, and compare the two."""

from dataclasses import asdict, dataclass
from typing import Any

from agentreach.analysis import wording as say
from agentreach.analysis.fallbacks import Fallbacks
from agentreach.demo import earlier_runs
from agentreach.demo.graph_desk import QUEUES, desk, planner
from agentreach.protocol.messages import Usage
from agentreach.runtime.run import Runnable
from agentreach.workspace import Workspace

PRICED_AS = "openai:gpt-4.1"
TAG = "graph-demo"
GRAPH, UNMATCHED = "tickets-graph", "tickets-unmatched"
_WAYS: dict[str, tuple[str, Runnable]] = {
    GRAPH: ("task graph", desk),
    "tickets-free": ("free planning, a call at a time", planner(together=False)),
    "tickets-free-together": ("free planning, calls together", planner(together=True)),
}

_FIGURES = """
SELECT
    (SELECT count(*) FROM tasks WHERE batch = $batch AND status = 'done') AS done,
    (SELECT count(*) FROM tool_calls WHERE batch = $batch) AS tool_calls,
    sum(model_calls)::BIGINT AS model_calls,
    sum(input_tokens)::BIGINT AS input_tokens,
    sum(output_tokens)::BIGINT AS output_tokens
FROM bills WHERE batch = $batch"""
_WRITES = "SELECT tool, args FROM tool_calls WHERE batch = ? AND effect = 'write' ORDER BY ALL"


@dataclass(frozen=True)
class Way:
    name: str
    batch: str
    done: int
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """Estimated, as the tokens are: a stand-in reports none."""


@dataclass(frozen=True, repr=False)
class GraphDemo:
    ways: list[Way]
    same_writes: bool
    fallbacks: Fallbacks

    def to_json(self) -> dict[str, Any]:
        marks = {"synthetic": True, "estimated": True, "priced_as": PRICED_AS}
        found = {"same_writes": self.same_writes, "fallbacks": self.fallbacks.to_json()}
        return {"ways": [asdict(way) for way in self.ways], **found, **marks}

    def __repr__(self) -> str:
        header = ("", "Batch", "Model calls", "Tool calls", "Input tokens", "Cost")
        rows = [
            (
                way.name,
                way.batch,
                *map(say.number, (way.model_calls, way.tool_calls, way.input_tokens)),
                say.dollars(way.cost_usd),
            )
            for way in self.ways
        ]
        writes = "the same writes" if self.same_writes else "DIFFERENT writes"
        lines = [
            f"{sum(QUEUES.values())} tickets in {len(QUEUES)} queues: list them, look up each "
            f"customer, decide, update, notify. All three ways made {writes}.",
            say.aligned([header, *rows]),
            f"Tokens are estimated, and priced as {PRICED_AS} with no caching. {say.SYNTHETIC}",
            f"\nOther requests, in {UNMATCHED}: {self.fallbacks}",
            f"\nNext: agentreach cost {GRAPH}",
        ]
        return "\n".join(lines)


def run_demo(ws: Workspace) -> GraphDemo:
    earlier = earlier_runs.tasks_of(ws, [*_WAYS, UNMATCHED], lambda task: TAG in task["tags"])
    earlier_runs.delete(ws, earlier)
    for queue in QUEUES:
        for batch, (_, agent) in _WAYS.items():
            ws.run(agent, f"Work through the {queue} queue.", batch=batch, tags=TAG)
        ws.run(desk, f"How many tickets are open in {queue}?", batch=UNMATCHED, tags=TAG)
    writes = [ws.traces.rows(_WRITES, [batch]) for batch in _WAYS]
    same_writes = all(made == writes[0] for made in writes)
    return GraphDemo([_way(ws, batch) for batch in _WAYS], same_writes, ws.fallbacks(UNMATCHED))


def _way(ws: Workspace, batch: str) -> Way:
    (figures,) = ws.traces.rows(_FIGURES, {"batch": batch})
    rates = ws.prices.rates(PRICED_AS, time=None)
    cost = rates.cost(Usage(figures["input_tokens"], figures["output_tokens"])) if rates else None
    return Way(_WAYS[batch][0], batch, cost_usd=cost, **figures)
