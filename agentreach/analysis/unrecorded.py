"""The calls at which a batch's tasks diverged from the recording."""

from typing import NamedTuple

from agentreach.analysis import wording as say
from agentreach.analysis.scope import Scope

_CALLS = """
    SELECT tool, coalesce(bool_or(effect = 'write'), false) AS writes, count(DISTINCT task_id) AS n
    FROM tool_calls JOIN (SELECT task_id FROM tasks) USING (task_id) WHERE status = 'missing'
    GROUP BY tool ORDER BY writes DESC, n DESC, tool LIMIT 5"""


class Unrecorded(NamedTuple):
    tool: str
    writes: bool
    tasks: int

    def __str__(self) -> str:
        kind, remedy = ("write", "a stub") if self.writes else ("call", "a stub or a live read")
        return (
            f"In {say.counted(self.tasks, 'task')} the candidate attempted a {kind} that the "
            f"recording lacks: {say.named(self.tool)}. Replay with {remedy} for it to score them."
        )


def find_unrecorded(scope: Scope) -> list[Unrecorded]:
    diverged = scope.where("status = 'diverged'")
    return list(map(Unrecorded._make, diverged.read(_CALLS))) if diverged.tasks else []
