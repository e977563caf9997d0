"""A spending cap on many tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentreach.protocol.stops import Waiting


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
