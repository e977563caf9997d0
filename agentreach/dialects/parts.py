"""Reading what the dialects have in common: content parts, tool definitions and counts."""

from typing import Any, TypeGuard

from agentreach.dialects import Wire
from agentreach.protocol.canonical import clean_text, dump_json, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Role, StopReason, ToolCall, ToolDefinition

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

ABORTS = ("error", "abort", "aborted", "insufficient_system_resource")
"""The finish reasons with which a server gives up, through no choice of the model's."""

_IMAGES = ("image", "image_url", "input_image")
_ATTACHMENTS = ("file", "input_file", "input_audio", "document", "container_upload")
_REASONING = ("thinking", "redacted_thinking", "reasoning")


def as_object(value: Any, what: str) -> Wire:
    if not isinstance(value, dict | None):
        raise BadInput(f"{what} must be an object, not {type(value).__name__}")
    return value or {}


def as_objects(value: Any, what: str) -> list[Wire]:
    if not isinstance(value, list | tuple | None):
        raise BadInput(f"{what} must be a list, not {type(value).__name__}")
    return [as_object(item, f"each of {what}") for item in value or ()]


def read_role(message: Wire) -> Role:
    if (role := _ROLES.get(str(message.get("role")).lower())) is None:
        raise BadInput(f"a message's role is one of {', '.join(_ROLES)}: {message.get('role')!r}")
    return role


def read_content(content: Any, separator: str = "\n") -> tuple[str, list[str]]:
    """The text and the image URLs in a message's content, be it text or any dialect's parts."""
    if isinstance(content, str):
        return clean_text(content), []
    texts, images = [], []
    for part in content if isinstance(content, list | tuple) else [content]:
        if isinstance(part, dict) and part.get("type") in _IMAGES and (url := _image_url(part)):
            images.append(url)
        elif text := _text(part):
            texts.append(text)
    return clean_text(separator.join(texts)), images


def _text(part: Any) -> str:
    if isinstance(part, str | None):
        return part or ""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in _REASONING:
        return ""
    if kind in _ATTACHMENTS or kind in _IMAGES:
        return f"[{kind}]"
    if kind in ("text", "input_text", "output_text", "refusal"):
        return _text(part.get("text") or part.get("refusal"))
    if isinstance(part, dict) and list(part) == ["text"]:
        return _text(part["text"])
    return dump_json(plain(part))


def _image_url(part: Wire) -> str | None:
    source = part.get("image_url") or part.get("source")
    if isinstance(source, dict) and "data" in source:
        return f"data:{source.get('media_type')};base64,{source['data']}"
    url = source.get("url") if isinstance(source, dict) else source
    return url if isinstance(url, str) else None


def read_instructions(content: Any) -> list[Message]:
    text, _ = read_content(content)
    return [Message("system", text)] if text else []


def read_call(name: Any, arguments: Any, call_id: Any) -> ToolCall:
    return ToolCall.parse(str(name or ""), arguments, str(call_id) if call_id else None)


def sendable_args(call: ToolCall) -> Wire:
    """Broken arguments go back inside an object, since many servers refuse a history with them."""
    return call.args if call.broken_args is None else {"invalid_json": call.broken_args}


def write_arguments(call: ToolCall) -> str:
    return dump_json(sendable_args(call))


def read_tools(wire: Any) -> list[ToolDefinition]:
    """Tool definitions in any dialect. A provider's built-in tool is named by its type."""
    tools = []
    for entry in as_objects(wire, "the tools"):
        tool = as_object(entry.get("function") or entry.get("custom") or entry, "a tool")
        name = str(tool.get("name") or tool.get("type") or "")
        schema = as_object(tool.get("parameters") or tool.get("input_schema"), "a tool's schema")
        tools.append(ToolDefinition(name, str(tool.get("description") or ""), plain(schema)))
    return tools


def _is_amount(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and 0 <= value < 2**48


def count(usage: Any, *paths: str) -> int | None:
    """The first whole number found at one of the dotted paths."""
    for path in paths:
        value = usage
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if _is_amount(value):
            return int(value)
    return None


def service_tier(*stated: Any) -> str | None:
    """The first of these that names a tier other than the standard one."""
    standard = ("", "auto", "default", "standard", "on_demand")
    for name in stated:
        if isinstance(name, str) and name.lower() not in standard:
            return name.lower()
    return None


def stated_cost(usage: Any) -> float | None:
    """What OpenRouter charged. With the user's own key, that is a fee on top of the upstream's."""
    if not isinstance(usage, dict) or not _is_amount(cost := usage.get("cost")):
        return None
    if usage.get("is_byok"):
        upstream = as_object(usage.get("cost_details"), "the cost").get("upstream_inference_cost")
        return cost + upstream if _is_amount(upstream) else None
    return float(cost)


def settle_stop(stop: StopReason | None, message: Message) -> StopReason | None:
    """Servers disagree on whether a reply with calls has stopped, so the calls decide."""
    if stop in ("stop", "tool_calls"):
        return "tool_calls" if message.tool_calls else "stop"
    return stop


def error_in(body: Wire) -> Any:
    """The failure that a reply reports despite its status of 200, if any."""
    choice: Wire = next(iter(as_objects(body.get("choices"), "the choices")), {})
    reason = choice.get("finish_reason")
    aborted = (
        {"code": 503, "message": f"the reply ended with {reason}"} if reason in ABORTS else None
    )
    return body.get("error") or choice.get("error") or aborted
