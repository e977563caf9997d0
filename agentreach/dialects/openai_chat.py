"""OpenAI's Chat Completions, with what compatible servers add to it."""

from collections.abc import Sequence
from typing import Any

from agentreach.dialects import Wire, parts
from agentreach.dialects.calls import name_results, with_sound_ids
from agentreach.dialects.parts import as_object, as_objects, count
from agentreach.dialects.parts import read_tools as read_tools
from agentreach.protocol.canonical import dump_json, plain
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

NAME = "openai-chat"

# DeepSeek's and Qwen's reasoning, OpenRouter's, and Gemini's signatures.
_SENT_BACK = ("reasoning_content", "reasoning_details", "extra_content")
_STOPS: dict[str, StopReason] = {
    "stop": "stop",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
    "safety": "refusal",
}


def read_request(body: Wire) -> list[Message]:
    return read_messages(body.get("messages"))


def read_messages(wire: Any) -> list[Message]:
    return name_results([read_message(entry) for entry in as_objects(wire, "the messages")])


def read_message(wire: Wire) -> Message:
    role = parts.read_role(wire)
    content = wire.get("content") or wire.get("refusal")
    text, images = parts.read_content(content, "" if role == "assistant" else "\n")
    if role == "tool":
        call_id, name = str(wire.get("tool_call_id") or ""), str(wire.get("name") or "")
        return Message(role, text, (), call_id or None, name or None, images)
    calls = as_objects(wire.get("tool_calls"), "the tool calls")
    if not calls and wire.get("function_call"):
        calls = [{"function": wire["function_call"]}]
    kept = {key: wire[key] for key in _SENT_BACK if wire.get(key) is not None}
    if any(call.get("extra_content") for call in calls):
        kept["calls"] = [call.get("extra_content") for call in calls]
    data = {NAME: plain(kept)} if kept else None
    return Message(role, text, [_read_call(call) for call in calls], None, None, images, data)


def _read_call(wire: Wire) -> ToolCall:
    if custom := as_object(wire.get("custom"), "a custom call"):
        return parts.read_call(custom.get("name"), {"input": custom.get("input")}, wire.get("id"))
    function = as_object(wire.get("function", wire), "a tool call's function")
    return parts.read_call(function.get("name"), function.get("arguments"), wire.get("id"))


def read_usage(wire: Any, tier: Any = None) -> Usage:
    if not wire:
        return NO_USAGE
    inputs, outputs = count(wire, "prompt_tokens"), count(wire, "completion_tokens")
    reasoning = count(wire, "completion_tokens_details.reasoning_tokens")
    if inputs and reasoning and count(wire, "total_tokens") == inputs + (outputs or 0) + reasoning:
        # xAI counts reasoning beside the output, not in it.
        outputs = (outputs or 0) + reasoning
    cached = count(wire, "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens")
    written = count(wire, "prompt_tokens_details.cache_write_tokens")
    return Usage(inputs, outputs, cached, written, reasoning, service_tier=parts.service_tier(tier))


def read_reply(body: Wire) -> Reply:
    choices = as_objects(body.get("choices"), "the choices")
    if not choices:
        raise BadInput("the reply has no choices")
    wire = as_object(choices[0].get("message"), "the reply's message")
    message = read_message({**wire, "role": "assistant"})
    stop = "refusal" if wire.get("refusal") else read_stop(choices[0].get("finish_reason"))
    usage = body.get("usage")
    return Reply(
        message,
        read_usage(usage, body.get("service_tier")),
        parts.settle_stop(stop, message),
        body.get("model") or None,
        parts.stated_cost(usage),
    )


def read_stop(finish_reason: Any) -> StopReason | None:
    reason = str(finish_reason or "").lower()
    if "malformed" in reason or reason in parts.ABORTS:
        return "error"
    return _STOPS.get(reason.partition(":")[0], "stop") if reason else None


