"""How the diff, the gate and the report grow with the cases. The traces are synthetic.

python -m benchmarks.diff_scale [CASES...]
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import agentreach as ar
from benchmarks.scripted import call, record, task


def batch(name: str, cases: int) -> Iterator[Iterator[Any]]:
    """Tasks of nine steps. Every result holds a clock, and a third of the candidate's split."""
    chance = random.Random(name)
    for number in range(cases):
        order = {"order_id": number}
        stamp = f"2026-01-05T12:{chance.randrange(60):02}:{chance.randrange(60):02}Z"
        items = [{"sku": f"S{number}-{line}", "price": line + 0.5} for line in range(8)]
        turns = [
            call("query_customer", order, {"name": f"Customer {number}", "fetched_at": stamp}),
            call("query_order", order, {"items": items, "fetched_at": stamp}),
            call("refund", order | {"amount": 50}),
            call("notify", order),
        ]
        split = name == "candidate" and chance.random() < 1 / 3
        if split and number % 2:
            turns[1], turns[2] = turns[2], turns[1]
        elif split:
            turns[2] = call("refund", order | {"amount": chance.randrange(500)})
        yield task(
            name,
            f"case-{number}",
            *turns,
            f"Order {number} is refunded.",
            request=f"Please refund order {number}.",
            passed=chance.random() < (0.6 if split else 0.95),
            instructions=f"You are the {name} support agent.",
            cost=0.001,
        )


def timed(job: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = job()
    spent = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    return result, {name: round(value, 2) for name, value in spent.items()}


def measure(cases: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        ws = record(ar.Workspace(folder), *batch("baseline", cases), *batch("candidate", cases))
        ws.gate("baseline", "candidate").to_json()  # loads the inbox and the libraries
        diff, diff_time = timed(lambda: ws.diff("baseline", "candidate"))
        report, report_time = timed(lambda: ws.report("baseline", "candidate"))
        return {
            "cases": cases,
            "flipped": len(diff.flipped),
            "diff": diff_time,
            "diff_as_json": timed(diff.to_json)[1],
            "gate": timed(lambda: ws.gate("baseline", "candidate").to_json())[1],
            "failures": timed(lambda: ws.failures("candidate"))[1],
            "health": timed(lambda: ws.health("candidate"))[1],
            "report_seconds": report_time["seconds"],
            "report_megabytes": round(report.html.stat().st_size / 1e6, 2),
        }


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [2_500, 5_000, 10_000]
    print(json.dumps([measure(size) for size in sizes], indent=2))
