"""Find the tasks that go round in circles, and what probably kept them there."""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Literal, NamedTuple

from agentreach.analysis.diff.volatile import without_generated
from agentreach.analysis.fields import parsed, tool_result
from agentreach.analysis.tasks import AMONG_IDS, TaskRow, ids_of
from agentreach.protocol.canonical import canonical_json
from agentreach.tracing.store import TraceStore

ROUNDS = 3
LONGEST_CYCLE = 4

LoopCause = Literal["truncated", "empty", "error", "forgotten", "ignored"]
LOOP_CAUSES: dict[LoopCause, str] = {
    "truncated": "its result was truncated",
    "empty": "its result was empty",
    "error": "it kept failing",
    "forgotten": "its result had left the context",
    "ignored": "the model had a full result and asked again",
}
_CUT_SHORT = re.compile(r"[\[(<]\W*(output |result )?truncated|truncated\W*$", re.IGNORECASE)

_CALLS = f"""
    WITH own AS (FROM steps WHERE {AMONG_IDS})
    SELECT
        task_id, thread, position, coalesce(tool, ''), args, text, status, error_code,
        coalesce(error, ''), coalesce(complete, true), coalesce(empty, false), turn, context,
        source <> 'agentreach'
    FROM (
        SELECT
            *,
            count(*) FILTER (role = 'user' AND copied IS NOT true) OVER so_far AS turn,
            last_value(context_messages IGNORE NULLS) OVER so_far AS context
        FROM own WINDOW so_far AS (PARTITION BY task_id, thread ORDER BY position)
    ) JOIN (SELECT task_id, source FROM tasks) USING (task_id)
    WHERE kind = 'tool_call' ORDER BY task_id, thread, position"""
_REPETITIVE = f"""
    SELECT DISTINCT task_id FROM (
        SELECT task_id FROM tool_calls WHERE {AMONG_IDS}
        GROUP BY task_id, thread, tool, length(args) HAVING count(*) >= {ROUNDS}
    )"""


class Call(NamedTuple):
    task_id: str
    thread: str
    position: int
    tool: str
    args: str
    result: str
    status: str
    error_code: str | None
    error: str
    complete: bool
    empty: bool
    turn: int
    context_messages: int | None
    """The size of the history that the decision behind the call saw."""
    imported: bool

    @property
    def shortcoming(self) -> LoopCause | None:
        if self.status != "ok":
            return "error"
        value = tool_result(self.result)
        flagged = isinstance(value, dict) and value.get("truncated") is True
        if flagged or not self.complete or _CUT_SHORT.search(self.result):
            return "truncated"
        holds_nothing = isinstance(value, dict) and [] in value.values() and not any(value.values())
        return "empty" if self.empty or holds_nothing or value in ("", [], {}) else None

    @property
    def gist(self) -> tuple[str, str, str]:
        """Equal for calls that asked the same and learnt nothing new."""
        result = parsed(self.result)
        if isinstance(result, dict) and {"status", "data", "error"} <= result.keys():
            result = [result["data"], result["error"]]
        asked = canonical_json(parsed(self.args))
        return self.tool, asked, without_generated(canonical_json(result))


class Loop(NamedTuple):
    tools: list[str]
    rounds: int
    cause: LoopCause
    call: Call
    """The call that shows the cause."""


def read_calls(store: TraceStore, tasks: Sequence[TaskRow]) -> dict[str, list[Call]]:
    with store.connect() as db:
        calls = map(Call._make, db.execute(_CALLS, ids_of(tasks)).fetchall())
    return {task: list(own) for task, own in groupby(calls, lambda call: call.task_id)}


def find_loops(store: TraceStore, tasks: Sequence[TaskRow]) -> dict[str, Loop]:
    busy = [task for task in tasks if task.tool_calls >= ROUNDS]
    repetitive = {row["task_id"] for row in store.rows(_REPETITIVE, ids_of(busy))}
    stopped = {task.task_id for task in busy if task.error_code == "ERR_STEP_LIMIT"}
    suspects = [task for task in busy if task.task_id in repetitive or task.task_id in stopped]
    loops = {}
    for task, calls in read_calls(store, suspects).items():
        turns = (list(turn) for _, turn in groupby(calls, lambda call: (call.thread, call.turn)))
        loop = next(filter(None, map(_cycle, turns)), None)
        if loop := loop or (_fruitless_tail(calls) if task in stopped else None):
            loops[task] = loop
    return loops


def _cycle(calls: list[Call]) -> Loop | None:
    """The same few calls, with the same results, for several rounds in a row."""
    gists = [call.gist for call in calls]
    last_answer = {gist[:2]: gist for gist in gists}
    for period in range(1, LONGEST_CYCLE + 1):
        start = 0
        for repeats, run in groupby(a == b for a, b in zip(gists, gists[period:], strict=False)):
            length = len(list(run))
            # Polling that got another answer in the end was waiting, not looping.
            stuck = all(last_answer[gist[:2]] == gist for gist in gists[start : start + period])
            if repeats and stuck and length >= period * (ROUNDS - 1):
                return _explain(calls[start : start + length + period], period)
            start += length
    return None


def _fruitless_tail(calls: list[Call]) -> Loop | None:
    """One tool tried in ever other ways until the step limit, and never with a full result."""
    tail = list(takewhile(lambda c: c.tool == calls[-1].tool and c.shortcoming, reversed(calls)))
    return _explain(tail[::-1], 1) if len(tail) >= ROUNDS else None


def _explain(calls: list[Call], period: int) -> Loop:
    tools = list(dict.fromkeys(call.tool for call in calls[:period]))
    rounds = len(calls) // period
    for call in calls[:period]:
        if cause := call.shortcoming:
            return Loop(tools, rounds, cause, call)
    # Decisions came between the calls, and yet the history did not grow: it is being cut.
    second, last = calls[period], calls[-1]
    asked_again = last.position - second.position >= len(calls) - period
    forgotten = asked_again and (last.context_messages or 0) <= (second.context_messages or 0)
    return Loop(tools, rounds, "forgotten" if forgotten else "ignored", calls[0])
