"""Limits on one task, and a spending cap on many."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.stops import TaskFailed, Waiting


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


class SpendingCap:
    """Shared by the tasks of one replay. Each call reserves its likely cost before it is sent."""

    def __init__(self, most_usd: float, spent_usd: float, dearest_call: float | None) -> None:
        self.most_usd = most_usd
        self.spent_usd = spent_usd
        self.reached = False
        self._reserved = 0.0
        self._calls = 0
        self._dearest = dearest_call
        self._changed = asyncio.Condition()

    @asynccontextmanager
    async def reserving(self, estimate: float) -> AsyncIterator[None]:
        """Raises `Waiting` at the cap, so that the task can go on under a higher one."""

        def likely() -> float:
            return max(estimate, self._dearest or 0.0)

        def fits() -> bool:
            return self.spent_usd + self._reserved + likely() <= self.most_usd + 1e-12

        async with self._changed:
            # The first call goes alone: until it returns, a call's cost is only a guess.
            await self._changed.wait_for(
                lambda: not self._calls or (self._dearest is not None and fits())
            )
            if self.reached or not fits():
                self.reached = True
                reason = f"the spending cap of ${self.most_usd:g} is reached"
                raise Waiting({"kind": "spending_cap", "reason": reason})
            reserved = likely()
            self._reserved += reserved
            self._calls += 1
        try:
            yield
        finally:
            self._reserved -= reserved
            self._calls -= 1
            async with self._changed:
                self._changed.notify_all()

    def spend(self, cost_usd: float) -> None:
        self.spent_usd += cost_usd
        self._dearest = max(cost_usd, self._dearest or 0.0)
