"""Trace an agent that calls the providers' SDKs itself."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentreach.protocol.users import User
from agentreach.workspace.base import WorkspaceBase
lazy from agentreach.runtime.capture.clients import listen
lazy from agentreach.runtime.capture.task import CapturedTask, Destination, task_fields
lazy from agentreach.runtime.capture.tracer import Tracer


class Capturing(WorkspaceBase):
    def wrap[Client](
        self, client: Client, *, batch: str = "live", agent: str | None = None
    ) -> Client:
        """Trace the model calls of an OpenAI or Anthropic client, and return the same client."""
        listen(client, Tracer(self._destination(), batch, agent))
        return client

    def task(
        self,
        request: str | None = None,
        *,
        batch: str | None = None,
        case_id: str | None = None,
        user: User | str | None = None,
        agent: str | None = None,
        tags: str | Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
    ) -> CapturedTask:
        """Group the calls that wrapped clients make inside a `with` block into one task.

        By default, the request is the first user's message and the batch is the client's.
        """
        fields = task_fields(request, case_id, user, agent, tags, attributes)
        return CapturedTask(self._destination(), batch, **fields)

    def _destination(self) -> Destination:
        return Destination(self.recorder, self.redactor, self.prices)
