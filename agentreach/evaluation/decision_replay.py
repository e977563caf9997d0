"""Decision replay: rebuild each recorded context, swap a part, and ask again. No tool runs."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from agentreach.evaluation.batches import Job, Options
from agentreach.evaluation.promotion import user_of
from agentreach.models import Model, resolve_model
from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import dump_json, fingerprint, plain
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, ToolDefinition
from agentreach.protocol.users import ANONYMOUS, User
from agentreach.runtime.agent import Agent
from agentreach.runtime.assignment import Assignment
from agentreach.runtime.decisions import Question, decide
from agentreach.runtime.limits import NO_LIMITS
from agentreach.runtime.loop import preamble_for, with_notice
from agentreach.runtime.run import Run, Runnable, Setup
from agentreach.tools.declaration import READ_PAGE
from agentreach.tools.recording import Recording
from agentreach.tools.results import DATA_NOTICE, Result
from agentreach.tracing.ledger.parts import apportion
from agentreach.tracing.reading import STOPS_DECISION_REPLAY, TASKS_AT_A_TIME, TaskTrace, read_tasks
from agentreach.tracing.store import Row, TraceStore
from agentreach.tracing.transcript import Preamble, Transcript, message_of

_JSON_TYPES = {"VARCHAR": "string", "BOOLEAN": "boolean", "ARRAY": "array", "OBJECT": "object"}

# The bills hold the reported tokens, and the ledger's estimate where none were reported.
_ASKED = """
SELECT task_id, model, first_load, calls, tokens
FROM tasks JOIN (
    SELECT task_id, sum(model_calls) AS calls, sum(input_tokens) AS tokens
    FROM bills WHERE batch = $batch AND purpose = 'agent' GROUP BY task_id
) USING (task_id)
WHERE batch = $batch
    AND NOT list_has_any(coalesce((attributes -> 'lacks')::VARCHAR[], []), $stops)
