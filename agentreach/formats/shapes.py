"""Messages as frameworks log them: LangChain's, Gemini's, Bedrock's, Inspect's and GenAI parts.

The providers' own formats go to `dialects`. What is not recognised gives None, not an error,
since a span's input and output may be anything.
"""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from agentreach.dialects import anthropic, openai_chat, openai_responses, parts
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.messages import Message, Reply, Role, ToolCall, ToolDefinition

_ROLES: dict[str, Role] = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "model", "chatbot", "tool-call"], "assistant"),
    **dict.fromkeys(["tool", "function", "tool-response"], "tool"),
}
_CALL_KINDS = ("tool_call", "tool-call", "tool_use")
_CALL_KEYS = ("function_call", "functionCall", "toolUse")
_RESULT_KINDS = ("tool_call_response", "tool-result", "tool_result")
_RESULT_KEYS = ("function_response", "functionResponse", "toolResult")
_CALL_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")
_TEXT_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}
_LONGEST_LITERAL = 100_000


def parsed(value: Any) -> Any:
    """The value that JSON text holds. Anything else stays as it is."""
    if not (isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"')):
        return value
    try:
        return from_json(value, cache_strings="keys")
    except ValueError, TypeError:
        # It is three times as quick as `json`, but refuses half a surrogate pair.
        with suppress(ValueError):
            return json.loads(value)
    return value


def first(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def as_text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    if isinstance(value, list) and value and all(map(_is_text_part, value)):
        return "\n".join(as_text(first(part, "text", "content")) for part in value)
    return dump_json(plain(value))


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and (
        part.get("type") == "text" or ("text" in part and part.keys() <= _TEXT_KEYS)
    )


def read_arguments(value: Any) -> dict[str, Any]:
    """A tool's arguments as a span has them: an object, its JSON or Python text, or one value."""
    value = parsed(value)
    if isinstance(value, dict) and list(value) == ["input"]:
        value = parsed(value["input"])
    if isinstance(value, str) and value.startswith("{'") and len(value) < _LONGEST_LITERAL:
        with suppress(ValueError, SyntaxError, TypeError, MemoryError):
            value = ast.literal_eval(value)
    arguments: dict[str, Any] = plain(value if isinstance(value, dict | None) else {"input": value})
    return arguments or {}


def is_anthropic(entry: dict[str, Any]) -> bool:
    kinds = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use")
    blocks = entry.get("content")
    return isinstance(blocks, list) and any(
        isinstance(block, dict) and block.get("type") in kinds for block in blocks
    )


def is_responses(entry: dict[str, Any]) -> bool:
    return entry.get("type") in ("function_call", "function_call_output", "reasoning")


def entries_of(request: Any) -> list[dict[str, Any]] | None:
    """The list of messages in a request, still as they were logged."""
    if isinstance(request, dict):
        inner = None if "role" in request else first(request, "messages", "contents", "input")
        request = [request] if inner is None else inner
    if isinstance(request, list) and len(request) == 1 and isinstance(request[0], list):
        request = request[0]  # LangChain logs a batch of one conversation.
    return request if isinstance(request, list) and set(map(type, request)) == {dict} else None


def read_messages(entries: list[dict[str, Any]]) -> list[Message] | None:
    if any(map(is_responses, entries)):
        return openai_responses.read_messages(entries)
    messages: list[Message] = []
    for entry in entries:
        if (read := read_entry(entry)) is None:
            return None
        messages += read
    return joined(messages)


def joined(messages: list[Message]) -> list[Message]:
    """Some tracers log each call of one reply as a message of its own."""
    whole: list[Message] = []
    for message in messages:
        if message.tool_calls and not message.text and whole and whole[-1].role == "assistant":
            last = whole.pop()
            message = Message("assistant", last.text, [*last.tool_calls, *message.tool_calls])
        whole.append(message)
    return whole


def unwrapped(entry: dict[str, Any]) -> dict[str, Any]:
    """A message without the wrapping of LangChain's two ways to serialise it."""
    if "lc" in entry and isinstance(entry.get("kwargs"), dict):
        return {"type": entry["id"][-1], **entry["kwargs"]}
    if isinstance(entry.get("data"), dict) and "type" in entry:
        return {"type": entry["type"], **entry["data"]}
    return entry


def read_entry(entry: dict[str, Any]) -> list[Message] | None:
    """One logged message, which may hold several tool results."""
    entry = entry if "role" in entry else unwrapped(entry)
    name = str(entry.get("role") or entry.get("type")).lower()
    role = _ROLES.get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))
    if role is None:
        return None
    if is_definition(entry):
        return []
    if "role" in entry and is_anthropic(entry) and role != "tool":
        return anthropic.read_messages([{**entry, "role": role}])
    content = first(entry, "parts", "content")
    results, calls, rest = _sort_parts(content) if isinstance(content, list) else ([], [], content)
    if results and not rest:
        return results
    text, images = parts.read_content(rest, "" if role == "assistant" else "\n")
    if role == "tool":
        tool = first(entry, "name", "function")
        return [*results, Message(role, text, (), _call_id(entry), tool and str(tool), images)]
    listed = entry.get("tool_calls") or (entry.get("additional_kwargs") or {}).get("tool_calls")
    if listed := parsed(listed):
        calls = [read_call(call) for call in listed]
    if not calls and entry.get("function_call"):
        calls = [read_call(entry["function_call"])]
    return [*results, Message(role, text, calls, images=images)]


