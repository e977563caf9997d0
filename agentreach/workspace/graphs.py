"""Outside events for task graphs, and the requests that no graph took."""

import asyncio
from typing import Any

from agentreach.process.threads import block_on
from agentreach.runtime.task import Task
from agentreach.workspace.explaining import Explaining
from agentreach.workspace.running import AgentLike, Running, ShadowLike
lazy from agentreach.analysis.fallbacks import Fallbacks, find_fallbacks
lazy from agentreach.runtime.graphs.events import deliver, when_released


class Graphs(Running, Explaining):
    def deliver(
        self,
        task_id: str,
        event: str,
        data: Any = None,
        *,
        agent: AgentLike | None = None,
        shadow: ShadowLike = None,
    ) -> Task:
        """Give a task an outside event, early or late, and go on with the task if `agent` is given.

        Without `agent`, the event is saved for whoever resumes the task.
        """
        return block_on(self.adeliver(task_id, event, data, agent=agent, shadow=shadow))

    async def adeliver(
        self,
        task_id: str,
        event: str,
        data: Any = None,
        *,
        agent: AgentLike | None = None,
        shadow: ShadowLike = None,
    ) -> Task:
        """The async form of `deliver`."""
        deliver(self.engine, task_id, event, data)
        if agent is None:
            await asyncio.to_thread(self._wake, task_id)
            return self.tasks.get(task_id)
        return await when_released(task_id, lambda: self.aresume(agent, task_id, shadow=shadow))

    def fallbacks(self, batch: str) -> Fallbacks:
        """The paths that free planning took when no template fitted, the commonest first."""
        return find_fallbacks(self.traces, self.pins.resolve(batch))
