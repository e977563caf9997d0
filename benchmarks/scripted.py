"""Synthetic traces from short scripts, for benchmarks and tests of the analysis."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import agentreach as ar
from agentreach.protocol.messages import Message, Reply, ToolCall, Usage
from agentreach.tracing import inbox
from agentreach.tracing.transcript import Preamble, Transcript

MONDAY_NOON = 1_767_614_400.0
_numbers = itertools.count()


def call(tool: str, args: Any = None, result: Any = "ok", **fields: Any) -> list[dict[str, Any]]:
    """A decision that makes one call. Add several up for calls that are made at once."""
    text = result if isinstance(result, str) else json.dumps(result)
    return [{"call": ToolCall(tool, args or {}), "text": text, "fields": fields}]


def task(
    batch: str,
    case: str,
    *turns: Any,
    passed: bool | None = True,
    request: str = "Help me.",
    status: str = "done",
    error_code: str | None = None,
    instructions: str = "Be helpful.",
    tools: Any = None,
    cost: float | None = None,
    seconds: float = 1.0,
    time: float = MONDAY_NOON,
    **fields: Any,
) -> Iterator[Any]:
    """The events of a task. A turn is a `call`, a reply's text, or a `Message` that is added.

    `cost` is that of each decision, and `fields` are those of the task's start.
    """
    place = {"task_id": fields.pop("task_id", f"{batch}-{next(_numbers):07}"), "batch": batch}
    start = {"mode": "replay", "source": "agentreach", "model": "scripted", **fields}
    yield {"kind": "task", **place, "case_id": case, "request": request, "time": time, **start}
    preamble = Preamble.of(instructions, tools)
    yield {"kind": "definition", "hash": preamble.instructions_hash, "text": instructions}
    if tools is not None:
        yield {"kind": "definition", "hash": preamble.tools_hash, "text": preamble.tools_json}
    transcript = Transcript(**place)
    for turn in (Message("user", request), *(turns or ["Done."])):
        for step in _steps(transcript, turn, preamble, start["model"], cost):
            transcript.add(step)
            yield step
    move = {"kind": "transition", **place, "from_state": "planning", "reason": "scripted"}
    yield move | {"number": 0, "to_state": "executing", "status": "running", "time": time}
    output = next((turn for turn in reversed(turns) if isinstance(turn, str)), "Done.")
    end = {"status": status, "time": time + seconds, "output": output, "error_code": error_code}
    yield move | {"number": 1, "to_state": status, **end}
    if passed is not None:
        yield {"kind": "score", **place, "round": 1, "scorer": "answer", "passed": passed}


def _steps(
    transcript: Transcript, turn: Any, preamble: Preamble, model: str, cost: float | None
) -> Iterator[Any]:
    if isinstance(turn, Message):
        yield transcript.message(turn)
        return
    text, calls = (turn, []) if isinstance(turn, str) else ("", turn)
    message = Message("assistant", text, [entry["call"] for entry in calls])
    reply = Reply(message, Usage() if cost is None else Usage(100, 10), model=model)
    yield {**transcript.decision(reply, preamble, None), "cost_usd": cost}
    for entry in calls:
        step = transcript.tool_call(entry["call"], entry["text"], "ok", None)
        yield {**step, "effect": "read", "answered_by": "tool", **entry["fields"]}


def record(ws: ar.Workspace, *tasks: Iterable[Any]) -> ar.Workspace:
    with inbox.all_or_nothing(ws.traces.inbox) as write:
        write(itertools.chain.from_iterable(tasks))
    return ws
