"""Workflows, their contracts, and pictures of what ran."""

import os
from typing import TYPE_CHECKING, Any

from agentreach.workspace.explaining import Explaining
from agentreach.workspace.running import Running

if TYPE_CHECKING:
    from agentreach.analysis.traffic import Traffic
    from agentreach.runtime.workflows.desk import Workflows
    from agentreach.runtime.workflows.publishing import Schemas


class Orchestrating(Running, Explaining):
    @property
    def workflows(self) -> "Workflows":
        from agentreach.runtime.workflows.desk import Workflows

        return Workflows(self.engine)

    @property
    def schemas(self) -> "Schemas":
        from agentreach.runtime.workflows.publishing import Schemas

        return Schemas(self.path)

    def traffic(self, batch: str, name: str | None = None) -> "Traffic":
        """A batch's traffic and dwell times, laid over its workflow or task graph."""
        from agentreach.analysis.traffic import batch_traffic

        return batch_traffic(self.traces, self.pins.resolve(batch), name)

    def task_path(self, task_id: str | None = None, *, batch: str = "live") -> "Traffic":
        """The way that one task took. Without an id, that of the batch's most troubled task."""
        from agentreach.analysis.traffic import task_path, telling_path

        if task_id is None:
            return telling_path(self.traces, self.pins.resolve(batch))
        return task_path(self.traces, task_id)

    def draw(self, what: Any, file: str | os.PathLike[str] | None = None) -> str:
        """Write a workflow, a graph, traffic or a path to a `.svg` or `.mmd` file; return its name.

        Without a file, return Mermaid.
        """
        from agentreach.views.pictures import write_picture

        return write_picture(self.load_agent(what) if isinstance(what, str) else what, file)
