"""Time one operation in a process of its own."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

import agentreach as ar
from benchmarks.scale import Operation, explaining, storing

OPERATIONS: dict[str, Operation] = explaining.OPERATIONS | storing.OPERATIONS

# Loaded once, as in a notebook that is in use. The commands' figures include all loading.
_LIBRARIES = ["pandas", "duckdb", "scipy.special", "plotly.graph_objects", "deepdiff", "anywidget"]


def measure(name: str, folder: Path, limit: float) -> dict[str, Any]:
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__, *_LIBRARIES])
    answers, answer = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(name, folder, answer))
    process.start()
    answer.close()
    try:
        return dict(answers.recv()) if answers.poll(limit) else {"error": f"over {limit:g} s"}
    except EOFError:
        return {"error": "the process died"}
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*psutil.Process(process.pid).children(True), process]:
                each.kill()
        process.join()


def _report(name: str, folder: Path, answer: Connection) -> None:
    os.dup2(2, 1)
    try:
        ws = ar.Workspace(folder)
        figures, result = _timed(lambda: OPERATIONS[name].run(ws))
        if callable(result):
            figures, result = _timed(result)
        shown = {"shown_kb": len(result.encode()) // 1000} if isinstance(result, str) else {}
        answer.send(figures | shown | {"peak_mb": _peak_bytes() // 10**6})
    except Exception as error:
        answer.send({"error": f"{type(error).__name__}: {error}"[:400]})


def _timed(work: Any) -> tuple[dict[str, float], Any]:
    """CPU time includes that of the commands and kernels that the work started."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    result = work()
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    return {"seconds": round(wall, 3), "cpu_seconds": round(cpu, 3)}, result


def _peak_bytes() -> int:
    """Of this process, or of the largest that it started."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    both = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * max(resource.getrusage(whose).ru_maxrss for whose in both)
