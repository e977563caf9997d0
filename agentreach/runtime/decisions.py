"""One model call as a step: limits, retries, redaction and price."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentreach.models import Model
from agentreach.pricing import PriceList
from agentreach.privacy.streams import RestoredStream
from agentreach.protocol.errors import AgentreachError, BadInput, ErrorCode
from agentreach.protocol.events import Decided, Purpose
from agentreach.protocol.failures import classify, place_in_users_code
from agentreach.protocol.messages import Message, Reply, Usage
from agentreach.protocol.stops import TaskFailed
from agentreach.protocol.tokens import estimate_tokens
from agentreach.runtime.limits import NO_LIMITS
from agentreach.runtime.run import Run, step_id
from agentreach.tools.calls import back_off
from agentreach.tracing.transcript import Preamble, Transcript, add_cost

LIKELY_OUTPUT_TOKENS = 200


@dataclass(slots=True)
class Question:
    """What a model is asked, beside the history."""

    model: Model
    preamble: Preamble
    purpose: Purpose = "agent"
    output_schema: dict[str, Any] | None = None


def describe_models(run: Run, models: Sequence[Model]) -> dict[str, Any]:
    """For the start event of a task that may ask these models. The first is its main one."""
    for model in models:
        require_price(run, model)
    described: dict[str, Any] = {"model": models[0].name} if models else {}
    if any(getattr(model, "synthetic", False) for model in models):
        described["attributes"] = {"synthetic": True}
    return described


def require_price(run: Run, model: Model) -> None:
    if run.meter.limits.max_cost_usd is not None or run.setup.cap is not None:
        require_known_price(run.parts.prices, model.name)


def require_known_price(prices: PriceList, model: str) -> None:
    """A cost limit that could never be reached would be no limit."""
    if prices.rates(model, time=None) is None:
        raise BadInput(
            f"{model} has no known price, so a cost limit cannot hold. "
            "Add it under `prices` in agentreach.yaml."
        )


async def decide(run: Run, transcript: Transcript, question: Question) -> Decided:
    """Ask the model for the transcript's next message. The caller adds it."""
    event = await run.step(
        transcript.thread, transcript.next_position, lambda: _ask(run, transcript, question)
    )
    if run.meter.limits is not NO_LIMITS and question.purpose != "judge":
        tokens, cost = _used(run, transcript, question, event)
        run.meter.tokens += tokens
        run.meter.cost_usd += cost
    return event


async def revisit(run: Run, thread: str) -> None:
    """Count the saved answer to a thread's one message, which a resume need not ask for again."""
    if run.has_step(thread, 1):
        event = await run.step(thread, 1, _never_asked)
        run.meter.tokens += event.get("input_tokens", 0) + event.get("output_tokens", 0)
        run.meter.cost_usd += event.get("cost_usd", 0.0)


async def _never_asked() -> Decided:
    raise AssertionError("the step is in the journal")


def final_text(decision: Decided) -> str:
    stop_reason = decision.get("stop_reason")
    if stop_reason in ("length", "error"):
        reason = "the model's answer was cut off, by its token limit or by its provider"
        raise TaskFailed(ErrorCode.ERR_REPLY_CUT_OFF, reason)
    if stop_reason == "refusal" or not decision["text"].strip():
        refused = f"refused, or was stopped by a filter: {decision['text']}".removesuffix(": ")
        what = refused if stop_reason == "refusal" else "gave an empty reply"
        raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, f"the model {what}")
    return decision["text"]


async def _ask(run: Run, transcript: Transcript, question: Question) -> Decided:
    preamble, recorder = question.preamble, run.parts.recorder
    require_price(run, question.model)
    if question.purpose != "judge":
        run.meter.check_spending()
        run.begin("planning", "the model decides")
    recorder.define(preamble.instructions_hash, preamble.instructions)
    recorder.define(preamble.tools_hash, preamble.tools_json)
    if (cap := run.setup.cap) is None:
        return await _record_reply(run, transcript, question)
    guess = Usage(_input_tokens(transcript, preamble), LIKELY_OUTPUT_TOKENS)
    async with cap.reserving(_price(run, question, guess)):
        event = await _record_reply(run, transcript, question)
        cap.spend(_used(run, transcript, question, event)[1])
    return event


