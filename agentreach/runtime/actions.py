"""Tool calls as steps."""

import asyncio
import time
from collections.abc import Awaitable, Sequence

from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.events import ToolCalled
from agentreach.protocol.messages import Message, ToolCall
from agentreach.protocol.stops import Stop, TaskFailed, gravest
from agentreach.runtime.context.clock import live_clock
from agentreach.runtime.context.shelf import Shelf
from agentreach.runtime.run import Run, step_id
from agentreach.tools.declaration import READ_PAGE
from agentreach.tools.gateway import Tools
from agentreach.tools.recording import is_replayable
from agentreach.tools.results import FOUND_NOTHING, MAX_RESULT_CHARACTERS, Result
from agentreach.tracing.transcript import Transcript

_CUT_OFF = "Your reply was cut off, so none of its calls was run. Send them again, more briefly."


async def act(
    run: Run,
    transcript: Transcript,
    calls: Sequence[ToolCall],
    tools: Tools,
    reason: str = "",
    *,
    cut_off: bool = False,
    shelf: Shelf | None = None,
) -> list[ToolCalled]:
    """Answer redacted calls: reads together, and writes one after another in the order asked.

    With a `shelf`, the results are for a model, and large ones are cut to its budget.
    """
    writing = asyncio.Lock() if len(calls) > 1 else None

    async def answer(index: int, call: ToolCall) -> ToolCalled:
        tool = tools.get(call.name)
        if writing and tool and tool.contract.effect == "write":
            async with writing:
                return await _step(run, transcript, index, call, tools, reason, cut_off, shelf)
        return await _step(run, transcript, index, call, tools, reason, cut_off, shelf)

    events = await together([answer(index, call) for index, call in enumerate(calls)])
    for event in events:
        if event["status"] == "missing":
            raise TaskFailed(ErrorCode.ERR_NOT_RECORDED, event["error"])
    return events


async def together[Value](work: Sequence[Awaitable[Value]]) -> list[Value]:
    """Run concurrently and let all finish, so that one that stops loses no sibling's step."""
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*map(_caught, work))
    if stops := [result for result in results if isinstance(result, BaseException)]:
        raise gravest(stops)
    return results  # type: ignore[return-value]


async def _caught[Value](work: Awaitable[Value]) -> Value | BaseException:
    try:
        return await work
    except (Stop, Exception) as stop:
        return stop


async def _step(
    run: Run,
    transcript: Transcript,
    index: int,
    call: ToolCall,
    tools: Tools,
    reason: str,
    cut_off: bool,
    shelf: Shelf | None,
) -> ToolCalled:
    thread, position = transcript.thread, transcript.next_position + index
    step = step_id(thread, position)

    async def produce() -> ToolCalled:
        run.begin("executing", "the model called tools")
        started = time.time()
        if cut_off:
            result = Result.refusal(ErrorCode.ERR_REPLY_CUT_OFF, _CUT_OFF)
        elif shelf and call.name == READ_PAGE and call.name not in tools:
            result = shelf.read(call)
        else:
            result = await _in_time(run, call, step, tools, reason)
        event = event_of(transcript, index, call, result, started)
        if tool := tools.get(call.name):
            event["effect"] = tool.contract.effect
        if shelf:
            if shelf.is_timed:
                _add_clock(run, event, result)
            if (shown := await shelf.fit(call, event["text"], step)) is not event["text"]:
                event["whole"], event["text"] = event["text"], shown
                event["message_id"] = Message("tool", shown).id
        return event

    if not run.has_step(thread, position):
        return await run.step(thread, position, produce)
    if not cut_off:
        run.gateway.skip(call, tools, step)
    saved = await run.step(thread, position, produce)
    if shelf and "whole" in saved:
        await shelf.revisit(saved["whole"], step)
    return saved


def _add_clock(run: Run, event: ToolCalled, result: Result) -> None:
    """Only a result that a recording keeps may move the clock, or a replay would disagree."""
    clock = live_clock(run) if run.mode == "live" else result.clock
    if clock is not None and is_replayable(event):
        event["clock"] = clock


async def _in_time(run: Run, call: ToolCall, step: str, tools: Tools, reason: str) -> Result:
    if run.meter.limits.max_seconds is None:
        return await run.gateway.answer(call, step, tools, reason)
    # A write is never interrupted, nor left unsettled, for the sake of a time limit.
    is_write = call.name in tools and tools[call.name].contract.effect == "write"
    seconds = None if run.gateway.has_sent(step) else run.meter.seconds_left()
    try:
        async with asyncio.timeout(None if is_write else seconds):
            return await run.gateway.answer(call, step, tools, reason)
    except TimeoutError:
        raise run.meter.out_of_time() from None


def event_of(
    transcript: Transcript, index: int, call: ToolCall, result: Result, started: float
) -> ToolCalled:
    text = result.text
    if len(text) > MAX_RESULT_CHARACTERS:
        why = f"it has {len(text):,} characters and the limit is {MAX_RESULT_CHARACTERS:,}"
        result = result.withheld(ErrorCode.ERR_RESULT_TOO_LARGE, why)
        text = result.text
    event = transcript.tool_call(call, text, result.status, started, index)
    event["latency_ms"] = round(1000 * (time.time() - started), 3)
    event["attempts"] = result.attempts
    event["answered_by"] = result.answered_by
    if result.code:
        event["error_code"], event["error"] = result.code.name, result.error or ""
    if result.missing is not None:
        event["complete"] = False
    if result.note == FOUND_NOTHING:
        event["empty"] = True
    if result.idempotency_key:
        event["idempotency_key"] = result.idempotency_key
    return event
