"""Find the tasks that go round in circles, and what probably kept them there."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Literal, NamedTuple

from agentreach.analysis.diff.volatile import without_generated
from agentreach.analysis.fields import parsed, tool_result
from agentreach.analysis.scope import AMONG_IDS, Scope
from agentreach.protocol.canonical import canonical_json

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

_CALLS = """
    SELECT
        task_id, thread, position, coalesce(tool, ''), args, result, status, error_code,
        coalesce(error, ''), coalesce(complete, true), coalesce(empty, false), turn, context,
        source <> 'agentreach'
    FROM (
        SELECT
            *,
            CASE WHEN kind = 'tool_call' THEN text END AS result,
            count(*) FILTER (role = 'user' AND copied IS NOT true) OVER so_far AS turn,
            last_value(context_messages IGNORE NULLS) OVER so_far AS context
        FROM steps WINDOW so_far AS (PARTITION BY task_id, thread ORDER BY position)
    ) JOIN (SELECT task_id, source FROM tasks) USING (task_id)
    WHERE kind = 'tool_call' ORDER BY task_id, thread, position"""
# Equal arguments have the same characters, whatever the order of their keys.
_SUSPECTS = f"""
    SELECT task_id, true FROM tasks WHERE error_code = 'ERR_STEP_LIMIT' AND tool_calls >= {ROUNDS}
    UNION ALL
    SELECT task_id, false FROM (
        SELECT task_id, thread, tool, args FROM tool_calls
        WHERE task_id IN (SELECT task_id FROM tasks WHERE tool_calls >= {ROUNDS})
        QUALIFY count(*) OVER (PARTITION BY task_id, thread, tool, length(args)) >= {ROUNDS}
    )
    GROUP BY task_id, thread, tool, hash(list_sort(string_split(args, '')))
    HAVING count(*) >= {ROUNDS}"""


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
    def question(self) -> tuple[str, str]:
        return self.tool, canonical_json(parsed(self.args))

    @property
    def answer(self) -> str:
        """Equal for calls that learnt nothing new."""
        result = parsed(self.result)
        if isinstance(result, dict) and {"status", "data", "error"} <= result.keys():
            result = [result["data"], result["error"]]
        return without_generated(canonical_json(result))


class Loop(NamedTuple):
    tools: list[str]
    rounds: int
    cause: LoopCause
    call: Call
    """The call that shows the cause."""


def read_calls(scope: Scope) -> Iterator[tuple[str, list[Call]]]:
    """One task's at a time."""
    calls = map(Call._make, scope.stream(_CALLS))
    return ((task, list(own)) for task, own in groupby(calls, lambda call: call.task_id))


def find_loops(scope: Scope) -> dict[str, Loop]:
    if not (found := scope.read(_SUSPECTS)):
        return {}
    stopped = {task for task, at_the_limit in found if at_the_limit}
    suspects = scope.where(
        AMONG_IDS.replace("$ids", "$suspects"), suspects=json.dumps([task for task, _ in found])
    )
    loops = {}

    def look(part: Scope) -> None:
        for task, calls in read_calls(part):
            turns = (list(turn) for _, turn in groupby(calls, lambda c: (c.thread, c.turn)))
            loop = next(filter(None, map(_cycle, turns)), None)
            if loop := loop or (_fruitless_tail(calls) if task in stopped else None):
                loops[task] = loop

    suspects.in_parts("Looking for loops", look)
    return dict(sorted(loops.items()))


def _cycle(calls: list[Call]) -> Loop | None:
    """The same few calls, with the same results, for several rounds in a row."""
    asked = Counter(questions := [call.question for call in calls])
    gists = [
        (*question, call.answer if asked[question] >= ROUNDS else "")
        for question, call in zip(questions, calls, strict=True)
    ]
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
