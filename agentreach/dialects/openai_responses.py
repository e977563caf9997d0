"""OpenAI's Responses API."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from agentreach.dialects import Wire, layout, parts
from agentreach.dialects.calls import name_results, with_sound_ids
from agentreach.dialects.parts import as_object, as_objects, count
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

NAME = "openai-responses"

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def read_request(body: Wire) -> list[Message]:
    return parts.read_instructions(body.get("instructions")) + read_messages(body.get("input"))


def read_messages(wire: Any) -> list[Message]:
    """Neighbouring items that the model made become one assistant message."""
    if isinstance(wire, str):
        wire = [{"role": "user", "content": wire}]
    messages: list[Message] = []
    for by_model, group in groupby(as_objects(wire, "the input"), _made_by_model):
        items = list(group)
        messages += [_read_answer(items)] if by_model else map(_read_input, items)
    return name_results(messages)


def _made_by_model(item: Wire) -> bool:
    if item.get("type") in (None, "message"):
        return parts.read_role(item) == "assistant"
    return not str(item["type"]).endswith("_call_output")


def _read_input(item: Wire) -> Message:
    if item.get("type") in (None, "message"):
        text, images = parts.read_content(item.get("content"))
        return Message(parts.read_role(item), text, images=images)
    text, images = parts.read_content(item.get("output"))
    return Message("tool", text, (), str(item.get("call_id") or "") or None, None, images)


def _read_answer(items: list[Wire]) -> Message:
    # An item's id matters only as the partner of the reasoning before it.
    reasoned = any(item.get("type") == "reasoning" for item in items)
    wanted = ("id", "phase") if reasoned else ("phase",)
    texts, calls, order = [], [], []
    for item in items:
        fields = {key: item[key] for key in wanted if item.get(key)}
        if item.get("type") in (None, "message"):
            texts.append(parts.read_content(item.get("content"), "")[0])
            order.append(layout.text_slot(texts[-1], fields))
        elif item["type"] in ("function_call", "custom_tool_call"):
            arguments = {"input": item["input"]} if "input" in item else item.get("arguments")
            calls.append(parts.read_call(item.get("name"), arguments, item.get("call_id")))
            order.append(layout.call_slot(fields))
        else:
            order.append(plain({key: value for key, value in item.items() if value is not None}))
    return Message("assistant", "".join(texts), calls, provider_data=layout.kept(NAME, order))


def read_usage(wire: Any, tier: Any = None) -> Usage:
    if not wire:
        return NO_USAGE
    return Usage(
        count(wire, "input_tokens"),
        count(wire, "output_tokens"),
        count(wire, "input_tokens_details.cached_tokens"),
        count(wire, "input_tokens_details.cache_write_tokens"),
        count(wire, "output_tokens_details.reasoning_tokens"),
        service_tier=parts.service_tier(tier),
    )


def read_reply(body: Wire) -> Reply:
    if "output" not in body:
        raise BadInput("the reply has no output")
    items = as_objects(body["output"], "the output")
    message, usage = _read_answer(items), body.get("usage")
    stop = parts.settle_stop(_read_stop(body, items), message)
    counts = read_usage(usage, body.get("service_tier"))
    return Reply(message, counts, stop, body.get("model"), parts.stated_cost(usage))


def _read_stop(body: Wire, items: list[Wire]) -> StopReason | None:
    match body.get("status"):
        case "incomplete":
            reason = as_object(body.get("incomplete_details"), "incomplete_details").get("reason")
            return "refusal" if reason == "content_filter" else "length"
        case "failed" | "cancelled":
            return "error"
        case "queued" | "in_progress":
            return None
    contents = [item["content"] for item in items if isinstance(item.get("content"), list)]
    kinds = [part.get("type") for content in contents for part in as_objects(content, "content")]
    return "refusal" if "refusal" in kinds else "stop"


def write_request(
    messages: Sequence[Message],
    tools: Sequence[ToolDefinition] = (),
    output_schema: Wire | None = None,
) -> Wire:
    """Nothing is stored at the provider, so reasoning has to travel with the conversation."""
    body: Wire = {"store": False, "include": ["reasoning.encrypted_content"]}
    if len(messages) > 1 and messages[0].role == "system":
        body["instructions"], messages = messages[0].text, messages[1:]
    body["input"] = write_messages(messages)
    # Strict mode is this API's default, and it would make every optional parameter required.
    if tools:
        body["tools"] = [{"type": "function", **tool.to_json(), "strict": False} for tool in tools]
    if output_schema is not None:
        shape = {"type": "json_schema", "name": "output", "schema": output_schema, "strict": False}
        body["text"] = {"format": shape}
    return body


def write_messages(messages: Sequence[Message]) -> list[Wire]:
    return [item for message in with_sound_ids(messages) for item in _write_items(message)]


def _write_items(message: Message) -> Iterator[Wire]:
    if message.role == "assistant":
        yield from _write_answer(message)
        return
    content: Any = message.text
    if message.images:
        content = [{"type": "input_text", "text": message.text}] if message.text else []
        content += [
            {"type": "input_image", "image_url": url, "detail": "auto"} for url in message.images
        ]
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": content}
    else:
        yield {"role": message.role, "content": content}


def _write_answer(message: Message) -> Iterator[Wire]:
    placed = list(layout.laid_out(message, NAME))
    # The API refuses reasoning that nothing follows, as in a reply that was cut off.
    while placed and placed[-1][0].get("type") == "reasoning":
        placed.pop()
    if any(_is_only_a_reference(own) for own, _ in placed):
        placed = [
            ({key: value for key, value in own.items() if key != "id"}, part)
            for own, part in placed
            if part is not None
        ]
    for own, part in placed:
        if isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": parts.write_arguments(part)}
            yield {"type": "function_call", **own, **call}
        elif part is None:
            yield own
        else:
            content = [{"type": "output_text", "text": part, "annotations": []}]
            whole = {"role": "assistant", "status": "completed", "content": content}
            yield {"type": "message", **own, **whole}


def _is_only_a_reference(item: Wire) -> bool:
    """Reasoning that was left at the provider cannot be looked up by a request that stores none."""
    held = item.get("encrypted_content") or item.get("content")
    return item.get("type") in ("reasoning", "item_reference") and not held


class ResponseStream:
    def __init__(self) -> None:
        self.finished = False
        self._body: Wire = {}
        self._items: list[Wire] = []
        self._pieces: list[str] = []

    def add(self, event: Wire) -> str:
        kind = event.get("type")
        if event.get("response"):
            self._body = event["response"]
            self.finished = kind in _LAST_EVENTS
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            if event["item"].get("type") == "message":
                self._pieces.clear()
        elif kind == "response.output_text.delta":
            self._pieces.append(event["delta"])
            return str(event["delta"])
        elif kind == "error":
            self._body = {**self._body, "error": event.get("error") or event}
        return ""

    def body(self) -> Wire:
        begun = [{"role": "assistant", "content": "".join(self._pieces)}] if self._pieces else []
        return {**self._body, "output": self._body.get("output") or self._items + begun}


def start_stream() -> ResponseStream:
    return ResponseStream()
