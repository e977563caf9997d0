"""Limits on one task."""

from dataclasses import dataclass

from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.stops import TaskFailed


@dataclass(frozen=True)
class Limits:
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise BadInput(f"{name} must be above 0, not {value!r}")


NO_LIMITS = Limits()


class Meter:
    """What a task has used. It is rebuilt from the journal, so limits hold across resumes."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.tokens = 0
        self.cost_usd = 0.0
        self._seconds = 0.0
        self._busy_until = 0.0

    def add_time(self, started: float, seconds: float) -> None:
        """Steps that overlap count once, and the gaps between runs not at all."""
        self._seconds += max(0.0, started + seconds - max(started, self._busy_until))
        self._busy_until = max(self._busy_until, started + seconds)

    def seconds_left(self) -> float | None:
        """Raises `TaskFailed` when there are none."""
        if self.limits.max_seconds is None:
            return None
        if self._seconds >= self.limits.max_seconds:
            raise self.out_of_time()
        return self.limits.max_seconds - self._seconds

    def out_of_time(self) -> TaskFailed:
        reason = f"stopped at the limit of {self.limits.max_seconds:g} s"
        return TaskFailed(ErrorCode.ERR_TIME_LIMIT, reason)

    def check_spending(self) -> None:
        most_tokens, most_cost = self.limits.max_tokens, self.limits.max_cost_usd
        if most_tokens is not None and self.tokens >= most_tokens:
            reason = f"stopped after {self.tokens:,} tokens, at the limit of {most_tokens:,}"
            raise TaskFailed(ErrorCode.ERR_TOKEN_LIMIT, reason)
        if most_cost is not None and self.cost_usd >= most_cost:
            reason = f"stopped after ${self.cost_usd:.4f}, at the limit of ${most_cost:g}"
            raise TaskFailed(ErrorCode.ERR_COST_LIMIT, reason)
