"""How long the trace explorer takes to answer, among many tasks and within a long one.

python -m benchmarks.explorer [TASKS]. The traces are synthetic. Drawing in the browser is left out.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import agentreach as ar
from agentreach.protocol.messages import Message
from benchmarks.diff_scale import batch, timed
from benchmarks.scripted import call, record, task

TURNS = 300


def long_task() -> Iterator[Any]:
    turns: list[Any] = []
    for number in range(TURNS):
        result = {"rows": [{"id": f"{number}-{row}", "note": "word " * 16} for row in range(20)]}
        turns += [call("look", {"page": number}, result), "Found.", Message("user", "Next.")]
    return task("long", "long", *turns, task_id="long", passed=False, cost=0.001)


def measure(ws: ar.Workspace) -> dict[str, Any]:
    ws.explore("long")  # loads the inbox and the libraries
    explorer, opening = timed(ws.explore)
    last_decision = ws.trace("long").decision(-1).entry.step["position"]
    clicks: dict[str, dict[str, Any]] = {
        "turn_a_page": {"action": "page", "number": 5},
        "select_a_failed_task": {"action": "select", "task": explorer.tasks.ids[7]},
        "filter_by_tool": {"action": "filter", "tool": "refund", "order": "dearest"},
        "search_all_text": {"action": "filter", "text": "s777-3"},
        "select_the_long_task": {"action": "select", "task": "long"},
        "open_its_last_decision": {
            "action": "step",
            "task": "long",
            "thread": "",
            "position": last_decision,
        },
        "label": {"action": "label", "task": explorer.tasks.ids[7], "verdict": "pass"},
    }
    figures = {"tasks": explorer.tasks.total, "turns": TURNS, "open": opening}
    return figures | {
        name: timed(lambda click=click: explorer.ask(**click))[1] for name, click in clicks.items()
    }


if __name__ == "__main__":
    tasks = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as folder:
        workspace = record(ar.Workspace(folder), *batch("candidate", tasks), long_task())
        print(json.dumps(measure(workspace), indent=2))
