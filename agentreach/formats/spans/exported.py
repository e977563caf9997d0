"""A task as spans with GenAI attributes, and back again.

What the conventions have no name for travels as JSON under `agentreach.`.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from agentreach.formats import shapes
from agentreach.formats.runs import Happening, Note, Run, Said, Score, amount, read_usage, tokens
from agentreach.formats.spans.span import Span
from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolCall
from agentreach.tracing.observed import ModelCall, ToolRun
from agentreach.tracing.reading import TaskTrace
from agentreach.tracing.store import Row
from agentreach.tracing.transcript import message_of

EXPORT_VERSION = 1

_TASK, _STEP = "agentreach.task", "agentreach.step"
_TASK_FIELDS = [
    "case_id",
    "mode",
    "agent",
    "user_id",
    "request",
    "tags",
    "parent_task_id",
    "model",
    "prompt_version",
    "tools_version",
    "code_version",
]
_EXACT_FIELDS = [
    "time",
    "latency_ms",
    "attempts",
    "error_code",
    "stop_reason",
    "cost_usd",
    "price_version",
    "input_price",
    "cached_input_price",
    "cache_write_price",
    "output_price",
    "cache_write_1h_tokens",
    "service_tier",
    "reused",
    "status",
    "effect",
    "answered_by",
    "complete",
    "empty",
    "idempotency_key",
]
_OTHER_FIELDS = ["thread", "purpose", "error", "provider_data", "span_name"]
_MOVE_FIELDS = [
    "number",
    "time",
    "from_state",
    "to_state",
    "reason",
    "status",
    "output",
    "error_code",
]
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_input_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}


def _seconds(value: Any) -> Any:
    return value.replace(tzinfo=UTC).timestamp() if isinstance(value, datetime) else value


def _picked(row: Row, names: list[str]) -> Row:
    return {name: _seconds(row[name]) for name in names if row.get(name) is not None}


def _figures_checked(row: Row, names: list[str]) -> Row:
    """These fields are stored as they are, so each number must be one that the tables can add."""
    picked = _picked(row, names)
    return {
        name: value
        for name, value in picked.items()
        if not isinstance(value, int | float) or amount(value, name) is not None
    }


def _id(text: str, length: int) -> str:
    return sha256(text.encode()).hexdigest()[:length]


def write_spans(trace: TaskTrace) -> Iterator[Span]:
    """The task's own span, then one for each decision and tool call."""
    task, root = trace.task, _id(trace.id, 16)
    # A span must have times, though a task may have none.
    start = _seconds(task["started_at"]) or time.time()
    resource = {"service.name": task["agent"] or "agentreach", "agentreach.batch": task["batch"]}

    def span(id: str, name: str, times: tuple[float, float], fields: Row, error: Any) -> Span:
        attributes = {key: value for key, value in fields.items() if value is not None}
        place = (_id(trace.id, 32), id, None if id == root else root)
        return Span("agentreach", *place, name.strip(), *times, attributes, [], error, resource)

    times = (start, _seconds(task["ended_at"]) or start)
    error = task["reason"] if task["status"] in ("failed", "diverged") else None
    yield span(root, f"invoke_agent {task['agent'] or ''}", times, _task_attributes(trace), error)
    for number, step in enumerate(trace.steps):
        begin = _seconds(step.get("time")) or start + number / 1e6
        times = (begin, begin + step.get("latency_ms", 0) / 1000)
        if step["kind"] == "decision":
            name, fields = f"chat {step.get('model', '')}", _decision_attributes(trace, step)
        elif step["kind"] == "tool_call":
            name, fields = f"execute_tool {step.get('tool', '')}", _call_attributes(step)
        else:
            continue
        own = _picked(step, [*_EXACT_FIELDS, *_OTHER_FIELDS])
        fields[_STEP] = dump_json({"number": number, **own})
        error = step.get("error") or (None if step.get("status", "ok") == "ok" else step["status"])
        yield span(_id(f"{trace.id}/{number}", 16), name, times, fields, error)


def _task_attributes(trace: TaskTrace) -> Row:
    task = trace.task
    seen = {(step["thread"], step["parent"]) for step in trace.steps}
    own = {
        "version": EXPORT_VERSION,
        **_picked(task, [*_TASK_FIELDS, "task_id", "source", "started_at", "attributes"]),
        "transitions": [_picked(move, _MOVE_FIELDS) for move in trace.transitions],
        "scores": [_picked(score, list(Score._fields)) for score in trace.scores],
        "notes": [_picked(note, list(Note._fields)) for note in trace.notes],
        "last_messages": [
            _entry(message_of(step))
            for step in trace.steps
            if step["kind"] == "message" and (step["thread"], step["position"]) not in seen
            if not step["thread"]
        ],
        "steps": sum(step["kind"] != "message" for step in trace.steps),
    }
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": task["agent"],
        "gen_ai.conversation.id": trace.id,
        "user.id": task["user_id"],
        "input.value": task["request"],
        "output.value": task["output"],
        "agentreach.case_id": task["case_id"],
        "agentreach.status": task["status"],
        "agentreach.passed": task["passed"],
        _TASK: dump_json(plain(own)),
    }


