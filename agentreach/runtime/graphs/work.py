"""What each kind of node does, and what it comes to."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from agentreach.models import Model
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.events import ToolCalled
from agentreach.protocol.messages import Message, ToolCall
from agentreach.protocol.stops import TaskFailed
from agentreach.runtime.decisions import revisit
from agentreach.runtime.graphs.composite import Composite, call_tool
from agentreach.runtime.graphs.events import receive, waiting_since
from agentreach.runtime.graphs.nodes import EventNode, FunctionNode, ModelNode, ToolNode
from agentreach.runtime.graphs.references import UNKNOWN, Reference, as_words, fill
from agentreach.runtime.questions import BAD_ANSWERS, CORRECTIONS, ask, ask_for_json
from agentreach.runtime.run import Run, step_id
from agentreach.tools.results import Result
from agentreach.tracing.transcript import Transcript

Read = Callable[[Reference], Any]


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Literal["ok", "error", "skipped"]
    value: Any = None
    """Redacted. For an error, its `code` and `message`."""
    began: float | None = None
    ended: float | None = None
    """The times are those of the saved steps, so that a resume agrees."""

    @classmethod
    def error(cls, code: ErrorCode, message: str | None, *span: float | None) -> Outcome:
        return cls("error", {"code": code.name, "message": message}, *span)

    @property
    def latency_ms(self) -> float | None:
        return round(1000 * (self.ended - self.began), 3) if self.began and self.ended else None


SKIPPED = Outcome("skipped")


async def use_tool(run: Run, node: ToolNode, thread: str, read: Read) -> Outcome:
    call = run.vault.call(ToolCall(node.called.name, fill(node.args, read)))
    event = await call_tool(run, Transcript(run.task_id, run.batch, thread), node.called, call)
    # A write has happened whatever is missing from its answer.
    return _of_step(event, node.allow_partial or node.called.contract.effect == "write")


async def wait_for_event(run: Run, node: EventNode, thread: str, read: Read) -> Outcome:
    name = run.vault.text(as_words(fill(node.name, read)))
    event = await receive(run, thread, name, node.timeout)
    return _of_step(event, False, waiting_since(run, thread))


async def call_function(run: Run, node: FunctionNode, thread: str, read: Read) -> Outcome:
    values = [(reference, read(reference)) for reference in node.inputs]
    # What is not there is left to the parameter's own default.
    inputs = {ref.name: value for ref, value in values if value is not None or not ref.optional}
    result, began, ended = await Composite(run, node, thread).result(inputs)
    return _of_result(result, False, began, ended)


async def ask_model(run: Run, node: ModelNode, thread: str, read: Read, model: Model) -> Outcome:
    prompt = Message("user", run.vault.text(as_words(fill(node.prompt, read))))
    asked = (run, thread, model, node.instructions, [prompt])
    try:
        if node.output_schema is None:
            value = await ask(*asked, "agent")
        else:
            value = await ask_for_json(*asked, "agent", node.output_schema)
    except TaskFailed as failure:
        if failure.code not in BAD_ANSWERS:
            raise
        return Outcome.error(failure.code, str(failure), *_span_of_decisions(run, thread))
    return Outcome("ok", value, *_span_of_decisions(run, thread))


async def ask_model_or_give_up(
    run: Run, node: ModelNode, thread: str, read: Read, model: Model
) -> Outcome:
    """For a node with an error branch. Once that is taken, no resume may ask the model again."""
    key = f"gave up:{thread}"
    if saved := run.journal.get(key):
        await revisit(run, thread)
    else:
        began = time.time()
        try:
            return await ask_model(run, node, thread, read, model)
        except TaskFailed as failure:
            if failure.code is not ErrorCode.ERR_MODEL_FAILED:
                raise
            run.save(key, saved := [run.vault.text(str(failure))[:2000], began, time.time()])
    return Outcome.error(ErrorCode.ERR_MODEL_FAILED, *saved)


def _span_of_decisions(run: Run, thread: str) -> tuple[float, float]:
    places = (step_id(thread, 1 + 2 * attempt) for attempt in range(1 + CORRECTIONS))
    steps = [step for place in places if (step := run.journal.get(f"step:{place}"))]
    return steps[0]["time"], _end_of(steps[-1])


def _end_of(step: Any) -> float:
    return float(step["time"] + step["latency_ms"] / 1000)


def _of_step(event: ToolCalled, allow_partial: bool, began: float | None = None) -> Outcome:
    result = Result.of_step(event)
    if event["status"] != "ok":
        result.code = ErrorCode[event["error_code"]]
        result.error = event["error"]
    elif event["answered_by"] == "stub" and result.data is None:
        result.data = UNKNOWN
    return _of_result(result, allow_partial, began or event["time"], _end_of(event))


def _of_result(result: Result, allow_partial: bool, began: float, ended: float) -> Outcome:
    if result.code:
        return Outcome.error(result.code, result.error, began, ended)
    if result.missing is not None and not allow_partial:
        problem = f"its result is incomplete, lacking {'; '.join(map(str, result.missing))}"
        return Outcome.error(ErrorCode.ERR_DATA_INVALID, problem, began, ended)
    value = result.data if result.verbatim is None else result.verbatim
    if result.verbatim is not None:
        # Imported results are bare text, and mostly JSON.
        with suppress(ValueError, RecursionError):
            value = json.loads(result.verbatim)
    return Outcome("ok", value, began, ended)
