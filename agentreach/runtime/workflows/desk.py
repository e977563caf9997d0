"""What an operator does with workflows and their tasks: `ws.workflows`."""

from datetime import UTC, datetime
from typing import Any

from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import User
from agentreach.runtime.engine import Engine
from agentreach.runtime.operations import OPERATOR
from agentreach.runtime.task import Task
from agentreach.runtime.workflows import upgrades
from agentreach.runtime.workflows.steering import awaiting_review
from agentreach.runtime.workflows.versions import load_workflow, remember
from agentreach.runtime.workflows.workflow import Workflow


class Workflows:
    """Wherever a workflow is wanted, `module:attribute` will do."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def load(self, workflow: Workflow | str) -> Workflow:
        """Take in a definition, from its file as it is now. Earlier ones keep their tasks."""
        if isinstance(workflow, str):
            return load_workflow(workflow, self._engine.parts)
        if not isinstance(workflow, Workflow):
            raise BadInput(f"{workflow!r} is not an ar.Workflow")
        remember(workflow, self._engine.parts)
        return workflow

    def check(
        self, workflow: Workflow | str, against: Workflow | str | None = None
    ) -> upgrades.WorkflowCheck:
        """How it differs from the versions that tasks are pinned to, and from `against`."""
        others = [] if against is None else [self.load(against)]
        return upgrades.check(self._engine, self.load(workflow), others)

    def migrate(
        self, workflow: Workflow | str, *, dry_run: bool = False, by: User = OPERATOR
    ) -> upgrades.Migration:
        """Pin the unfinished tasks of its other versions to this one."""
        reference = workflow if isinstance(workflow, str) else None
        return upgrades.migrate(self._engine, self.load(workflow), by, dry_run, reference)

    def reviews(self) -> list[dict[str, Any]]:
        """The tasks in AWAITING_HUMAN_REVIEW, the most pressing first."""
        return [
            {
                "task_id": record.id,
                "workflow": record.context["agent"],
                "priority": record.context["workflow"]["priority"],
                "since": datetime.fromtimestamp(record.updated_at, UTC).isoformat("T", "seconds"),
                "reason": "; ".join(need["reason"] for need in Task.of(record).waiting_for),
            }
            for record in awaiting_review(self._engine)
        ]
