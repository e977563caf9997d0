"""Erase a user or a task from the traces, the state and the received spans."""

import re
from pathlib import Path
from typing import Any

from agentreach.evaluation.case_sets import case_files, load_cases
from agentreach.process.progress import progress
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.errors import BadInput, TaskBusy, require_name
from agentreach.runtime.engine import Engine
from agentreach.state.expiry import erase
from agentreach.state.spool import Spool
from agentreach.tracing.erasing import erase_tasks
from agentreach.tracing.store import TraceStore

# Shadows, forks and decision replays are copies of their parent.
_WITH_COPIES = """
WITH RECURSIVE copies AS MATERIALIZED (
    SELECT task_id, case_id, unnest([parent_task_id, attributes ->> 'source_task']) AS original
    FROM tasks WHERE parent_task_id IS NOT NULL OR attributes LIKE '%source_task%'
),
doomed AS (
    SELECT task_id, case_id FROM tasks WHERE user_id IN (SELECT unnest($users)) OR task_id = $task
    UNION
    SELECT copies.task_id, copies.case_id FROM copies JOIN doomed ON original = doomed.task_id
)
SELECT doomed.*, attributes ->> 'trace_id' AS trace_id FROM doomed JOIN tasks USING (task_id)"""


class Forgotten(dict[str, Any]):
    def __str__(self) -> str:
        count, files = self["tasks"], self["case_files"] + self["reports"]
        erased = f"Erased {count:,} task{'s' * (count != 1)}."
        lines = [erased if count else "No task has that user or id, so none was erased."]
        if files:
            lines.append("These files still hold their data. Edit or delete them yourself:")
        return "\n".join([*lines, *(f"  {file}" for file in files)])


@progress("Forgetting")
def forget(
    engine: Engine, traces: TraceStore, spool: Spool, root: Path, user: str | None, task: str | None
) -> dict[str, Any]:
    if (user is None) == (task is None):
        raise BadInput("name either a user or a task to forget")
    require_name("the id of a user or a task", task if user is None else user)
    users = [] if user is None else [user, engine.parts.redactor.vault().text(user)]
    engine.parts.recorder.close()
    # Raw spans do not say whose they are, so all go.
    spool.erase()
    traced = traces.rows(_WITH_COPIES, {"users": users or [""], "task": task})
    # Any of these may have come in the meantime.
    spool.erase([row["trace_id"] for row in traced if row["trace_id"]])
    ids = {row["task_id"] for row in traced}
    records = [
        record
        for record in engine.store.find()
        if record.id in ids or record.id == task or record.context["user_key"] in users
    ]
    if busy := next((record.id for record in records if engine.is_held(record)), None):
        raise TaskBusy(f"a worker is running task {busy}; cancel it or let it stop, and try again")
    ids |= {record.id for record in records}
    if ids:
        erase_tasks(traces, ids)
        erase(engine.store, records)
    spool.scrub()
    sources = ids | {task} if task else ids
    return Forgotten(
        tasks=len(ids),
        case_files=_case_files(root, users, sources),
        reports=_reports(root, {*ids, *users, *(row["case_id"] for row in traced)}),
    )


def _case_files(root: Path, users: list[str], task_ids: set[str]) -> list[str]:
    """They belong to the user's repository, so they are named and not edited."""
    found = []
    for path in case_files(root / "cases"):
        try:
            cases = load_cases(path, root / "cases")
            holds = any(case.source_task in task_ids or case.end_user.id in users for case in cases)
            holds = holds or _mentions(dump_json([case.to_json() for case in cases]), set(users))
        except BadInput:
            holds = _mentions(
                path.read_text(encoding="utf-8", errors="replace"), {*users, *task_ids}
            )
        if holds:
            found.append(path.relative_to(root).as_posix())
    return found


def _reports(root: Path, ids: set[str]) -> list[str]:
    return [
        path.relative_to(root).as_posix()
        for path in sorted((root / "reports").rglob("*.*"))
        if path.is_file() and _mentions(_without_plotly(path), ids)
    ]


def _without_plotly(report: Path) -> str:
    """Its minified script holds every short name."""
    text = report.read_text(encoding="utf-8", errors="replace")
    before, _, rest = text.partition('<script id="plotly">')
    return before + rest.partition("</script>")[2]


def _mentions(text: str, names: set[str]) -> bool:
    return any(
        name in text and re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) for name in names
    )
