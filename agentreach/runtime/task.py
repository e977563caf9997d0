"""A task as its caller sees it, with real values."""

from dataclasses import dataclass, field
from typing import Any

from agentreach.protocol.canonical import dump_json
from agentreach.protocol.events import TaskStatus
from agentreach.state.store import TaskRecord

_NEXT_STEPS = {
    "approval": "agentreach approvals approve {id} --by NAME",
    "unknown_outcome": "agentreach tasks reconcile {task_id} --happened (or --did-not-happen)",
}


@dataclass(frozen=True)
class Task:
    id: str
    status: TaskStatus
    output: Any = None
    """The answer, once the task is done."""
    error: str | None = None
    error_code: str | None = None
    waiting_for: list[dict[str, Any]] = field(default_factory=list)
    """Each has a `kind`, such as `approval` or `unknown_outcome`, and a `reason`."""
    state: str = ""
    agent: str = ""
    batch: str = ""

    @classmethod
    def of(cls, record: TaskRecord) -> "Task":
        data = record.data
        return cls(
            record.id,
            record.status,
            data.get("output"),
            data.get("error"),
            data.get("error_code"),
            data.get("waiting_for", []),
            record.state,
            record.context["agent"],
            record.context["batch"],
        )

    def to_json(self) -> dict[str, Any]:
        return {"task_id": self.id, **vars(self)}

    def __str__(self) -> str:
        lines = [f"Task {self.id}: {self.status}"]
        if self.error:
            lines.append(f"{self.error_code}: {self.error}")
        for need in self.waiting_for:
            advice = _NEXT_STEPS.get(need["kind"], "").format(task_id=self.id, **need)
            lines.append(f"- {need['reason']}" + (f": {advice}" if advice else ""))
        if self.output is not None:
            lines.append(self.output if isinstance(self.output, str) else dump_json(self.output))
        return "\n".join(lines)
