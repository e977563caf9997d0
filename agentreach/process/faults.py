"""Named moments at which a crash matters most. The crash harness kills a process at each."""

from collections.abc import Callable
from typing import Literal, get_args

FaultPoint = Literal[
    "task_claimed",
    "step_produced",
    "step_saved",
    "write_announced",
    "write_returned",
    "write_settled",
    "approval_saved",
    "end_traced",
    "task_released",
]
FAULT_POINTS: tuple[FaultPoint, ...] = get_args(FaultPoint)

traps: list[Callable[[FaultPoint], None]] = []


def fault_point(name: FaultPoint) -> None:
    for trap in traps:
        trap(name)