def write_request(
    messages: Sequence[Message],
    tools: Sequence[ToolDefinition] = (),
    output_schema: Wire | None = None,
) -> Wire:
    body: Wire = {"messages": write_messages(messages)}
    if tools:
        body["tools"] = [{"type": "function", "function": tool.to_json()} for tool in tools]
    if output_schema is not None:
        shape = {"name": "output", "schema": output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": shape}
    return body


def write_messages(messages: Sequence[Message]) -> list[Wire]:
    wire: list[Wire] = []
    shown: list[str] = []
    for message in with_sound_ids(messages):
        if shown and message.role != "tool":
            wire.append(_write_message(Message("user", images=shown)))
            shown = []
        wire.append(_write_message(message))
        # A tool's result can hold no image here, so its images follow the last result.
        shown += message.images if message.role == "tool" else ()
    return [*wire, _write_message(Message("user", images=shown))] if shown else wire


def _write_message(message: Message) -> Wire:
    wire: Wire = {"role": message.role, "content": message.text}
    if message.role == "tool":
        return {**wire, "tool_call_id": message.tool_call_id}
    if message.images and message.role == "user":
        wire["content"] = [{"type": "text", "text": message.text}] if message.text else []
        wire["content"] += [{"type": "image_url", "image_url": {"url": u}} for u in message.images]
    kept = (message.provider_data or {}).get(NAME, {})
    if message.tool_calls:
        wire["content"] = message.text or None
        wire["tool_calls"] = [_write_call(call) for call in message.tool_calls]
        for call, extra in zip(wire["tool_calls"], kept.get("calls", ()), strict=False):
            call |= {"extra_content": extra} if extra else {}
    return wire | {key: kept[key] for key in _SENT_BACK if key in kept}


def _write_call(call: ToolCall) -> Wire:
    function = {"name": call.name, "arguments": parts.write_arguments(call)}
    return {"id": call.id, "type": "function", "function": function}


class ChatStream:
    def __init__(self) -> None:
        self.finished = False
        self._body: Wire = {}
        self._finish_reason: str | None = None
        self._texts: dict[str, list[str]] = {}
        self._extras: Wire = {}
        self._calls: list[Wire] = []
        self._open_calls: dict[Any, Wire] = {}

    def add(self, event: Wire) -> str:
        kept = ("model", "usage", "service_tier", "error")
        self._body |= {key: event[key] for key in kept if event.get(key)}
        if usage := (event.get("x_groq") or {}).get("usage"):
            self._body["usage"] = usage
        choice: Wire = next((c for c in event.get("choices") or () if not c.get("index")), {})
        self._body |= {"error": choice["error"]} if choice.get("error") else {}
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self.finished = bool(self._finish_reason or (event.get("usage") and not choice))
        delta = choice.get("delta") or {}
        delta = {**delta, "content": _piece_of_text(delta.get("content"))}
        for key in ("content", "refusal", "reasoning_content"):
            if isinstance(delta.get(key), str):
                self._texts.setdefault(key, []).append(delta[key])
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning(detail)
        if delta.get("extra_content"):
            self._extras["extra_content"] = delta["extra_content"]
        for call in delta.get("tool_calls") or ():
            self._add_call(call)
        if delta.get("function_call"):
            self._add_call({"function": delta["function_call"]})
        return str(delta["content"])

    def _add_reasoning(self, piece: Wire) -> None:
        details = self._extras.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        if "data" in piece or any(last.get(key) != piece.get(key) for key in ("type", "index")):
            details.append(dict(piece))
            return
        for key, value in piece.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def _add_call(self, piece: Wire) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        call = self._open_calls.get(index)
        if call is None or _begins_another(call, piece, function):
            call = self._open_calls[index] = {"name": "", "pieces": []}
            self._calls.append(call)
        call |= {key: piece[key] for key in ("id", "extra_content") if piece.get(key)}
        if function.get("name") and function["name"] != call["name"]:
            call["name"] += function["name"]
        if arguments := function.get("arguments"):
            call["pieces"].append(arguments if isinstance(arguments, str) else dump_json(arguments))

    def body(self) -> Wire:
        message: Wire = {key: "".join(pieces) for key, pieces in self._texts.items()}
        message["tool_calls"] = [{**c, "arguments": "".join(c["pieces"])} for c in self._calls]
        choice = {"message": message | self._extras, "finish_reason": self._finish_reason}
        return {**self._body, "choices": [choice]}


def _piece_of_text(content: Any) -> str:
    # Text is not cleaned piece by piece, since a piece can end in half a surrogate pair.
    return content if isinstance(content, str) else parts.read_content(content, "")[0]


def _begins_another(call: Wire, piece: Wire, function: Wire) -> bool:
    """Gemini sends whole calls one after another, with no index or the same one, and no id."""
    if not function.get("name"):
        return False
    if piece.get("id") and call.get("id"):
        return bool(piece["id"] != call["id"])
    return bool(call["pieces"]) and not ToolCall.parse("", "".join(call["pieces"])).broken_args


def start_stream() -> ChatStream:
    return ChatStream()
