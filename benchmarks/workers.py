"""One worker against two, on Temporal and PostgreSQL, with a synthetic model that takes 200 ms.

    python -m benchmarks.workers --tasks 200 --concurrency 4

A task is three decisions, a read and a write. Workers are processes with folders of their own.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.fleet import Fleet
from benchmarks.servers import Postgres, Temporal

MODEL_SECONDS_A_TASK = 0.6
AGENT = """
import asyncio, os
import agentreach as ar

look = ar.tool(effect="read", name="look")(lambda: os.getpid())
charge = ar.tool(effect="write", name="charge")(lambda: "charged")

async def decide(messages):
    await asyncio.sleep(0.2)
    turn = sum(message.role == "assistant" for message in messages)
    return [ar.ToolCall("look", {}), ar.ToolCall("charge", {}), "done"][turn]

agent = ar.Agent("slow", ar.FunctionModel(decide), tools=[look, charge])
"""

_FIGURES = """
SELECT count(DISTINCT task_id) AS tasks, count(*) FILTER (tool = 'charge') AS writes,
    count(DISTINCT text) FILTER (tool = 'look') AS workers_that_took_part
FROM steps WHERE batch = ?"""


def measure(root: Path, workers: int, tasks: int, concurrency: int) -> dict[str, Any]:
    with Fleet(root, {"slow.py": AGENT}) as fleet:
        home = fleet.workspace("home")

        def run(batch: str, count: int) -> dict[str, Any]:
            began = time.monotonic()
            for id in [home.submit("slow:agent", "go", batch=batch).id for _ in range(count)]:
                assert home.wait(id, timeout=600).status == "done"
            rate = count / (time.monotonic() - began)
            return home.traces.rows(_FIGURES, [batch])[0] | {"tasks_a_second": round(rate, 2)}

        for number in range(workers):
            fleet.start(f"worker-{number}", "--concurrency", concurrency)
        while run("warm-up", 2 * workers * concurrency)["workers_that_took_part"] < workers:
            pass
        ceiling = workers * concurrency / MODEL_SECONDS_A_TASK
        return run("timed", tasks) | {"ceiling": round(ceiling, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--concurrency", type=int, default=4)
    options, found = parser.parse_args(), {}
    with Postgres() as postgres, Temporal() as temporal:
        for name, workers in (("one", 1), ("two", 2)):
            os.environ["TEMPORAL_ADDRESS"] = temporal.address
            os.environ["AGENTREACH_STATE_URL"] = postgres.new_url()
            with tempfile.TemporaryDirectory() as root:
                found[name] = measure(Path(root), workers, options.tasks, options.concurrency)
    speedup = round(found["two"]["tasks_a_second"] / found["one"]["tasks_a_second"], 2)
    print(json.dumps(vars(options) | found | {"speedup": speedup}, indent=2))


if __name__ == "__main__":
    main()
