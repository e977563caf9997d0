"""All that Temporal knows: an id to work on until a worker gets through, and a regular sweep.

Temporal replays these, so a change to the order of their calls needs new workflow names.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy

Kind = Literal["task", "shard"]

# A task has limits of its own, and a dead worker shows by its missing heartbeats.
_NO_LIMIT = timedelta(days=365)


@dataclass(frozen=True)
class Order:
    kind: Kind
    id: str
    lease_seconds: float


@workflow.defn(name="agentreach.work.v1")
class Work:
    """Ends when the task stops, so a task that waits holds nothing in Temporal."""

    def __init__(self) -> None:
        self._wanted = True

    @workflow.signal
    def again(self) -> None:
        self._wanted = True

    @workflow.run
    async def run(self, order: Order) -> None:
        lease = timedelta(seconds=order.lease_seconds)
        while self._wanted:
            self._wanted = False
            await workflow.execute_activity(
                order.kind,
                order.id,
                start_to_close_timeout=_NO_LIMIT,
                heartbeat_timeout=lease,
                retry_policy=RetryPolicy(initial_interval=lease / 30, maximum_interval=lease / 3),
            )


@workflow.defn(name="agentreach.sweep.v1")
class Sweep:
    @workflow.run
    async def run(self, lease_seconds: float) -> None:
        interval = timedelta(seconds=lease_seconds / 3)
        await workflow.execute_activity(
            "sweep",
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=lease_seconds),
            retry_policy=RetryPolicy(initial_interval=interval, maximum_interval=interval),
        )
        await workflow.sleep(interval)
        workflow.continue_as_new(lease_seconds)
