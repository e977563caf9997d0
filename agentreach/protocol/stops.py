"""The ways in which a task stops before it is done."""

from typing import Any

from agentreach.protocol.errors import ErrorCode


class Stop(BaseException):
    """Unwinds a task up to the engine. Like a cancellation, `except Exception` lets it pass."""


class Waiting(Stop):
    """The task needs something from outside. Each need has a `kind` and a `reason`."""

    def __init__(self, *needs: dict[str, Any]) -> None:
        super().__init__("; ".join(need["reason"] for need in needs))
        self.needs = list(needs)


class TaskFailed(Stop):
    def __init__(self, code: ErrorCode, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Fenced(Stop):
    """Another worker or an operator has taken the task, so this one may save nothing more."""


def gravest(stops: list[BaseException]) -> BaseException:
    """The one exception that stands for several from concurrent work. Waits are merged."""
    for stop in stops:
        if not isinstance(stop, Waiting):
            return stop
    return Waiting(*(need for stop in stops if isinstance(stop, Waiting) for need in stop.needs))
