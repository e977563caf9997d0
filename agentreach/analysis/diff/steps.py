"""Read the steps of paired cases, one case at a time, with hashes that obey the ignore rules."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from itertools import groupby
from operator import itemgetter

from duckdb import DuckDBPyConnection as Connection

from agentreach.analysis import wording as say
from agentreach.analysis.fields import Rules, shown, tool_result
from agentreach.analysis.pairing import PairedCase
from agentreach.protocol.canonical import digest, fingerprint
from agentreach.protocol.messages import EMPTY_HISTORY, ToolCall, extend_history

_STEPS = """
    SELECT
        place, task_id, thread, position, parent, role, message_id, text, tool_calls, tool,
        purpose IS NOT DISTINCT FROM 'agent', history_hash, action_hash, instructions_hash,
        tools_hash, model, epoch(time)
    FROM steps JOIN (
        SELECT unnest($ids::JSON::VARCHAR[]) AS task_id, unnest($places::JSON::BIGINT[]) AS place
    ) USING (task_id)
    WHERE batch IN ($a, $b) AND purpose IS DISTINCT FROM 'judge'
    ORDER BY place, task_id, thread, position"""
_ROWS_AT_A_TIME = 4096


@dataclass(slots=True, eq=False)
class Step:
    """A message of a task. The fields from `history` on are set for decisions."""

    task_id: str
    thread: str
    position: int
    parent: int
    role: str
    message_id: str
    text: str
    calls_json: str | None
    tool: str | None
    is_decision: bool
    history: str
    action: str
    instructions: str | None
    tools: str | None
    model: str | None
    time: float | None
    number: int = 0
    """A decision's place among those of its thread, from 1."""
    aside: bool = False
    """The conversation went on without it, as in a decision replay, so nothing follows from it."""

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(**call) for call in json.loads(self.calls_json or "[]")]

    @property
    def deed(self) -> str:
        """What the message did, in a line."""
        calls = ", ".join(written(call) for call in self.calls)
        return say.shortened(calls or f"replies: {self.text}", 400)


def written(call: ToolCall) -> str:
    arguments = ", ".join(f"{name}={shown(value)}" for name, value in call.args.items())
    return f"{call.name}({say.shortened(call.broken_args or arguments, 300)})"


class Run:
    """The steps of one task."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.places = {(step.thread, step.position): step for step in steps}
        self.started: float | None = None
        self.threads: dict[str, list[Step]] = {}
        """The agent's decisions."""
        children = Counter((step.thread, step.parent) for step in steps)
        for step in steps:
            if step.is_decision:
                has_siblings = children[step.thread, step.parent] > 1
                step.aside = has_siblings and (step.thread, step.position) not in children
                decisions = self.threads.setdefault(step.thread, [])
                decisions.append(step)
                step.number = len(decisions)

    @property
    def decisions(self) -> list[Step]:
        return [step for thread in self.threads.values() for step in thread]

    def context(self, step: Step) -> list[Step]:
        earlier = []
        while parent := self.places.get((step.thread, step.parent)):
            earlier.append(step := parent)
        return earlier[::-1]

    def rehash(self, rules: Rules) -> None:
        """Work the hashes out again from what the rules leave of each message."""
        recorded: dict[tuple[str, int], str] = {}
        masked: dict[tuple[str, int], str] = {}
        for (thread, position), step in self.places.items():
            before = (thread, step.parent)
            history = masked.get(before, EMPTY_HISTORY)
            # A source that kept no content gave the decision a hash that equals no other.
            if step.history == recorded.get(before, EMPTY_HISTORY):
                step.history = history
            recorded[thread, position] = extend_history(
                recorded.get(before, EMPTY_HISTORY), step.message_id
            )
            calls = [(c.name, c.broken_args, rules.mask(c.args, c.name)) for c in step.calls]
            step.action = fingerprint(calls)
            content = fingerprint(rules.mask(tool_result(step.text), step.tool or ""))
            step.message_id = digest(f"{step.role}{step.action}{content}")
            masked[thread, position] = extend_history(history, step.message_id)


def read_cases(
    db: Connection, a: str, b: str, cases: Sequence[PairedCase], rules: Rules
) -> Iterator[tuple[PairedCase, dict[str, Run]]]:
    """Each case with the runs of its tasks, by task id. `db` is busy until the last one."""
    places = {t.task_id: place for place, case in enumerate(cases) for t in case.a + case.b}
    wanted = {"ids": json.dumps(list(places)), "places": json.dumps(list(places.values()))}
    result = db.execute(_STEPS, wanted | {"a": a, "b": b})
    rows = (row for chunk in iter(lambda: result.fetchmany(_ROWS_AT_A_TIME), []) for row in chunk)
    groups = groupby(rows, itemgetter(0))
    waiting = next(groups, None)
    for place, case in enumerate(cases):
        runs = {task.task_id: Run() for task in case.a + case.b}
        if waiting and waiting[0] == place:
            for task_id, task_rows in groupby(waiting[1], itemgetter(1)):
                runs[task_id] = Run([Step(*row[1:]) for row in task_rows])
                if rules.ignores_anything:
                    runs[task_id].rehash(rules)
            waiting = next(groups, None)
        for task in case.a + case.b:
            if task.started_at:
                runs[task.task_id].started = task.started_at.replace(tzinfo=UTC).timestamp()
        yield case, runs
