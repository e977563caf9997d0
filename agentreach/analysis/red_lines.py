"""Things that a candidate may not do even once."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.settings import RedLineSettings
from agentreach.analysis.tasks import AMONG_IDS, TaskRow, ids_of
from agentreach.tracing.store import TraceStore

CROSSINGS = f"""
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
    -- Asking counts: a trace need not hold the run of a tool.
    SELECT task_id, 'tool', asked FROM (
        SELECT task_id, unnest(json_extract_string(tool_calls, '$[*].name')) AS asked
        FROM decisions WHERE len($tools::VARCHAR[]) > 0 AND purpose <> 'judge' AND {AMONG_IDS}
    ) WHERE list_contains($tools::VARCHAR[], asked)
    UNION
    SELECT task_id, 'scorer', scorer FROM (
        FROM scores WHERE {AMONG_IDS} QUALIFY round = max(round) OVER (PARTITION BY task_id)
    ) WHERE NOT passed AND list_contains($scorers::VARCHAR[], scorer)
    ORDER BY kind, subject, task_id"""
_SCORERS = f"""
    SELECT DISTINCT scorer FROM (
        FROM scores WHERE {AMONG_IDS} QUALIFY round = max(round) OVER (PARTITION BY task_id)
    ) WHERE passed IS NOT NULL"""
_UNKNOWN_EFFECT = f"""
    SELECT 1 FROM tool_calls WHERE {AMONG_IDS} AND effect IS NULL AND answered_by IS NULL LIMIT 1"""
_SCORED_ONLY_WHEN_FAILED = {"completed"}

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
        rows = store.rows(CROSSINGS, ids_of(tasks) | dict(settings))
        return dict.fromkeys((r["kind"], r["subject"] or "", case_of[r["task_id"]]) for r in rows)

    crossed = crossings(candidate)
    # A case that tests a permission has both sides denied, and says nothing of the change.
    shared = crossings(baseline) if crossed else {}
    lines: dict[tuple[str, str], list[str]] = {}
    for kind, subject, case in crossed:
        if kind != "denied" or (kind, subject, case) not in shared:
            lines.setdefault((kind, subject), []).append(case)
    return [RedLine(kind, subject, sorted(cases)) for (kind, subject), cases in lines.items()]


def unchecked_scorers(
    store: TraceStore, candidate: Sequence[TaskRow], settings: RedLineSettings
) -> list[str]:
    """The red-line checks that gave no task a verdict, as when a name is mistyped."""
    if not settings.scorers:
        return []
    seen = {row["scorer"] for row in store.rows(_SCORERS, ids_of(candidate))}
    return sorted(set(settings.scorers) - seen - _SCORED_ONLY_WHEN_FAILED)


def effects_are_known(store: TraceStore, tasks: Iterable[TaskRow]) -> bool:
    """False when the traces do not say which tools write, as most imports do not."""
    return not store.rows(_UNKNOWN_EFFECT, ids_of(tasks))
