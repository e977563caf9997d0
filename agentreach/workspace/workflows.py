"""Workflows, their contracts, and pictures of what ran."""

import os
from typing import Any

from agentreach.workspace.explaining import Explaining
from agentreach.workspace.running import Running
lazy from agentreach.analysis.traffic import Traffic, batch_traffic, task_path, telling_path
lazy from agentreach.runtime.workflows.desk import Workflows
lazy from agentreach.runtime.workflows.publishing import Schemas
lazy from agentreach.views.pictures import write_picture


class Orchestrating(Running, Explaining):
    @property
    def workflows(self) -> Workflows:
        return Workflows(self.engine)

    @property
    def schemas(self) -> Schemas:
        return Schemas(self.path)

    def traffic(self, batch: str, name: str | None = None) -> Traffic:
        """A batch's traffic and dwell times, laid over its workflow or task graph."""
        return batch_traffic(self.traces, self.pins.resolve(batch), name)

    def task_path(self, task_id: str | None = None, *, batch: str = "live") -> Traffic:
        """The way that one task took. Without an id, that of the batch's most troubled task."""
        if task_id is None:
            return telling_path(self.traces, self.pins.resolve(batch))
        return task_path(self.traces, task_id)

    def draw(self, what: Any, file: str | os.PathLike[str] | None = None) -> str:
        """Write a workflow, a graph, traffic or a path to a `.svg` or `.mmd` file; return its name.

        Without a file, return Mermaid.
        """
        return write_picture(self.load_agent(what) if isinstance(what, str) else what, file)
