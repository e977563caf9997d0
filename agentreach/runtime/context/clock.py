"""The recorded clock: seconds from a task's start, read live and only ever replayed elsewhere."""

import json
import time
from collections.abc import Iterable

from agentreach.runtime.run import Run

TURN_CLOCKS = "turn_clocks"
"""The attribute in which a replay is given the clock of each of its turns."""


def clocks_of(turns: Iterable[float | None]) -> dict[str, list[float | None]]:
    """The attributes that a replay needs for turns at these times."""
    clocks = list(turns)
    return {TURN_CLOCKS: clocks} if any(clocks) else {}


def live_clock(run: Run) -> float:
    started: float = run.record.context["start"]["time"]
    return round(time.time() - started, 3)


def turn_clock(run: Run, thread: str, index: int) -> float | None:
    """When a turn of the user's arrived, if that is on record."""
    key, start = f"clock:{thread}:{index}", run.record.context["start"]
    clock: float | None = None
    if run.mode == "live":
        if key not in run.journal.entries:
            run.save(key, live_clock(run))
        clock = run.journal.get(key)
    elif run.mode == "shadow":
        clock = json.loads(run.parts.store.entry(start.get("parent_task_id", ""), key) or "null")
    elif not thread and index < len(clocks := start.get("attributes", {}).get(TURN_CLOCKS, ())):
        clock = clocks[index]
    return clock
