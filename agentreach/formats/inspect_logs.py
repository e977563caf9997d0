"""Inspect AI's logs: a `.eval` archive, or one JSON document."""

import json
import zipfile
from collections.abc import Iterator
from compression.zstd import ZstdError
from typing import IO, Any

from agentreach.dialects import openai_chat, parts
from agentreach.formats import shapes
from agentreach.formats.conversations import converse
from agentreach.formats.records import MAX_RECORD_BYTES, bounded, reading
from agentreach.formats.runs import (
    Happening,
    Run,
    Score,
    amount,
    flattened,
    milliseconds,
    read_usage,
    seconds,
)
from agentreach.protocol.canonical import MAX_DEPTH
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolCall
from agentreach.tracing.observed import ModelCall, ToolRun

_ATTACHMENT = "attachment://"
_NESTED = ("tool", "handoff", "subtask")
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_COUNTS = [
    "input_tokens",
    "output_tokens",
    "input_tokens_cache_read",
    "input_tokens_cache_write",
    "reasoning_tokens",
    "total_tokens",
]


def is_log(record: dict[str, Any]) -> bool:
    return isinstance(record.get("eval"), dict) and ("status" in record or "plan" in record)


def read_log(log: dict[str, Any]) -> Iterator[Run]:
    for number, sample in enumerate(log.get("samples") or (), start=1):
        yield _read_sample(sample, log["eval"], f"sample {number}")


def read_archive(file: IO[bytes]) -> Iterator[Run]:
    try:
        archive = zipfile.ZipFile(file)
        # A sample that was retried is written again, and the last one counts.
        names = dict.fromkeys(archive.namelist())
        header = next((n for n in ("header.json", "_journal/start.json") if n in names), None)
        if not header:
            raise BadInput(
                "is a zip archive but not an Inspect log; unpack it and import the folder"
            )
        spec = _entry(archive, header)["eval"]
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield _read_sample(_entry(archive, name), spec, name)
    except (zipfile.BadZipFile, ZstdError, EOFError, RuntimeError) as error:
        raise BadInput(f"the archive is cut off or damaged: {error}") from None


def _entry(archive: zipfile.ZipFile, name: str) -> Any:
    with archive.open(name) as entry:
        data = bounded(entry.read(MAX_RECORD_BYTES + 1), name)
    with reading(name):
        return json.loads(data)


def _read_sample(sample: dict[str, Any], spec: dict[str, Any], place: str) -> Run:
    with reading(place):
        evaluation = spec.get("eval_id") or f"{spec['run_id']}/{spec.get('task_id')}"
        key = sample.get("uuid") or f"{evaluation}/{sample['id']}/{sample['epoch']}"
        run = Run("inspect", str(key), list(_Sample(sample).happenings(spec.get("model"))), place)
        run.fields = {"case_id": str(sample["id"]), "model": spec.get("model")}
        run.suite, run.attributes = spec.get("task"), {"trial": sample["epoch"]}
        run.labels = lambda: flattened({"id": sample["id"], "metadata": sample.get("metadata")})
        run.scores, run.attributes["other_scores"] = _scores(sample.get("scores") or {})
        times = [seconds(event.get("timestamp")) for event in sample.get("events") or ()]
        run.started = seconds(sample.get("started_at")) or min(filter(None, times), default=None)
        run.ended = seconds(sample.get("completed_at")) or max(filter(None, times), default=None)
        if error := sample.get("error"):
            run.status, run.reason = "failed", str(error.get("message"))
        elif limit := sample.get("limit"):
            run.status, run.reason = "failed", f"reached its {limit.get('type')} limit"
    return run


def _scores(scores: dict[str, Any]) -> tuple[list[Score], dict[str, Any] | None]:
    """The first scorer decides whether a sample passed, as it does Inspect's headline figure."""
    if not scores:
        return [], None
    (name, score), *others = scores.items()
    grade = score["value"]
    value = _GRADES.get(grade, _GRADES.get(grade.lower())) if isinstance(grade, str) else grade
    detail = score.get("explanation") or ""
    if isinstance(value, int | float) and 0 <= value <= 1:
        first = Score(name, value >= 1 - 1e-6, float(value), detail)
    else:
        number = float(value) if isinstance(value, int | float) and abs(value) < 1e18 else None
        first = Score(name, None, number, f"{shapes.as_text(grade)} is not a pass or a fail")
    return [first], {other: score["value"] for other, score in others} or None


