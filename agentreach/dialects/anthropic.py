"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from agentreach.dialects import Wire, layout, parts
from agentreach.dialects.calls import name_results, with_sound_ids
from agentreach.dialects.parts import as_objects, count
from agentreach.dialects.parts import read_tools as read_tools
from agentreach.protocol.canonical import plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import (
    NO_USAGE,
    Message,
    Reply,
    StopReason,
    ToolCall,
    ToolDefinition,
    Usage,
)

NAME = "anthropic"

_STOPS: dict[str, StopReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
    "schema_enforcement_failed": "error",
}
# The field of a block that each kind of streamed piece extends.
_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


def read_request(body: Wire) -> list[Message]:
    return parts.read_instructions(body.get("system")) + read_messages(body.get("messages"))


def read_messages(wire: Any) -> list[Message]:
    """A user's message becomes one message for each tool result in it, and one for the rest."""
    entries = as_objects(wire, "the messages")
    return name_results([message for entry in entries for message in _read_message(entry)])


def failed_calls(wire: Any) -> set[str]:
    """The ids of the calls whose results are marked as errors, which a `Message` cannot say."""
    blocks = (block for entry in as_objects(wire, "the messages") for block in _blocks(entry))
    return {str(block.get("tool_use_id")) for block in blocks if block.get("is_error")}


def _blocks(message: Wire) -> list[Wire]:
    content = message.get("content")
    blocks = content if isinstance(content, list | tuple) else [content or ""]
    return as_objects(
        [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks],
        "a message's blocks",
    )


def _read_message(wire: Wire) -> Iterator[Message]:
    role, blocks = parts.read_role(wire), _blocks(wire)
    if role == "assistant":
        yield _read_answer(blocks)
        return
    rest = [block for block in blocks if block.get("type") != "tool_result"]
    for block in blocks:
        if block.get("type") == "tool_result":
            text, images = parts.read_content(block.get("content"))
            yield Message(
                "tool", text, (), str(block.get("tool_use_id") or "") or None, None, images
            )
    if rest or not blocks:
        text, images = parts.read_content(rest)
        yield Message(role, text, images=images)


def _read_answer(blocks: list[Wire]) -> Message:
    texts, calls, order = [], [], []
    for block in blocks:
        if block.get("type") == "text":
            texts.append(parts.read_content(block)[0])
            order.append(layout.text_slot(texts[-1]))
        elif block.get("type") == "tool_use":
            calls.append(parts.read_call(block.get("name"), block.get("input"), block.get("id")))
            order.append(layout.call_slot())
        else:
            order.append(plain(block))
    return Message("assistant", "".join(texts), calls, provider_data=layout.kept(NAME, order))


def read_usage(wire: Any) -> Usage:
    if not wire:
        return NO_USAGE
    fresh = count(wire, "input_tokens")
    cached = count(wire, "cache_read_input_tokens")
    written = count(wire, "cache_creation_input_tokens")
    inputs = None if fresh is None else fresh + (cached or 0) + (written or 0)
    reasoning = count(wire, "output_tokens_details.thinking_tokens")
    for_an_hour = count(wire, "cache_creation.ephemeral_1h_input_tokens") or None
    named = wire if isinstance(wire, dict) else {}
    tier = parts.service_tier(named.get("service_tier"), named.get("speed"))
    return Usage(
        inputs, count(wire, "output_tokens"), cached, written, reasoning, for_an_hour, tier
    )


def read_stop(stop_reason: Any) -> StopReason | None:
    return _STOPS.get(str(stop_reason), "stop") if stop_reason else None


def read_reply(body: Wire) -> Reply:
    if "content" not in body:
        raise BadInput("the reply has no content")
    message = _read_answer(_blocks(body))
    stop = parts.settle_stop(read_stop(body.get("stop_reason")), message)
    usage = body.get("usage")
    return Reply(message, read_usage(usage), stop, body.get("model"), parts.stated_cost(usage))


def write_request(
    messages: Sequence[Message],
    tools: Sequence[ToolDefinition] = (),
    output_schema: Wire | None = None,
) -> Wire:
    opening = list(takewhile(lambda message: message.role == "system", messages))
    body: Wire = {"messages": write_messages(messages[len(opening) :])}
    if instructions := "\n\n".join(message.text for message in opening if message.text):
        body["system"] = instructions
    if tools:
        body["tools"] = [_write_tool(tool) for tool in tools]
    if output_schema is not None:
        body["output_config"] = {"format": {"type": "json_schema", "schema": output_schema}}
    return body


def _write_tool(tool: ToolDefinition) -> Wire:
    schema = {"type": "object", **tool.parameters}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def write_messages(messages: Sequence[Message]) -> list[Wire]:
    """Results and later system messages become the user's, and neighbours of a role are joined."""
    wire: list[Wire] = []
    for message in with_sound_ids(messages):
        role = "assistant" if message.role == "assistant" else "user"
        if blocks := _write_blocks(message):
            if wire and wire[-1]["role"] == role:
                wire[-1]["content"] += blocks
            else:
                wire.append({"role": role, "content": blocks})
    return wire


def _write_blocks(message: Message) -> list[Wire]:
    if message.role == "assistant":
        placed = layout.laid_out(message, NAME)
        return [block for own, part in placed for block in _write_part(own, part)]
    blocks = _write_part({}, message.text) + [_write_image(url) for url in message.images]
    if message.role != "tool":
        return blocks
    content = blocks if message.images else message.text
    return [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}]


def _write_part(own: Wire, part: str | ToolCall | None) -> list[Wire]:
    if isinstance(part, ToolCall):
        arguments = parts.sendable_args(part)
        return [{"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}]
    if isinstance(part, str):
        # The API refuses a text block that is blank.
        return [{"type": "text", "text": part}] if part.strip() else []
    return [own]


def _write_image(url: str) -> Wire:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    header, _, data = url.removeprefix("data:").partition(",")
    source = {"type": "base64", "media_type": header.partition(";")[0], "data": data}
    return {"type": "image", "source": source}


class MessageStream:
    def __init__(self) -> None:
        self.finished = False
        self._body: Wire = {}
        self._blocks: dict[int, tuple[Wire, dict[str, list[str]]]] = {}

    def add(self, event: Wire) -> str:
        match event.get("type"):
            case "message_start":
                self._body = dict(event["message"])
                # This early count is a placeholder: until the end, the output is unknown.
                self._body["usage"] = {**(self._body.get("usage") or {}), "output_tokens": None}
            case "content_block_start":
                self._blocks[event["index"]] = (dict(event["content_block"]), {})
                return str(event["content_block"].get("text") or "")
            case "content_block_delta" if field := _PIECES.get(event["delta"].get("type")):
                piece: str = event["delta"].get(field) or ""
                _, pieces = self._blocks.setdefault(event["index"], ({"type": field}, {}))
                pieces.setdefault(field, []).append(piece)
                return piece if field == "text" else ""
            case "message_delta":
                counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
                self._body |= {**event["delta"], "usage": self._body.get("usage", {}) | counts}
                self.finished = bool(self._body.get("stop_reason"))
            case "error":
                self._body["error"] = event.get("error")
        return ""

    def body(self) -> Wire:
        return {**self._body, "content": [_whole(*block) for block in self._blocks.values()]}


def _whole(start: Wire, pieces: dict[str, list[str]]) -> Wire:
    block = start | {field: (start.get(field) or "") + "".join(pieces[field]) for field in pieces}
    if arguments := block.pop("partial_json", None):
        call = ToolCall.parse("", arguments)
        block["input"] = call.broken_args or call.args
    return block


def start_stream() -> MessageStream:
    return MessageStream()
