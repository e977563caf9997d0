"""How everything that users call grows with the workspace. Run `python -m benchmarks.scale`."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import agentreach as ar

Where = Literal["every size", "smaller", "smallest", "odd"]
"""What only repeats work that is timed elsewhere leaves out the million, or all but one size."""


@dataclass(frozen=True)
class Operation:
    """What is timed. Its name starts with what it covers, and may go on after a comma.

    That is a method (`diff`), a command (`agentreach tasks list`) or a notebook (`cost.ipynb`).
    """

    run: Callable[[ar.Workspace], Any]
    """If it returns a function, it only prepared the ground, and that function is timed."""
    on: Where = "every size"
    steady: bool = False
    """It must take no longer in a larger workspace."""
    changes: bool = False
    """It runs last, in the order listed, on one copy of the workspace that all such share."""


def command(*arguments: str, on: Where = "smallest", **marks: bool) -> Operation:
    """A command adds only its start-up to a method, so by default one size is enough."""
    return Operation(lambda ws: run_command(ws, *arguments), on, **marks)


def run_command(ws: ar.Workspace, *arguments: str) -> str:
    line = [sys.executable, "-m", "agentreach", "-w", str(ws.path), *arguments]
    done = subprocess.run(line, capture_output=True, encoding="utf-8", cwd=ws.path)
    # 1 and 3 are verdicts.
    if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr.strip()[-300:])
    return done.stdout