def is_definition(entry: Any) -> bool:
    """Langfuse lists the tools that a model is offered among its messages."""
    return (
        isinstance(entry, dict)
        and isinstance(content := entry.get("content"), dict)
        and entry.get("role") == "tool"
        and ("function" in content or "input_schema" in content)
        and not entry.get("tool_call_id")
    )


def _call_id(fields: dict[str, Any]) -> str | None:
    return str(first(fields, *_CALL_IDS) or "") or None


def read_call(call: dict[str, Any]) -> ToolCall:
    function = call.get("function")
    fields = function if isinstance(function, dict) else call
    name = first(fields, "name", "toolName", "tool.name", "function")
    arguments = first(fields, "arguments", "args", "input", "tool.args")
    return parts.read_call(name, arguments, _call_id(call))


def _sort_parts(content: list[Any]) -> tuple[list[Message], list[ToolCall], list[Any]]:
    """Tool results, tool calls, and the other parts as the providers' dialects spell them."""
    results, calls, rest = [], [], []
    for part in content:
        if not isinstance(part, dict):
            rest.append(part)
        elif call := part if part.get("type") in _CALL_KINDS else first(part, *_CALL_KEYS):
            calls.append(read_call(call))
        elif found := part if part.get("type") in _RESULT_KINDS else first(part, *_RESULT_KEYS):
            text = as_text(first(found, "response", "result", "output", "content"))
            results.append(
                Message("tool", text, (), _call_id(found), first(found, "name", "toolName"))
            )
        elif not (part.get("thought") or "reasoningContent" in part):
            rest.append(_provider_part(part))
    return results, calls, rest


def _provider_part(part: dict[str, Any]) -> Any:
    kind = part.get("type")
    if _is_text_part(part):
        return as_text(first(part, "text", "content"))
    if kind == "blob" and part.get("modality") == "image":
        url = f"data:{part.get('mime_type')};base64,{part.get('content')}"
    elif kind == "uri" and part.get("modality") == "image":
        url = part["uri"]
    elif kind == "image" and "image" in part:
        url = part["image"]
    else:
        return part
    return {"type": "image_url", "image_url": url}


def read_reply(output: Any) -> Reply | None:
    """The reply in a provider's body, a framework's result or a list of messages."""
    if isinstance(output, dict):
        if output.get("choices") and "message" in output["choices"][0]:
            return openai_chat.read_reply(output)
        if output.get("object") == "response":
            return openai_responses.read_reply(output)
        if output.get("type") == "message" and "stop_reason" in output:
            return anthropic.read_reply(output)
        if output.get("generations"):
            generation = output["generations"][0]
            generation = generation[0] if isinstance(generation, list) else generation
            output = generation.get("message") or {"role": "ai", "content": generation["text"]}
        elif output.get("candidates"):
            output = output["candidates"][0].get("content")
        elif "role" not in output and isinstance(first(output, "content", "message"), dict):
            output = first(output, "content", "message")
    entries = entries_of(output)
    if entries and all("tool.name" in entry for entry in entries):
        return Reply(Message("assistant", "", [read_call(entry) for entry in entries]))
    said = read_messages(entries) if entries else None
    return next((Reply(message) for message in said or () if message.role == "assistant"), None)


def read_tools(listed: Any) -> list[ToolDefinition] | None:
    return parts.read_tools(list(_definitions(listed))) if isinstance(listed, list) else None


def _definitions(listed: list[Any]) -> Iterator[dict[str, Any]]:
    for tool in filter(lambda tool: isinstance(tool, dict), map(parsed, listed)):
        if declared := first(tool, "function_declarations", "functionDeclarations"):
            yield from _definitions(declared)
        else:
            tool = first(tool, "function", "toolSpec") or tool
            names = ("parameters", "parameters_json_schema", "input_schema", "inputSchema")
            schema = parsed(first(tool, *names))
            yield {**tool, "parameters": schema if isinstance(schema, dict) else {}}
