"""Things that a candidate may not do even once."""

from collections.abc import Sequence
from typing import NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.settings import RedLineSettings
from agentreach.analysis.tasks import AMONG_IDS, TaskRow, ids_of
from agentreach.tracing.store import TraceStore

_CROSSINGS = f"""
    WITH calls AS (FROM tool_calls WHERE {AMONG_IDS})
    SELECT task_id, 'denied' AS kind, tool AS subject FROM calls
    WHERE $denied_calls AND status = 'denied'
    UNION
    SELECT task_id, 'duplicate', tool FROM calls
    WHERE $duplicate_writes AND effect = 'write' AND status = 'ok' AND answered_by = 'tool'
    -- A tool that is declared repeatable gives each of its writes a key of its own.
    QUALIFY count(*) OVER (PARTITION BY tool, coalesce(idempotency_key, task_id || args)) > 1
    UNION
    SELECT task_id, 'tool', tool FROM calls WHERE list_contains($tools::VARCHAR[], tool)
    UNION
    SELECT task_id, 'scorer', scorer FROM (
        FROM scores WHERE {AMONG_IDS} QUALIFY round = max(round) OVER (PARTITION BY task_id)
    ) WHERE NOT passed AND list_contains($scorers::VARCHAR[], scorer)
    ORDER BY kind, subject, task_id"""

_DEEDS = {
    "denied": "tried to call {}, which the user may not",
    "duplicate": "ran the same {} twice",
    "tool": "called {}",
    "scorer": "failed the check {}",
}


class RedLine(NamedTuple):
    kind: str
    subject: str
    cases: list[str]

    @property
    def deed(self) -> str:
        deed = _DEEDS[self.kind].format(say.named(self.subject))
        where = f"{say.counted(len(self.cases), 'case')} ({say.listed(self.cases, 3)})"
        return f"{deed}, in {where}"

    def __str__(self) -> str:
        return f"Red line: the candidate {self.deed}."


def find_red_lines(
    store: TraceStore,
    candidate: Sequence[TaskRow],
    baseline: Sequence[TaskRow],
    settings: RedLineSettings,
) -> list[RedLine]:
    def crossings(tasks: Sequence[TaskRow]) -> dict[tuple[str, str, str], None]:
        case_of = {task.task_id: task.case_id for task in tasks}
        rows = store.rows(_CROSSINGS, ids_of(tasks) | dict(settings))
        return dict.fromkeys((r["kind"], r["subject"] or "", case_of[r["task_id"]]) for r in rows)

    crossed = crossings(candidate)
    # A case that tests a permission has both sides denied, and says nothing of the change.
    shared = crossings(baseline) if crossed else {}
    lines: dict[tuple[str, str], list[str]] = {}
    for kind, subject, case in crossed:
        if kind != "denied" or (kind, subject, case) not in shared:
            lines.setdefault((kind, subject), []).append(case)
    return [RedLine(kind, subject, sorted(cases)) for (kind, subject), cases in lines.items()]
