"""A three-stage workflow, with a retry, a fallback and a review; then a new version, replayed."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentreach.analysis.traffic import Traffic
from agentreach.demo import earlier_runs
from agentreach.demo import workflow_reports as reports
from agentreach.demo.starter import notebook_files, write_missing
from agentreach.runtime.task import Task
from agentreach.runtime.workflows.contracts import DIALECT
from agentreach.workspace import Workspace

LIVE, REPLAYED = "workflow", "workflow-candidate"
FLOW = f"{reports.__name__}:flow"


@dataclass(frozen=True)
class WorkflowDemo:
    tasks: list[Task]
    paths: list[Traffic]
    traffic: Traffic
    picture: Path

    def to_json(self) -> dict[str, Any]:
        pairs = zip(self.tasks, self.paths, strict=True)
        tasks = [task.to_json() | {"moves": path.moves} for task, path in pairs]
        return {"tasks": tasks, "traffic": self.traffic.to_json(), "picture": self.picture}

    def __str__(self) -> str:
        lines = []
        for task, path in zip(self.tasks, self.paths, strict=True):
            lines.append(f"{task.id}: {task.status}, in {task.state}")
            lines += [f"  -> {move['to']}: {move['reason']}" for move in (path.moves or ())[1:]]
        lines += ["", str(self.traffic), "", f"Picture: {self.picture}"]
        lines.append(f"A second version is replayed in {REPLAYED}; see notebooks/workflow.ipynb.")
        for task in self.tasks:
            if task.status == "waiting":
                move = f'move {task.id} GENERATING_REPORT --by you --reason "two months will do"'
                lines += ["To let the waiting task go on:", f"  agentreach tasks {move}"]
                lines.append(f"  agentreach tasks resume {task.id}")
        return "\n".join(lines)


def run_demo(ws: Workspace) -> WorkflowDemo:
    earlier = earlier_runs.tasks_of(
        ws, [LIVE, REPLAYED], lambda task: task["agent"] == reports.flow.name
    )
    earlier_runs.delete(ws, earlier)
    write_missing(ws, {**dict(map(_schema_file, reports.SCHEMAS)), **notebook_files()})
    tasks = [
        ws.run(FLOW, json.dumps({"region": region}), batch=LIVE, task_id=f"sales-{region}")
        for region in reports.SALES
    ]
    ws.replay(reports.candidate, ws.promote(LIVE), batch=REPLAYED)
    traffic, picture = ws.traffic(LIVE), ws.path / "reports" / "workflow.svg"
    ws.draw(traffic, picture)
    return WorkflowDemo(tasks, [ws.task_path(task.id) for task in tasks], traffic, picture)


def _schema_file(name: str) -> tuple[str, str]:
    fields = reports.SCHEMAS[name]
    schema = {"$schema": DIALECT, "$id": f"urn:demo:{name}:v1", "type": "object"}
    text = json.dumps(schema | {"properties": fields, "required": list(fields)}, indent=2)
    return f"schemas/{name}.v1.json", f"{text}\n"
