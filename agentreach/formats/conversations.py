"""Conversations in OpenAI's and Anthropic's message formats, one to a record."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import takewhile
from typing import Any

from agentreach.dialects import anthropic, openai_chat, openai_responses, parts
from agentreach.formats.runs import Happening, Run, Said, flattened, read_tags
from agentreach.formats.shapes import is_anthropic, is_responses, read_reply
from agentreach.protocol.canonical import fingerprint
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition
from agentreach.tracing.observed import ModelCall, ToolRun

# Most logs mark a failure only in its text. The colon spares data such as "Error rate is 2%".
_READS_AS_FAILURE = re.compile(
    r"\s*((error|ERROR|([A-Z]\w*)?(Error|Exception)) ?:|Error (executing|calling|invoking) )"
)


def is_conversation(record: dict[str, Any]) -> bool:
    return "messages" in record


def read_conversation(record: dict[str, Any]) -> Iterator[Run]:
    wire = parts.as_objects(record["messages"], "the messages")
    if not wire:
        raise BadInput("has no messages")
    failed: set[str] = set()
    if "system" in record or any(map(is_anthropic, wire)):
        source, messages = "anthropic-messages", anthropic.read_request(record)
        failed = anthropic.failed_calls(wire)
    else:
        dialect = openai_responses if any(map(is_responses, wire)) else openai_chat
        source, messages = "openai-messages", dialect.read_messages(wire)
    definitions = record.get("tools", record.get("functions"))
    tools = None if definitions is None else parts.read_tools(definitions)
    happenings = converse(messages, tools, record.get("model"), failed)
    if reply := read_reply(record if "choices" in record else record.get("response")):
        # A logged request and its response: the earlier answers are only its history.
        happenings = iter([ModelCall(messages, reply, "", tools, record.get("model"))])
    rest = {key: value for key, value in record.items() if key not in ("messages", "system")}
    run = Run(source, fingerprint(record), list(happenings), labels=lambda: flattened(rest))
    holders = (holder for holder in (record, record.get("metadata")) if isinstance(holder, dict))
    run.add_tags([tag for holder in holders for tag in read_tags(holder.get("tags"))])
    yield run


def converse(
    messages: Sequence[Message],
    tools: Sequence[ToolDefinition] | None,
    model: str | None,
    failed_ids: Container[str | None] = (),
) -> Iterator[Happening]:
    """Each assistant message is a model call that saw all the messages before it."""
    system = list(takewhile(lambda message: message.role == "system", messages))
    instructions = "\n\n".join(message.text for message in system)
    for message in messages[len(system) :]:
        if message.role == "assistant":
            yield ModelCall(None, Reply(message), instructions, tools, model)
            continue
        if message.role == "tool" and (
            message.tool_call_id in failed_ids or _READS_AS_FAILURE.match(message.text)
        ):
            call = ToolCall(message.tool or "", {}, message.tool_call_id)
            yield ToolRun(call, message.text, error=message.text)
        yield Said(message)