async def _record_reply(run: Run, transcript: Transcript, question: Question) -> Decided:
    started = time.time()
    seconds = None if question.purpose == "judge" else run.meter.seconds_left()
    if seconds is None:
        reply, attempts = await _chat(run, transcript, question)
    else:
        try:
            reply, attempts = await asyncio.wait_for(_chat(run, transcript, question), seconds)
        except TimeoutError:
            raise run.meter.out_of_time() from None
    message = _redacted(run, reply.message, transcript.next_position)
    reply = Reply(message, reply.usage, reply.stop_reason, reply.model, reply.cost_usd)
    event = transcript.decision(reply, question.preamble, started, question.purpose)
    event["latency_ms"] = round(1000 * (time.time() - started), 3)
    event["attempts"] = attempts
    event.setdefault("model", question.model.name)
    add_cost(event, reply, run.parts.prices, question.model.name)
    return event


async def _chat(run: Run, transcript: Transcript, question: Question) -> tuple[Reply, int]:
    model, preamble = question.model, question.preamble
    system = [Message("system", preamble.instructions)] if preamble.instructions else []
    options: Any = {"output_schema": question.output_schema} if question.output_schema else {}
    attempts = 0
    while True:
        attempts += 1
        if run.setup.on_text and transcript.thread == "" and question.purpose == "agent":
            options["on_text"] = RestoredStream(run.vault, run.setup.on_text)
        try:
            reply = await model.chat(system + transcript.messages, preamble.tools, **options)
        except Exception as error:
            failure, step = classify(error), step_id(transcript.thread, transcript.next_position)
            if await back_off(run, step, failure, attempts, model=model.name):
                continue
            located = failure.message + place_in_users_code(error)
            problem = str(error) if isinstance(error, AgentreachError) else located
            run.note("model_failed", step, model=model.name, error=problem, attempts=attempts)
            raise TaskFailed(ErrorCode.ERR_MODEL_FAILED, f"{model.name}: {problem}") from error
        if "on_text" in options:
            options["on_text"].finish()
        return reply, attempts


def _redacted(run: Run, message: Message, position: int) -> Message:
    try:
        message = run.vault.message(message)
    except Exception as error:
        reason = f"the model's reply could not be redacted ({type(error).__name__})"
        raise TaskFailed(ErrorCode.ERR_REDACTION_FAILED, reason) from None
    # Providers send empty and repeated ids, but need distinct ones back.
    ids: set[str] = set()
    for index, call in enumerate(message.tool_calls):
        if not call.id or call.id in ids:
            call.id = f"call_{position}_{index}"
        ids.add(call.id)
    return message


def _input_tokens(transcript: Transcript, preamble: Preamble) -> int:
    texts = [preamble.instructions, preamble.tools_json]
    texts += [message.text + message.action for message in transcript.messages]
    return sum(map(estimate_tokens, texts))


def _price(run: Run, question: Question, usage: Usage) -> float:
    rates = run.parts.prices.rates(
        question.model.name, input_tokens=usage.input_tokens or 0, time=None
    )
    return (rates and rates.cost(usage)) or 0.0


def _used(
    run: Run, transcript: Transcript, question: Question, event: Decided
) -> tuple[int, float]:
    """Tokens and dollars to hold against a limit. What was not reported is estimated, not zero."""
    sent = event.get("input_tokens") or _input_tokens(transcript, question.preamble)
    received = event.get("output_tokens")
    if received is None:
        received = estimate_tokens(f"{event['text']}{event.get('tool_calls', '')}")
    cost = event.get("cost_usd")
    return sent + received, _price(run, question, Usage(sent, received)) if cost is None else cost
