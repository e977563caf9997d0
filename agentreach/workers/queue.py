"""A Temporal task queue that belongs to one state store."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import BadInput, StoreError
from agentreach.state.store import StateStore

try:
    from temporalio.api.enums.v1 import TaskQueueType
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
    from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
    from temporalio.common import Priority, WorkflowIDConflictPolicy
    from temporalio.envconfig import ClientConfig
    from temporalio.service import RPCError
except ImportError:
    raise BadInput("workers need `pip install 'agentreach[temporal]'`") from None

from agentreach.workers import workflows

ADDRESS_VARIABLE = "TEMPORAL_ADDRESS"
REPLY_TIME = timedelta(seconds=10)


@dataclass(frozen=True)
class Place:
    """Where work waits, and how far forward."""

    queue: str = "default"
    priority: int = 3

    def __post_init__(self) -> None:
        if type(self.priority) is not int or not 1 <= self.priority <= 5:
            raise BadInput(f"a priority is from 1 (first) to 5 (last), not {self.priority!r}")
        if not (self.queue.isprintable() and 0 < len(self.queue) <= 100):
            raise BadInput(f"a queue's name is 1 to 100 printable characters, not {self.queue!r}")


def by_name(given: object, what: str) -> str:
    if not isinstance(given, str):
        raise BadInput(f"workers load {what} by its name, so give that as text, not the object")
    return given


class Queues:
    def __init__(self, store: StateStore, lease_seconds: float) -> None:
        # Part of every name, so that a worker on another store never takes these ids.
        self._store_id = store.setting("id") or store.agree("id", secrets.token_hex(4))
        self.lease_seconds = lease_seconds
        self.sweep_queue = f"agentreach-{self._store_id}.sweep"
        """Its own, so that it needs none of the slots that tasks fill."""
        self._client: Client | None = None

    def name(self, queue: str) -> str:
        return f"agentreach-{self._store_id}-{queue}"

    async def client(self) -> Client:
        if self._client is None:
            if not os.environ.get(ADDRESS_VARIABLE):
                raise BadInput(f"set {ADDRESS_VARIABLE} to your Temporal server, as host:port")
            with _reaching():
                self._client = await Client.connect(**ClientConfig.load_client_connect_config())
        return self._client

    async def send(
        self, kind: workflows.Kind, id: str, place: Place, *, again: bool = False
    ) -> WorkflowHandle[Any, Any]:
        """Have a worker take up an id. If one is at it already, `again` makes it look once more."""
        return await self._start(
            workflows.Work.run,
            workflows.Order(kind, id, self.lease_seconds),
            id=f"{kind}-{self._store_id}-{digest(id)}",
            task_queue=self.name(place.queue),
            priority=Priority(priority_key=place.priority),
            start_signal="again" if again else None,
        )

    async def finish(self, kind: workflows.Kind, id: str, place: Place) -> None:
        """Send an id, and wait until a worker is through with it."""
        handle = await self.send(kind, id, place)
        with _reaching():
            await handle.result()

    async def keep_sweeping(self) -> None:
        """One sweep serves all workers of a store."""
        name = self.sweep_queue
        await self._start(workflows.Sweep.run, self.lease_seconds, id=name, task_queue=name)

    async def _start(self, *arguments: Any, **options: Any) -> WorkflowHandle[Any, Any]:
        client = await self.client()
        with _reaching():
            return await client.start_workflow(
                *arguments,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=min(REPLY_TIME, timedelta(seconds=self.lease_seconds)),
                rpc_timeout=REPLY_TIME,
                **options,
            )

    async def workers(self, queue: str) -> list[str]:
        """Those that asked for work in the last few minutes."""
        client = await self.client()
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=self.name(queue)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with _reaching():
            found = await client.workflow_service.describe_task_queue(request, timeout=REPLY_TIME)
        return sorted({poller.identity for poller in found.pollers})


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (RPCError, WorkflowFailureError, RuntimeError, ValueError) as error:
        address = os.environ.get(ADDRESS_VARIABLE)
        raise StoreError(f"cannot use Temporal at {address}: {error}") from None
