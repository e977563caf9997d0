"""The ledger of single tasks: what each message weighed, and what it was charged."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from math import ceil

from agentreach.analysis.cost.selection import Selection
from agentreach.analysis.cost.totals import Entry, schema_weights
from agentreach.protocol.errors import BadInput
from agentreach.tracing.ledger.charges import Bill, charge_thread
from agentreach.tracing.ledger.parts import Part, Source, Step, apportion
from agentreach.tracing.ledger.tables import count_definitions
from agentreach.tracing.reading import TaskTrace, read_tasks
from agentreach.tracing.store import Row, TraceStore

MOST_CALLS_READ = 5000
MOST_RESULT_TOKENS_READ = 2_000_000
SAMPLE_RUNS = 25


@dataclass(frozen=True)
class Sent:
    """A part of one decision's input."""

    position: int | None
    """The message's position in the thread. Instructions, schemas and the unknown have none."""
    source: Source
    tool: str | None
    tokens: int
    cached_tokens: int
    resent: bool
    cost_usd: float | None
    estimated: bool


def context_tokens(trace: TaskTrace, decision: Row) -> list[Sent]:
    """One decision's input in the order sent. A reply has a part for its text and for each call.

    The tokens add up to the decision's `input_tokens`, where it has them.
    """
    if decision["kind"] != "decision":
        raise BadInput(f"step {decision['position']} of task {trace.id!r} is not a decision")
    thread, position = decision["thread"], decision["position"]
    steps = [Step.of(s) for s in trace.steps if s["thread"] == thread and s["position"] <= position]
    parts, _ = charge_thread(steps, _definition_tokens(trace), {position})
    sent = []
    # Parts are settled from the end of the context backwards.
    for part in reversed(parts):
        is_schema = part.source == "tool_schema"
        weights = (
            schema_weights(trace.definitions[part.tool or ""]) if is_schema else {part.tool: 1}
        )
        cached = part.cached
        for tool, tokens in zip(weights, apportion(part.charged, [*weights.values()]), strict=True):
            cost = part.cost * tokens / part.charged if "cost_usd" in decision else None
            hits, estimated = min(cached, tokens), "input_tokens" not in decision
            cached -= hits
            sent.append(
                Sent(
                    part.position, part.source, tool, tokens, hits, not part.first, cost, estimated
                )
            )
    return sent


def _definition_tokens(trace: TaskTrace) -> dict[str, int]:
    hashes = {
        step.get(name) for step in trace.steps for name in ("instructions_hash", "tools_hash")
    }
    return count_definitions((h, trace.definitions[h]) for h in hashes if h in trace.definitions)


@dataclass(frozen=True)
class Thread:
    """One conversation with its charges."""

    trace: TaskTrace
    steps: dict[int, Row]
    parts: dict[int | None, list[Part]]
    bills: list[Bill]

    def results(self) -> Iterator[tuple[Row, Part]]:
        """Each tool result that was sent, with what it was charged."""
        for position, parts in self.parts.items():
            if position is not None and parts[0].source == "tool_result":
                total = Part("tool_result", parts[0].tool, position, parts[0].tokens)
                for part in parts:
                    total.charged += part.charged
                    total.cached += part.cached
                    total.cost += part.cost
                yield self.steps[position], total


@dataclass(frozen=True)
class Sample:
    """The chosen tasks, or an even spread of them when they are too many to read at once."""

    threads: list[Thread]
    tasks: int
    of_tasks: int


def readable_share(model_calls: int, entries: list[Entry]) -> float:
    """How much of a selection can be read message by message in a second or two."""
    results = sum(entry.first_sent_tokens for entry in entries if entry.source == "tool_result")
    return min(MOST_CALLS_READ / (model_calls or 1), MOST_RESULT_TOKENS_READ / (results or 1), 1)


def read_sample(store: TraceStore, selection: Selection, tasks: int, share: float) -> Sample:
    wanted = ceil(tasks * share) or 1
    # Runs of neighbours, since reading them unpacks few of the stored blocks.
    run = ceil(wanted / SAMPLE_RUNS)
    with store.connect():
        chosen = selection.rows(
            store,
            """SELECT task_id FROM chosen_tasks
            QUALIFY (row_number() OVER (ORDER BY first_load, task_id) - 1) % $stride < $run""",
            stride=run * max(tasks / wanted, 1),
            run=run,
        )
        traces = list(read_tasks(store, sorted(row["task_id"] for row in chosen)))
    threads = [thread for trace in traces for thread in _charged_threads(trace, selection)]
    return Sample(threads, len(traces), tasks)


def _charged_threads(trace: TaskTrace, selection: Selection) -> Iterator[Thread]:
    definitions = _definition_tokens(trace)
    for _, rows in groupby(trace.steps, lambda step: step["thread"]):
        steps = {row["position"]: row for row in rows}
        counted = {position for position, step in steps.items() if selection.counts(step)}
        parts, bills = charge_thread([*map(Step.of, steps.values())], definitions, counted)
        by_position = defaultdict(list)
        for part in parts:
            by_position[part.position].append(part)
        if bills:
            yield Thread(trace, steps, dict(by_position), bills)
