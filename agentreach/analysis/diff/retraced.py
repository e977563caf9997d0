"""Let the store find the cases whose two tasks decided alike throughout, as most of a replay do."""

from typing import NamedTuple

from agentreach.analysis.pairing import PairedCase
from agentreach.analysis.scope import Scope

# Only of tasks that are one straight conversation, in which no two decisions see the same.
_COURSES = """
    SELECT
        task_id, signature, decisions, instructions,
        list_sort([step.source FOR step IN heard IF step.position < last])
    FROM (
        SELECT
            task_id,
            sum(hash(concat(position, history_hash, action_hash))) FILTER (own) AS signature,
            count(*) FILTER (own) AS decisions,
            max(position) FILTER (own) AS last,
            arg_max_null(instructions_hash, position) FILTER (own) AS instructions,
            list({position: position, source: coalesce(nullif(tool, ''), role)})
                FILTER (role <> 'assistant') AS heard
        FROM (SELECT *, purpose = 'agent' AS own FROM steps WHERE purpose IS DISTINCT FROM 'judge')
        GROUP BY task_id
        HAVING bool_and(thread = '' AND parent = position - 1) AND count(*) = max(position) + 1
            AND count(DISTINCT history_hash) FILTER (own) = decisions
    ) WHERE decisions > 0"""


class Course(NamedTuple):
    signature: int
    """Of what each decision saw and did."""
    decisions: int
    instructions: str | None
    """Those of the last decision."""
    sources: list[str] | None
    """The tool or the role of each message that it saw, but for the agent's own."""


def read_courses(scope: Scope) -> dict[str, Course]:
    return {task: Course(*rest) for task, *rest in scope.read(_COURSES)}


def retraced(case: PairedCase, courses: dict[str, Course]) -> tuple[Course, Course] | None:
    """The courses of both sides, if there is nothing to tell them apart by."""
    standing = case.standing
    if len(case.a) + len(case.b) > 2 or standing.change or standing.diverged:
        return None
    a, b = courses.get(case.a[0].task_id), courses.get(case.b[0].task_id)
    return (a, b) if a and b and (a.signature, a.sources) == (b.signature, b.sources) else None
