"""One question to a model, with no tools, in a thread of its own."""

import json
import re
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from agentreach.models import Model
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.contracts import breaches
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.events import Purpose
from agentreach.protocol.messages import Message
from agentreach.protocol.stops import TaskFailed
from agentreach.runtime.decisions import Question, decide, final_text
from agentreach.runtime.run import Run
from agentreach.tracing.transcript import Preamble, Transcript

CORRECTIONS = 1
ANY_OBJECT = {"type": "object"}
BAD_ANSWERS = (ErrorCode.ERR_PROTOCOL_VIOLATION, ErrorCode.ERR_REPLY_CUT_OFF)


def tell(run: Run, transcript: Transcript, message: Message, **fields: Any) -> None:
    """Add a redacted message to a thread, and trace it."""
    event: Any = transcript.message(message, time.time())
    event |= fields
    transcript.add(event, message)
    run.tell(event)


async def ask(
    run: Run,
    thread: str,
    model: Model,
    instructions: str,
    messages: Sequence[Message],
    purpose: Purpose,
) -> str:
    transcript = _opened(run, thread, messages)
    question = Question(model, _preamble(run.vault.text(instructions)), purpose)
    return final_text(await decide(run, transcript, question))


async def ask_for_json(
    run: Run,
    thread: str,
    model: Model,
    instructions: str,
    messages: Sequence[Message],
    purpose: Purpose,
    schema: dict[str, Any],
) -> Any:
    """An answer that does not fit is sent back once. A second is ERR_PROTOCOL_VIOLATION."""
    transcript, schema = _opened(run, thread, messages), run.vault.schema(schema)
    wanted = f"Answer with JSON alone, fitting this schema: {dump_json(schema)}"
    preamble = _preamble(f"{run.vault.text(instructions)}\n\n{wanted}".lstrip())
    # Providers enforce only schemas of objects.
    question = Question(
        model, preamble, purpose, schema if schema.get("type") == "object" else None
    )
    corrections = 0
    while True:
        decision = await decide(run, transcript, question)
        value, problems = _read(final_text(decision), schema)
        if not problems:
            return value
        problem = run.vault.text("; ".join(problems))[:1000]
        if (corrections := corrections + 1) > CORRECTIONS:
            reason = f"the model's answer does not fit its schema: {problem}"
            raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, reason)
        transcript.add(decision)
        tell(run, transcript, Message("user", f"That does not fit: {problem}. Answer again."))


async def ask_for_json_or_none(
    run: Run,
    thread: str,
    model: Model,
    instructions: str,
    messages: Sequence[Message],
    schema: dict[str, Any],
) -> Any:
    """For a model that only points the way, so that a task can do without its answer."""
    try:
        return await ask_for_json(run, thread, model, instructions, messages, "router", schema)
    except TaskFailed as failure:
        if failure.code not in BAD_ANSWERS:
            raise
        return None


def _opened(run: Run, thread: str, messages: Sequence[Message]) -> Transcript:
    transcript = Transcript(run.task_id, run.batch, thread)
    for message in messages:
        tell(run, transcript, message)
    return transcript


@lru_cache(maxsize=256)
def _preamble(instructions: str) -> Preamble:
    return Preamble.of(instructions, [])


def unfenced(answer: str) -> str:
    """Models often put JSON in a Markdown code block."""
    return re.sub(r"\A```(?:json)?|```\Z", "", answer.strip(), flags=re.IGNORECASE)


def _read(text: str, schema: dict[str, Any]) -> tuple[Any, list[str]]:
    try:
        # `plain` turns NaN, which would pass any bound, into text.
        value = plain(json.loads(unfenced(text)))
    except (ValueError, RecursionError) as error:
        return None, [f"it is not JSON ({error})"]
    # Loading the validator takes most of a second, and finding slots does not need it.
    if schema == ANY_OBJECT and isinstance(value, dict):
        return value, []
    return value, breaches(schema, value)