class _Sample:
    def __init__(self, sample: dict[str, Any]) -> None:
        self._sample = sample
        self._attachments = sample.get("attachments") or {}
        pool = sample.get("message_pool") or (sample.get("events_data") or {}).get("messages")
        self._pool = [self._messages([entry]) for entry in pool or ()]
        self._spans: dict[str | None, dict[str, Any]] = {}
        self._scoring = False

    def happenings(self, model: str | None) -> Iterator[Happening]:
        if events := self._sample.get("events"):
            return self._events(events, "")
        messages = self._messages(self._sample.get("messages") or [])
        return converse(messages, None, model)

    def _events(self, events: list[dict[str, Any]], thread: str) -> Iterator[Happening]:
        for event in events:
            match event["event"]:
                case "span_begin":
                    self._spans[event["id"]] = event
                case "step" if event.get("type") == "scorer":
                    self._scoring = event["action"] == "begin"
                case "model" if not event.get("pending"):
                    yield self._model_call(event, thread)
                case "subtask":
                    yield from self._events(event.get("events") or [], event["name"])
                case "tool":
                    yield from self._events(event.get("events") or [], event["function"])
                    if not self._is_judging(event):
                        yield self._tool_run(event)

    def _around(self, event: dict[str, Any]) -> Iterator[dict[str, Any]]:
        span = self._spans.get(event.get("span_id"))
        for _ in range(MAX_DEPTH):
            if span is None:
                return
            yield span
            span = self._spans.get(span.get("parent_id"))

    def _is_judging(self, event: dict[str, Any]) -> bool:
        within_scorer = any(span.get("type") == "scorer" for span in self._around(event))
        return self._scoring or within_scorer or event.get("role") == "grader"

    def _model_call(self, event: dict[str, Any], thread: str) -> ModelCall:
        pooled = (m for start, end in event.get("input_refs") or () for m in self._pool[start:end])
        messages = [m for group in pooled for m in group] or self._messages(event["input"])
        start, end = seconds(event.get("timestamp")), seconds(event.get("completed"))
        tools = shapes.read_tools(self._resolved(event.get("tools") or []))
        call = ModelCall(
            messages, self._reply(event.get("output") or {}), "", tools, event["model"]
        )
        call.time, call.latency_ms = start, milliseconds(start, end)
        call.error = event.get("error") or None
        if call.error and call.reply and not call.reply.usage.input_tokens:
            call.reply = None
        if self._is_judging(event):
            call.purpose, call.thread = "judge", "judge"
        else:
            inside = (span["name"] for span in self._around(event) if span.get("type") in _NESTED)
            call.thread = next(inside, thread)
        if event.get("cache") == "read":
            call.fields = {"reused": True}
        return call

    def _reply(self, output: dict[str, Any]) -> Reply | None:
        if not output.get("choices"):
            return None
        choice, usage = output["choices"][0], output.get("usage") or {}
        message = self._messages([{"role": "assistant", **choice["message"]}])[-1]
        stop = parts.settle_stop(openai_chat.read_stop(choice.get("stop_reason")), message)
        counts = read_usage(*map(usage.get, _COUNTS))
        cost = amount(usage.get("total_cost"), "a cost")
        return Reply(message, counts, stop, output.get("model") or None, cost)

    def _tool_run(self, event: dict[str, Any]) -> ToolRun:
        call = ToolCall.parse(
            event["function"], self._resolved(event["arguments"]), event.get("id")
        )
        error = event.get("error") and str(self._resolved(event["error"].get("message")))
        start, end = seconds(event.get("timestamp")), seconds(event.get("completed"))
        result = shapes.as_text(self._resolved(event.get("result"))) or error or ""
        return ToolRun(call, result, error, start, milliseconds(start, end))

    def _messages(self, entries: list[dict[str, Any]]) -> list[Message]:
        # A model is shown a failed tool's error in place of its result.
        shown = [
            {**entry, "content": f"Error: {entry['error']['message']}"}
            if entry.get("error")
            else entry
            for entry in self._resolved(entries)
        ]
        read = [shapes.read_entry(entry) for entry in shown]
        if None in read:
            raise BadInput("a message has no known role")
        return [message for group in read for message in group or ()]

    def _resolved(self, value: Any) -> Any:
        """Long text is stored once, and referred to."""
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        if isinstance(value, str) and value.startswith(_ATTACHMENT):
            return self._attachments.get(value.removeprefix(_ATTACHMENT), value)
        return value
