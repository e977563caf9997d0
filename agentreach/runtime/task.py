"""A task as its caller sees it, with real values."""

from dataclasses import dataclass, field
from typing import Any

from agentreach.protocol.canonical import dump_json
from agentreach.protocol.events import TaskStatus
from agentreach.protocol.shown import Shown
from agentreach.runtime.states import MACHINE
from agentreach.state.store import TaskRecord

_NEXT_STEPS = {
    "approval": "agentreach approvals approve {id} --by NAME",
    "unknown_outcome": "agentreach tasks reconcile {task_id} --happened (or --did-not-happen)",
    "review": "agentreach tasks move {task_id} STATE --by NAME --reason TEXT",
    "question": "agentreach tasks reply {task_id} ANSWER",
    "event": "agentreach tasks deliver {task_id} NAME --data JSON",
    "moved": "agentreach tasks resume {task_id}",
}


@dataclass(frozen=True)
class Task(Shown):
    """Where a task stands, and its answer once it is done."""

    html_view = "objects.task"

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
    def of(cls, record: TaskRecord) -> Task:
        data = record.data
        # A workflow's task that waits for review keeps the failure that sent it there.
        needs = data.get("waiting_for", [])
        cause: dict[str, Any] = next((need for need in needs if "error_code" in need), {})
        return cls(
            record.id,
            record.status,
            data.get("output"),
            data.get("error", cause.get("reason")),
            data.get("error_code", cause.get("error_code")),
            needs,
            record.state,
            record.context["agent"],
            record.context["batch"],
        )

    def to_json(self) -> dict[str, Any]:
        return {"task_id": self.id, **vars(self)}

    def to_frame(self) -> Any:
        return self._draw("objects.one_row")

    def __str__(self) -> str:
        own_state = self.state not in ("", *MACHINE.states)
        lines = [f"Task {self.id}: {self.status}" + (f", in {self.state}" if own_state else "")]
        if self.error and not self.waiting_for:
            lines.append(f"{self.error_code}: {self.error}")
        for need in self.waiting_for:
            advice = _NEXT_STEPS.get(need["kind"], "").format(task_id=self.id, **need)
            code = f" ({need['error_code']})" if "error_code" in need else ""
            lines.append(f"- {need['reason']}{code}" + (f": {advice}" if advice else ""))
        if self.output is not None:
            lines.append(self.output if isinstance(self.output, str) else dump_json(self.output))
        return "\n".join(lines)