def _decision_attributes(trace: TaskTrace, step: Row) -> Row:
    context, asked = trace.context(step), trace.task["model"] or step.get("model")
    instructions = [{"type": "text", "content": context.instructions}]
    tools = [{"type": "function", **tool.to_json()} for tool in context.tools or ()]
    stop = step.get("stop_reason") or ("tool_calls" if step.get("tool_calls") else "stop")
    api, _, name = (asked or "").partition(":")
    provider = {"openai": "openai", "openai-responses": "openai", "anthropic": "anthropic"}.get(api)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": name if provider else asked,
        "gen_ai.response.model": step.get("model"),
        "gen_ai.response.finish_reasons": [stop],
        "gen_ai.system_instructions": dump_json(instructions)
        if context.instructions is not None
        else None,
        "gen_ai.tool.definitions": None if context.tools is None else dump_json(tools),
        "gen_ai.input.messages": dump_json([_entry(message) for message in context.history]),
        "gen_ai.output.messages": dump_json([_entry(message_of(step)) | {"finish_reason": stop}]),
        "gen_ai.usage.cost": step.get("cost_usd"),
        **{attribute: step.get(name) for name, attribute in _USAGE.items()},
    }


def _call_attributes(step: Row) -> Row:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": step.get("tool"),
        "gen_ai.tool.call.id": step.get("call_id"),
        "gen_ai.tool.call.arguments": dump_json(step["args"]),
        "gen_ai.tool.call.result": step["text"],
        "error.type": step.get("error_code"),
    }


def _entry(message: Message) -> Row:
    parts: list[Row] = [{"type": "text", "content": message.text}] if message.text else []
    if message.role == "tool":
        answer = {"id": message.tool_call_id, "name": message.tool, "response": message.text}
        parts = [{"type": "tool_call_response", **answer}]
    parts += [{"type": "uri", "modality": "image", "uri": url} for url in message.images]
    parts += [
        {"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.broken_args or c.args}
        for c in message.tool_calls
    ]
    return {"role": message.role, "parts": parts}


def _messages(entries: list[Row]) -> list[Message]:
    return [message for entry in entries for message in shapes.read_entry(entry) or ()]


def require_readable(version: int) -> None:
    if version > EXPORT_VERSION:
        raise BadInput("was exported by a newer agentreach; upgrade to read it")


def read_exported(spans: list[Span]) -> Run | None:
    """None unless agentreach wrote the trace."""
    if not (root := next((span for span in spans if _TASK in span.attributes), None)):
        return None
    own = shapes.parsed(root.attributes[_TASK])
    require_readable(own["version"])
    steps = [
        (shapes.parsed(s.attributes[_STEP]), s.attributes) for s in spans if _STEP in s.attributes
    ]
    if len(steps) != own["steps"]:
        raise BadInput(f"has {len(steps)} of the {own['steps']} steps that were exported")
    attributes = own.get("attributes", {}) | {"exported_task_id": own["task_id"]}
    recorded = "messages" not in attributes.get("lacks", ())
    steps.sort(key=lambda step: step[0]["number"])
    happenings = [_read_step(step, fields, recorded) for step, fields in steps]
    happenings += [Said(message) for message in _messages(own["last_messages"])]
    happenings += [Note(**{"facts": {}, **note}) for note in own["notes"]]
    run = Run(own["source"], root.trace_id, happenings, "", _picked(own, _TASK_FIELDS), attributes)
    run.scores = [Score(passed=score.pop("passed", None), **score) for score in own["scores"]]
    run.started, run.counted = own.get("started_at"), "run"
    run.transitions = [_figures_checked(move, _MOVE_FIELDS) for move in own["transitions"]]
    return run


def _read_step(step: Row, attributes: Row, recorded: bool) -> Happening:
    exact = _figures_checked(step, _EXACT_FIELDS)
    common = {"error": step.get("error"), "thread": step["thread"], "fields": exact}
    if "purpose" not in step:
        arguments = shapes.parsed(attributes["gen_ai.tool.call.arguments"])
        name, call_id = (
            attributes.get("gen_ai.tool.name", ""),
            attributes.get("gen_ai.tool.call.id"),
        )
        result = shapes.as_text(attributes.get("gen_ai.tool.call.result"))
        return ToolRun(ToolCall(name, arguments, call_id), result, **common)
    said = _messages(shapes.parsed(attributes["gen_ai.output.messages"]))[-1]
    said.provider_data = step.get("provider_data")
    usage = read_usage(*map(attributes.get, _USAGE.values()))
    usage = replace(
        usage,
        # As exported, it is known to include the cache.
        input_tokens=tokens(attributes.get(_USAGE["input_tokens"])),
        cache_write_1h_tokens=exact.get("cache_write_1h_tokens"),
        service_tier=step.get("service_tier"),
    )
    instructions = attributes.get("gen_ai.system_instructions")
    return ModelCall(
        _messages(shapes.parsed(attributes["gen_ai.input.messages"])),
        Reply(said, usage, None, attributes.get("gen_ai.response.model")),
        instructions and shapes.as_text(shapes.parsed(instructions)),
        shapes.read_tools(shapes.parsed(attributes.get("gen_ai.tool.definitions"))),
        time=step.get("time"),
        purpose=step["purpose"],
        recorded=recorded,
        span_name=step.get("span_name"),
        **common,
    )


def with_own_transitions(events: list[Any], moves: list[Row], vault: Vault) -> list[Any]:
    """The events with the task's recorded changes of state, in place of a mere start and end."""
    place = {"kind": "transition", "task_id": events[0]["task_id"], "batch": events[0]["batch"]}
    texts = ("reason", "output")
    return [event for event in events if event["kind"] != "transition"] + [
        {**place, **move, **{name: vault.text(move[name]) for name in texts if name in move}}
        for move in moves
    ]
