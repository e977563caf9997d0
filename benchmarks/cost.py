"""The cost ledger over a million synthetic steps, and over very long tasks.

Run as `python -m benchmarks.cost [STEPS]`.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import agentreach as ar
from agentreach.protocol.events import Event
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition, Usage
from agentreach.tracing.inbox import all_or_nothing
from agentreach.tracing.transcript import Preamble, Transcript, add_cost

TOOLS = [ToolDefinition(f"tool_{n}", "Looks something up.", {"type": "object"}) for n in range(20)]
PREAMBLE = Preamble.of("Help the customer. " * 200, TOOLS)
START = 1_767_225_600
STEPS_A_TASK = 11


def task_events(ws: ar.Workspace, batch: str, number: int, turns: int) -> Iterator[Event]:
    chance = random.Random(number)
    task_id, when = f"{batch}-{number:08}", START + 20.0 * number
    yield {
        "kind": "task",
        "task_id": task_id,
        "batch": batch,
        "case_id": f"case-{number}",
        "mode": "live",
        "source": "benchmark",
        "user_id": f"user-{chance.randrange(1000)}",
        "time": when,
    }
    thread, sent = Transcript(task_id, batch), 1500
    step: Any = thread.message(Message("user", f"Where is order {number}?"))
    thread.add(step)
    yield step
    for turn in range(turns + 1):
        call = ToolCall(chance.choice(TOOLS).name, {"order": chance.randrange(10**6)}, f"c{turn}")
        said = Message("assistant", "", [call]) if turn < turns else Message("assistant", "Sent.")
        reply = Reply(said, Usage(sent, 20, sent // 1024 * 1024), model="gpt-4.1")
        step = thread.decision(reply, PREAMBLE, when)
        add_cost(step, reply, ws.prices, None)
        thread.add(step, said)
        yield step
        if turn < turns:
            items = [{"sku": chance.randrange(10**8)} for _ in range(chance.randrange(2, 20))]
            result = json.dumps({"state": "sent", "items": items})
            step = thread.tool_call(call, result, "ok", when)
            thread.add(step)
            yield step
            sent += 28 + len(result) // 3


def record(ws: ar.Workspace, batch: str, tasks: int, turns: int = 5) -> None:
    with all_or_nothing(ws.traces.inbox) as write:
        write(
            [{"kind": "definition", "hash": str(PREAMBLE.tools_hash), "text": PREAMBLE.tools_json}]
        )
        hash = str(PREAMBLE.instructions_hash)
        write([{"kind": "definition", "hash": hash, "text": PREAMBLE.instructions}])
        for number in range(tasks):
            write(task_events(ws, batch, number, turns))


def timed(work: Callable[[], object], repeats: int = 1) -> dict[str, float]:
    """The best of the repeats."""
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return dict(zip(("seconds", "cpu_seconds"), (round(s, 4) for s in min(runs)), strict=True))


def ask(folder: str) -> dict[str, Any]:
    """Runs in a process of its own, so that its peak memory is that of reading alone."""
    ws = ar.Workspace(folder)
    cost = ws.cost("live")
    figures: dict[str, Any] = {
        "per_tool": timed(lambda: ws.cost("live").by("tool"), 3),
        **{f"by_{name}": timed(lambda n=name: cost.by(n)) for name in ("day", "user", "task")},  # type: ignore[misc]
        "advice": timed(lambda: cost.advice),
        "waterfall": timed(lambda: ws.cost_change("live", "live")),
    }
    if (status := Path("/proc/self/status")).exists():
        peak = status.read_text().partition("VmHWM:")[2].split()[0]
        figures["peak_mb"] = int(peak) // 1024
    return figures


def many_tasks(folder: Path, steps: int) -> dict[str, Any]:
    ws, tasks = ar.Workspace(folder), steps // STEPS_A_TASK + 1
    record(ws, "live", tasks)
    figures = {"steps": tasks * STEPS_A_TASK, "load": timed(ws.traces.load)}
    figures["bytes_a_task"] = ws.traces.path.stat().st_size // tasks
    reader = [sys.executable, "-m", "benchmarks.cost", "--ask", str(folder)]
    figures |= json.loads(subprocess.check_output(reader))
    command = [sys.executable, "-m", "agentreach", "cost", "live", "--json", "-w", str(folder)]
    for name, more in (("command", []), ("command_with_advice", ["--advice"])):
        figures[name] = timed(lambda m=more: subprocess.check_output(command + m))["seconds"]  # type: ignore[misc]
    record(ws, "small", 1)
    return figures | {"load_one_more_task": timed(ws.traces.load)}


def long_task(folder: Path, turns: int) -> dict[str, Any]:
    ws = ar.Workspace(folder)
    ws.traces.load()
    record(ws, "long", 1, turns)
    return {
        "load": timed(ws.traces.load),
        "cost_with_advice": timed(lambda: ws.cost("long").advice),
        "bytes": ws.traces.path.stat().st_size,
    }


def main(steps: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        figures = many_tasks(folder / "many", steps)
        return figures | {f"{n}_turns": long_task(folder / str(n), n) for n in (300, 3000)}


if __name__ == "__main__":
    first = sys.argv[1] if len(sys.argv) > 1 else "1000000"
    print(json.dumps(ask(sys.argv[2]) if first == "--ask" else main(int(first)), indent=2))
