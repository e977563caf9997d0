"""Read the steps of paired cases, one case at a time, with hashes that obey the ignore rules."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, starmap
from operator import attrgetter

from agentreach.analysis import wording as say
from agentreach.analysis.fields import Rules, shown, tool_result
from agentreach.analysis.pairing import PairedCase
from agentreach.analysis.scope import Scope
from agentreach.protocol.canonical import digest, fingerprint
from agentreach.protocol.messages import EMPTY_HISTORY, ToolCall, extend_history

_STEPS = """
    SELECT
        task_id, thread, position, parent, role, message_id, text, tool_calls, tool,
        purpose IS NOT DISTINCT FROM 'agent', history_hash, action_hash, instructions_hash,
        tools_hash, model, epoch(time), tool_calls ->> '$[*].name'
    FROM steps JOIN (
        SELECT unnest($tasks::JSON::VARCHAR[]) AS task_id, unnest($places::JSON::BIGINT[]) AS place
    ) USING (task_id)
    WHERE purpose IS DISTINCT FROM 'judge'
    ORDER BY place, task_id, thread, position"""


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
    called: list[str] | None
    """The names of its calls, which are quicker to have than the calls."""
    number: int = 0
    """A decision's place among those of its thread, from 1."""
    aside: bool = False
    """The conversation went on without it, as in a decision replay, so nothing follows from it."""
    _calls: list[ToolCall] | None = None

    @property
    def calls(self) -> list[ToolCall]:
        if self._calls is None:
            asked = json.loads(self.calls_json) if self.calls_json else ()
            self._calls = [ToolCall(**call) for call in asked]
        return self._calls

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

    def __init__(self, steps: Sequence[Step], started: datetime | None) -> None:
        self.places = {(step.thread, step.position): step for step in steps}
        self.started = started
        self.decisions = [step for step in steps if step.is_decision]
        """The agent's own, by thread."""
        self.threads: dict[str, list[Step]] = {}
        parents = [(step.thread, step.parent) for step in steps]
        children = Counter(parents) if len(set(parents)) < len(parents) else None
        for step in self.decisions:
            if children and children[step.thread, step.parent] > 1:
                step.aside = (step.thread, step.position) not in children
            decisions = self.threads.setdefault(step.thread, [])
            decisions.append(step)
            step.number = len(decisions)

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
    scope: Scope, cases: Sequence[PairedCase], rules: Rules
) -> Iterator[tuple[PairedCase, dict[str, Run]]]:
    """Each case with the runs of its tasks, by task id. The store is busy until the last one."""
    places = {t.task_id: place for place, case in enumerate(cases) for t in (*case.a, *case.b)}
    rows = scope.stream(_STEPS, tasks=json.dumps([*places]), places=json.dumps([*places.values()]))
    tasks = groupby(starmap(Step, rows), attrgetter("task_id"))
    waiting = next(tasks, None)
    for case in cases:
        runs = {}
        for task in sorted({*case.a, *case.b}):
            steps = []
            if waiting and waiting[0] == task.task_id:
                steps, waiting = list(waiting[1]), next(tasks, None)
            runs[task.task_id] = run = Run(steps, task.started_at)
            if rules.ignores_anything:
                run.rehash(rules)
        yield case, runs
