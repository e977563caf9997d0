"""Import a large synthetic JSON Lines file through the CLI, and report its peak memory (POSIX)."""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

WORDS = ["".join(random.Random(n).choices("abcdefghilmnoprstu", k=3 + n % 7)) for n in range(3000)]
TURNS = 5


def conversation(number: int) -> list[dict[str, Any]]:
    words = random.Random(number)
    messages: list[dict[str, Any]] = [{"role": "user", "content": f"Request {number}"}]
    for turn in range(TURNS):
        call = {"id": f"c{turn}", "function": {"name": "search", "arguments": f'{{"page":{turn}}}'}}
        result = " ".join(words.choices(WORDS, k=300))
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
    return [*messages, {"role": "assistant", "content": "Done."}]


def message_lines(number: int) -> Iterator[Any]:
    yield {"messages": conversation(number)}


def otlp_lines(number: int) -> Iterator[Any]:
    """One line for each model call, so that no line holds a whole trace."""
    messages = conversation(number)
    for place in range(1, len(messages), 2):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps(messages[:place]),
            "gen_ai.output.messages": json.dumps([messages[place]]),
        }
        span = {
            "traceId": f"{number + 1:032x}",
            "spanId": f"{place:016x}",
            "startTimeUnixNano": str((1_700_000_000 + place) * 10**9),
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        }
        yield {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def main() -> None:
    shapes = {"otlp": otlp_lines, "messages": message_lines}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--shape", choices=shapes, default="otlp")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "large.jsonl").open("w") as file:
            for tasks in count():
                if file.tell() >= args.megabytes * 2**20:
                    break
                file.writelines(f"{json.dumps(line)}\n" for line in shapes[args.shape](tasks))
        command = [sys.executable, "-m", "agentreach", "import", "large.jsonl", "--batch", "b"]
        start = time.perf_counter()
        done = subprocess.run([*command, "--json"], cwd=folder, check=True, stdout=subprocess.PIPE)
        wall = time.perf_counter() - start
        stored = Path(folder, "traces", "traces.duckdb").stat().st_size
    if (imported := json.loads(done.stdout))["tool_calls"] != TURNS * tasks:
        raise RuntimeError(f"expected {tasks} whole tasks: {imported}")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures = {
        **vars(args),
        "tasks": tasks,
        "wall_s": round(wall, 1),
        "cpu_s": round(used.ru_utime + used.ru_stime, 1),
        "peak_mb": round(used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
        "db_mb": round(stored / 2**20),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
