"""Things that a candidate may not do even once."""

from typing import NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.scope import Scope
from agentreach.analysis.settings import RedLineSettings
from agentreach.analysis.tasks import STANDING_SCORES

CROSSINGS = f"""
    SELECT task_id, 'denied' AS kind, tool AS subject FROM tool_calls
    WHERE $denied_calls AND status = 'denied'
    UNION
    SELECT task_id, 'duplicate', tool FROM tool_calls
    WHERE $duplicate_writes AND effect = 'write' AND status = 'ok' AND answered_by = 'tool'
    -- A tool that is declared repeatable gives each of its writes a key of its own.
    QUALIFY count(*) OVER (PARTITION BY tool, coalesce(idempotency_key, task_id || args)) > 1
    UNION
    SELECT task_id, 'tool', tool FROM tool_calls
    WHERE len($tools::VARCHAR[]) > 0 AND list_contains($tools::VARCHAR[], tool)
    UNION
    -- Asking counts: a trace need not hold the run of a tool.
    SELECT task_id, 'tool', asked FROM (
        SELECT task_id, unnest(json_extract_string(tool_calls, '$[*].name')) AS asked
        FROM decisions WHERE len($tools::VARCHAR[]) > 0 AND purpose <> 'judge'
    ) WHERE list_contains($tools::VARCHAR[], asked)
    UNION
    SELECT task_id, 'scorer', scorer FROM {STANDING_SCORES}
    WHERE len($scorers::VARCHAR[]) > 0 AND NOT passed
        AND list_contains($scorers::VARCHAR[], scorer)"""
_CROSSED = f"""
    SELECT DISTINCT kind, coalesce(subject, '') AS subject, case_id
    FROM ({CROSSINGS}) JOIN tasks USING (task_id) ORDER BY ALL"""
_SCORERS = f"SELECT DISTINCT scorer FROM {STANDING_SCORES} WHERE passed IS NOT NULL"
_UNKNOWN_EFFECT = "SELECT 1 FROM tool_calls WHERE effect IS NULL AND answered_by IS NULL LIMIT 1"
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


def find_red_lines(candidate: Scope, baseline: Scope, settings: RedLineSettings) -> list[RedLine]:
    crossed = candidate.read(_CROSSED, **dict(settings))
    # A case that tests a permission has both sides denied, and says nothing of the change.
    any_denied = any(kind == "denied" for kind, _, _ in crossed)
    shared = set(baseline.read(_CROSSED, **dict(settings))) if any_denied else set()
    lines: dict[tuple[str, str], list[str]] = {}
    for kind, subject, case in crossed:
        if kind != "denied" or (kind, subject, case) not in shared:
            lines.setdefault((kind, subject), []).append(case)
    return [RedLine(kind, subject, cases) for (kind, subject), cases in lines.items()]


def unchecked_scorers(candidate: Scope, settings: RedLineSettings) -> list[str]:
    """The red-line checks that gave no task a verdict, as when a name is mistyped."""
    if not settings.scorers:
        return []
    seen = {scorer for (scorer,) in candidate.read(_SCORERS)}
    return sorted(set(settings.scorers) - seen - _SCORED_ONLY_WHEN_FAILED)


def effects_are_known(scope: Scope) -> bool:
    """False when the traces do not say which tools write, as most imports do not."""
    return not scope.rows(_UNKNOWN_EFFECT)
