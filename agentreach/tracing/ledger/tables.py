"""Fill the tables `bills` and `ledger` from the steps of tasks."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from duckdb import DuckDBPyConnection as Connection
from pydantic_core import to_json

from agentreach.protocol.canonical import dump_json
from agentreach.protocol.tokens import estimate_tokens
from agentreach.tracing import schema
from agentreach.tracing.ledger.charges import Bill, charge_thread
from agentreach.tracing.ledger.parts import Part, Step

STEPS_AT_A_TIME = 4096

Task = tuple[str, str, str, int]
"""A task's batch, id, mode and first load."""


def derive(db: Connection, touched: str, prefix: str = "") -> None:
    """Add the rows of the tasks that meet `touched` (see `schema.derivation`) to the tables."""
    definitions = _read_definition_tokens(db, touched)
    bills: list[Sequence[Any]] = []
    entries: list[Sequence[Any]] = []
    for task, steps in _read_threads(db, touched):
        for group, positions in _group_decisions(steps).items():
            parts, charged = charge_thread(steps, definitions, positions)
            key = task + group
            bills.append((*key, *_totals(charged)))
            entries += [key + entry for entry in _entries(parts, charged)]
    _insert(db, "bills", prefix, bills)
    _insert(db, "ledger", prefix, entries)


def count_definitions(texts: Iterable[tuple[str, str]]) -> dict[str, int]:
    return {hash: 0 if text == "[]" else estimate_tokens(text) for hash, text in texts}


def _read_definition_tokens(db: Connection, touched: str) -> dict[str, int]:
    # Two plain queries, since planning them as one took longer than a small load's other work.
    used = f"SELECT DISTINCT instructions_hash, tools_hash FROM steps WHERE {touched}"
    pairs = db.execute(used.format(load="load")).fetchall()
    return count_definitions(read_definitions(db, {hash for pair in pairs for hash in pair}))


def read_definitions(db: Connection, hashes: Iterable[str | None]) -> list[tuple[str, str]]:
    return db.execute(
        "SELECT hash, text FROM definitions WHERE hash IN (SELECT unnest(?::JSON::VARCHAR[]))",
        [dump_json(list(hashes))],
    ).fetchall()


def _read_threads(db: Connection, touched: str) -> Iterator[tuple[Task, list[Step]]]:
    """Each thread's steps in order. The connection is busy until the last has been taken."""
    tasks = f"SELECT batch, task_id, mode, first_load FROM tasks WHERE {touched}"
    started = {task[1]: task for task in db.execute(tasks.format(load="first_load")).fetchall()}
    result = db.execute(
        f"""SELECT task_id, thread, {", ".join(Step._fields)}
        FROM steps WHERE {touched.format(load="load")} ORDER BY task_id, thread, position"""
    )
    rows = (row for some in iter(lambda: result.fetchmany(STEPS_AT_A_TIME), []) for row in some)
    for (task_id, _), thread in groupby(rows, itemgetter(0, 1)):
        if task_id in started:
            steps = [Step.read([row[2] and _parse(row[2]), *row[3:]]) for row in thread]
            yield started[task_id], steps


def _parse(tool_calls: str) -> Any:
    try:
        return json.loads(tool_calls)
    except ValueError, RecursionError:
        return None


def _group_decisions(steps: list[Step]) -> dict[tuple[Any, ...], set[int]]:
    """Nearly always one group: a thread keeps its model, and reports all its usage or none."""
    groups = defaultdict(set)
    for step in steps:
        if step.purpose:
            estimated = step.input_tokens is None or step.output_tokens is None
            version = None if step.cost_usd is None else step.price_version or "recorded"
            groups[step.purpose, bool(step.reused), step.model, estimated, version].add(
                step.position
            )
    return groups


def _totals(bills: list[Bill]) -> list[Any]:
    """The columns of `bills` from `model_calls` on."""
    figures = [
        (
            1,
            bill.decision.cached_input_tokens is not None,
            retries := max((bill.decision.attempts or 1) - 1, 0),
            retries * bill.input_tokens,
            bill.input_tokens,
            bill.cached_tokens,
            bill.written_tokens,
            bill.output_tokens,
            bill.decision.cost_usd or 0.0,
            bill.output_tokens * bill.output_price,
            bill.input_tokens * (bill.cached_price - bill.input_price),
            bill.input_tokens * (bill.write_price - bill.input_price),
        )
        for bill in bills
    ]
    totals = list(map(sum, zip(*figures, strict=True)))
    return totals if bills[0].decision.cost_usd is not None else [*totals[:-4], *[None] * 4]


def _entries(parts: list[Part], bills: list[Bill]) -> Iterator[tuple[Any, ...]]:
    """The columns of `ledger` from `source` on."""
    sums: dict[tuple[str, str | None], list[Any]] = defaultdict([0, 0, 0, 0, 0, 0.0, 0.0].copy)
    for part in parts:
        entry = sums[part.source, part.tool]
        entry[0] += part.charged
        entry[1] += part.first
        entry[2] += part.cached
        entry[5] += part.cost
    for bill in bills:
        for part in bill.output:
            entry = sums[part.source, part.tool]
            entry[3] += part.tokens
            entry[4] += part.tokens * (part.fleeting and part.source == "assistant")
            entry[6] += part.tokens * bill.output_price
        if bill.decision.cost_usd and not (bill.input_tokens or bill.output_tokens):
            sums["unattributed", None][5] += bill.decision.cost_usd
    for (source, name), entry in sums.items():
        if bills[0].decision.cost_usd is None:
            entry[5:] = None, None
        tool, tools_hash = (None, name) if source == "tool_schema" else (name, None)
        yield source, tool, tools_hash, *entry


def _insert(db: Connection, table: str, prefix: str, rows: list[Sequence[Any]]) -> None:
    if not rows:
        return
    # A JSON array for each column binds far faster than Python values do.
    columns = ", ".join(
        f"unnest(?::JSON::{kind}[])" for kind in schema.LEDGER_TABLES[table].values()
    )
    arrays = [to_json(column).decode() for column in zip(*rows, strict=True)]
    db.execute(f"INSERT INTO {prefix}{table} SELECT {columns}", arrays)
