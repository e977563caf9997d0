"""Fill the tables `bills` and `ledger` from the steps of tasks."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from duckdb import DuckDBPyConnection as Connection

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
    definitions = read_definition_tokens(db, touched)
    bills: list[Sequence[Any]] = []
    entries: list[Sequence[Any]] = []
    for task, steps in read_threads(db, touched):
        groups = {step.position: _group(step) for step in steps if step.purpose}
        # Nearly always one: a thread keeps its model, and its usage is all known or all not.
        for group in dict.fromkeys(groups.values()):
            counted = {position for position, other in groups.items() if other == group}
            parts, charged = charge_thread(steps, definitions, lambda s: s.position in counted)  # noqa: B023
            bills.append((*task, *group, *_totals(charged)))
            entries += [(*task, *group, *entry) for entry in _entries(parts, charged)]
    _insert(db, "bills", prefix, bills)
    _insert(db, "ledger", prefix, entries)


def count_definitions(texts: Iterable[tuple[str, str]]) -> dict[str, int]:
    return {hash: 0 if text == "[]" else estimate_tokens(text) for hash, text in texts}


def read_definition_tokens(
    db: Connection, touched: str, parameters: Mapping[str, Any] | None = None
) -> dict[str, int]:
    found = db.execute(
        f"""SELECT hash, text FROM definitions WHERE hash IN (
            SELECT unnest([instructions_hash, tools_hash]) FROM (
                SELECT DISTINCT instructions_hash, tools_hash
                FROM steps WHERE {touched.format(load="load")}
            )
        )""",
        parameters,
    )
    return count_definitions(found.fetchall())


def read_threads(
    db: Connection, touched: str, parameters: Mapping[str, Any] | None = None
) -> Iterator[tuple[Task, list[Step]]]:
    """Each thread's steps in order. The connection is busy until the last has been taken."""
    tasks = f"SELECT batch, task_id, mode, first_load FROM tasks WHERE {touched}"
    found = db.execute(tasks.format(load="first_load"), parameters).fetchall()
    started = {task[1]: task for task in found}
    result = db.execute(
        f"""SELECT task_id, thread, {", ".join(Step._fields)}
        FROM steps WHERE {touched.format(load="load")} ORDER BY task_id, thread, position""",
        parameters,
    )
    rows = (row for some in iter(lambda: result.fetchmany(STEPS_AT_A_TIME), []) for row in some)
    for (task_id, _), thread in groupby(rows, itemgetter(0, 1)):
        if task_id in started:
            steps = [Step._make((row[2] and json.loads(row[2]), *row[3:])) for row in thread]
            yield started[task_id], steps


def _group(decision: Step) -> tuple[Any, ...]:
    estimated = decision.input_tokens is None or decision.output_tokens is None
    version = None if decision.cost_usd is None else decision.price_version or "recorded"
    return decision.purpose, bool(decision.reused), decision.model, estimated, version


def _totals(bills: list[Bill]) -> list[Any]:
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
    sums: dict[tuple[str, str | None], list[Any]] = {}
    for part in parts:
        entry = sums.setdefault((part.source, part.tool), [0, 0, 0, 0, 0, 0.0, 0.0])
        entry[0] += part.charged
        entry[1] += part.first
        entry[2] += part.cached
        entry[5] += part.cost
    for bill in bills:
        for part in bill.output:
            entry = sums.setdefault((part.source, part.tool), [0, 0, 0, 0, 0, 0.0, 0.0])
            entry[3] += part.tokens
            entry[4] += part.tokens * (part.fleeting and part.source == "assistant")
            entry[6] += part.tokens * bill.output_price
        if bill.decision.cost_usd and not (bill.input_tokens or bill.output_tokens):
            entry = sums.setdefault(("unattributed", None), [0, 0, 0, 0, 0, 0.0, 0.0])
            entry[5] += bill.decision.cost_usd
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
        f"""unnest(from_json(?, '["{kind}"]'))""" for kind in schema.LEDGER_TABLES[table].values()
    )
    arrays = [dump_json(column) for column in zip(*rows, strict=True)]
    db.execute(f"INSERT INTO {prefix}{table} SELECT {columns}", arrays)