ORDER BY task_id"""

_LACKS_TOOLS = """
SELECT 1 FROM decisions
WHERE batch = ? AND purpose = 'agent' AND coalesce(tools_hash, '') NOT IN (
    SELECT hash FROM definitions
) LIMIT 1"""


@dataclass(frozen=True)
class Swaps:
    """What differs from the recording. With nothing, a replay measures the model's own noise."""

    agent: Agent | None = None
    """Its model, instructions and tool definitions, unless given below."""
    model: str | Model | None = None
    instructions: str | None = None
    tool_descriptions: Mapping[str, str] = field(default_factory=dict)
    drop_fields: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By tool: dotted paths to remove from its results."""

    @property
    def fingerprint(self) -> str:
        model = self.model and Agent("", self.model).fingerprint
        rest = [self.instructions, self.tool_descriptions, self.drop_fields]
        return fingerprint(plain([self.agent and self.agent.fingerprint, model, *rest]))

    def model_for(self, recorded: str | None) -> Model:
        if self.model or self.agent:
            return resolve_model(self.model or self.agent.chat_model)  # type: ignore[union-attr]
        try:
            return resolve_model(recorded or "")
        except BadInput:
            raise BadInput(
                f"the recorded model, {recorded!r}, does not say how to reach it. "
                "Name one, such as --model openai:gpt-4.1."
            ) from None


@dataclass
class AskAgain:
    """The recorded messages go to odd positions, and each new decision just before its original."""

    trace: TaskTrace
    swaps: Swaps
    model: Model
    guessed_tools: Sequence[ToolDefinition]
    name: str = "decision replay"
    limits = NO_LIMITS

    @property
    def fingerprint(self) -> str:
        return self.swaps.fingerprint

    def describe(self, run: Run) -> dict[str, Any]:
        first = self.trace.decisions[0]
        preamble = self._preamble(run, first)
        marks = {
            "synthetic": getattr(self.model, "synthetic", False),
            "tools_guessed": not (first.get("tools_hash") or self.swaps.agent),
        }
        versions = {
            "prompt_version": preamble.instructions_hash,
            "tools_version": preamble.tools_hash,
        }
        return {
            "model": self.model.name,
            "attributes": {name: True for name, holds in marks.items() if holds},
            **{name: version for name, version in versions.items() if version},
        }

    async def execute(self, run: Run) -> str:
        changed = 0
        threads: defaultdict[str, list[Row]] = defaultdict(list)
        for step in self.trace.steps:
            threads[step["thread"]].append(step)
        for thread, steps in threads.items():
            if any(step.get("purpose") == "agent" for step in steps):
                changed += await self._ask_thread(
                    run, Transcript(run.task_id, run.batch, thread), steps
                )
        return f"{changed} of {len(self.trace.decisions)} decisions changed"

    async def _ask_thread(self, run: Run, transcript: Transcript, steps: list[Row]) -> int:
        changed, last = 0, -1
        events: dict[int, Any] = {}
        for step in steps:
            if step["parent"] != last:
                transcript.rewind(0)
                for earlier in self.trace.history(step):
                    transcript.add(events[earlier["position"]])
            if step.get("purpose") == "agent":
                transcript.next_position = 2 * step["position"]
                question = Question(self.model, self._preamble(run, step))
                decision = await decide(run, transcript, question)
                changed += decision["action_hash"] != step["action_hash"]
            transcript.next_position = 2 * step["position"] + 1
            last, event = step["position"], transcript.message(self._message(step))
            events[last] = event
            transcript.add(event)
            run.trace(event)
        return changed

    def _message(self, step: Row) -> Message:
        message, swaps = message_of(step), self.swaps
        if swaps != Swaps():
            # Signed reasoning is bound to the history and the model that made it.
            message.provider_data = None
        if message.role == "tool" and (paths := swaps.drop_fields.get(message.tool or "")):
            message.text = _without_fields(message.text, paths)
        return message

    def _preamble(self, run: Run, decision: Row) -> Preamble:
        swaps = self.swaps
        instructions = self.trace.definitions.get(decision.get("instructions_hash", ""))
        tools: Sequence[ToolDefinition] | None = self.trace.tools_of(decision)
        if swaps.agent and decision["thread"] == "":
            own = preamble_for(swaps.agent, run)
            pager = [tool for tool in tools or () if tool.name == READ_PAGE]
            instructions, tools = own.instructions, [*own.tools, *pager] if own.tools else tools
        if swaps.instructions is not None:
            had_notice = (instructions or "").endswith(DATA_NOTICE)
            instructions = with_notice(run.vault.text(swaps.instructions), had_notice)
        tools = self.guessed_tools if tools is None else tools
        return Preamble.of(instructions, [self._described(tool, run.vault) for tool in tools])

    def _described(self, tool: ToolDefinition, vault: Vault) -> ToolDefinition:
        description = self.swaps.tool_descriptions.get(tool.name)
        return tool if description is None else replace(tool, description=vault.text(description))


def _without_fields(text: str, paths: Sequence[str]) -> str:
    result = Result.parse(text)
    try:
        data = result.data if result.verbatim is None else json.loads(text)
        was_text = isinstance(data, str)
        data = json.loads(data) if was_text else data
    except ValueError:
        return text
    for path in paths:
        _drop(data, path.split("."))
    if result.verbatim is not None:
        return json.dumps(data, ensure_ascii=False)
    return replace(result, data=dump_json(data) if was_text else data).text


def _drop(data: Any, path: list[str]) -> None:
    if isinstance(data, list):
        for item in data:
            _drop(item, path)
    elif isinstance(data, dict):
        for key in list(data) if path[0] == "*" else data.keys() & path[:1]:
            if len(path) == 1:
                del data[key]
            else:
                _drop(data[key], path[1:])


def _guess_tools(traces: TraceStore, batch: str) -> list[ToolDefinition]:
    """Logs often lack tool definitions. The calls in them still give names and arguments."""
    fields: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for row in traces.rows(
        """SELECT tool, field.key, mode(field.type) FILTER (field.type != 'NULL') AS type
        FROM (SELECT DISTINCT tool, args FROM tool_calls WHERE batch = ? AND tool IS NOT NULL)
        LEFT JOIN json_each(args) AS field ON true
        GROUP BY ALL ORDER BY ALL""",
        [batch],
    ):
        properties, kind = fields[row["tool"]], _JSON_TYPES.get(row["type"], "number")
        if row["key"] is not None:
            properties[row["key"]] = {"type": kind} | ({"items": {}} if kind == "array" else {})
    return [
        ToolDefinition(name, "", {"type": "object", "properties": properties})
        for name, properties in fields.items()
    ]


class _ReadAhead:
    """Reads traces a page at a time, in the order that the jobs will want them."""

    def __init__(self, traces: TraceStore, ids: list[str]) -> None:
        self._traces, self._ids = traces, ids
        self._page: dict[str, TaskTrace] = {}

    def get(self, index: int) -> TaskTrace:
        if self._ids[index] not in self._page:
            ids = self._ids[index : index + TASKS_AT_A_TIME // 4]
            self._page = {trace.id: trace for trace in read_tasks(self._traces, ids)}
        return self._page[self._ids[index]]


def decision_jobs(traces: TraceStore, source: str, swaps: Swaps, options: Options) -> list[Job]:
    with traces.connect():
        traces.require_batch(source)
        tasks = traces.rows(_ASKED, {"batch": source, "stops": sorted(STOPS_DECISION_REPLAY)})
        tasks = options.pick(tasks, lambda task: task["task_id"])
        # Tasks that were loaded together are read together.
        tasks.sort(key=lambda task: task["first_load"])
        lacks_tools = traces.rows(_LACKS_TOOLS, [source])
        guessed = _guess_tools(traces, source) if lacks_tools else []
        if named := [*swaps.tool_descriptions, *swaps.drop_fields]:
            _check_tool_names(named, _known_tools(traces, source, swaps))
    if not tasks:
        raise BadInput(f"the batch {source!r} has no decision with all its messages")
    models = {name: swaps.model_for(name) for name in {task["model"] for task in tasks}}
    reader = _ReadAhead(traces, [task["task_id"] for task in tasks])

    def prepare(index: int, model: Model) -> tuple[Runnable, Assignment, Setup]:
        trace = reader.get(index)
        return AskAgain(trace, swaps, model, guessed), assignment_from(trace), Setup(Recording())

    return [
        Job(
            task["task_id"],
            str(task["calls"]),
            (model := models[task["model"]]).name,
            partial(apportion, task["tokens"], [1] * task["calls"]),
            partial(prepare, index, model),
        )
        for index, task in enumerate(tasks)
    ]


def _known_tools(traces: TraceStore, batch: str, swaps: Swaps) -> Iterator[str]:
    yield from swaps.agent.tools_by_name if swaps.agent else ()
    sql = "SELECT DISTINCT tool FROM tool_calls WHERE batch = ? AND tool IS NOT NULL"
    yield from (row["tool"] for row in traces.rows(sql, [batch]))
    sql = "FROM definitions WHERE hash IN (SELECT tools_hash FROM decisions WHERE batch = ?)"
    for row in traces.rows(sql, [batch]):
        yield from (tool["name"] for tool in json.loads(row["text"]))


def _check_tool_names(named: list[str], known: Iterable[str]) -> None:
    names = sorted(set(known))
    for name in named:
        if name not in names:
            raise BadInput(f"the batch has no tool {name!r}; {suggest(name, names)}")


def assignment_from(trace: TaskTrace) -> Assignment:
    """A task that stands beside `trace`: the same case, user and tags."""
    task, user = trace.task, user_of(trace)
    return Assignment(
        [Message("user", task["request"] or "")],
        User(user["id"] or ANONYMOUS.id, user["roles"] or ()) if user else ANONYMOUS,
        case_id=task["case_id"],
        tags=task["tags"],
        parent_task_id=trace.id,
    )
