"""Whether a recording process grows. The model is synthetic.

python -m benchmarks.scale.recording [TASKS]
"""

import json
import sys
import tempfile
from typing import Any

import psutil

import agentreach as ar
from benchmarks.scale.storing import LOOKING

STRETCHES = 10


def measure(tasks: int) -> dict[str, Any]:
    """The least and the most memory in each stretch of the tasks."""
    process, stretches = psutil.Process(), []
    with tempfile.TemporaryDirectory() as folder:
        ws = ar.Workspace(folder)
        for stretch in range(STRETCHES):
            sizes = []
            for number in range(tasks // STRETCHES):
                ws.run(LOOKING, f"Where is order {stretch}-{number}?")
                if number % 100 == 0:
                    sizes.append(process.memory_info().rss // 10**6)
            blocks = sys.getallocatedblocks()
            stretches.append({"least_mb": min(sizes), "most_mb": max(sizes), "objects": blocks})
            print(stretches[-1], file=sys.stderr)
        ws.recorder.close()
        (row,) = ws.traces.rows("SELECT count(*) AS traced FROM tasks WHERE status = 'done'")
    return {"tasks": tasks, **row, "stretches": stretches}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 100_000)))
