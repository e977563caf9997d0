"""Recover the messages, replies and tool runs that a span recorded."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from agentreach.formats import shapes
from agentreach.formats.runs import milliseconds
from agentreach.formats.shapes import as_text, first, parsed
from agentreach.formats.spans.conventions import INPUTS, OUTPUTS, error_of, text
from agentreach.formats.spans.span import Span
from agentreach.protocol.lines import dump_line
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition
from agentreach.tracing.observed import ToolRun

Entries = list[dict[str, Any]]

_REQUESTS = ("gen_ai.input.messages", "mlflow.chat.messages", "ai.prompt.messages")
_RAW_REQUESTS = ("gcp.vertex.agent.llm_request", *INPUTS)
_SETTINGS = ("invocation_params", "llm.invocation_parameters", "model_request_parameters")
_TOOL_LISTS = ("gen_ai.tool.definitions", "mlflow.chat.tools", "ai.prompt.tools")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.args",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "ai.toolCall.args",
    *INPUTS,
)
_RESULTS = (
    "gen_ai.tool.call.result",
    "tool_response",
    "gcp.vertex.agent.tool_response",
    "ai.toolCall.result",
    *OUTPUTS,
)
_LISTS = (
    "llm.input_messages",
    "llm.output_messages",
    "llm.tools",
    "llm.request.functions",
    "gen_ai.prompt",
    "gen_ai.completion",
)
_LISTED = tuple(f"{name}." for name in _LISTS)
_INDEXED = re.compile(rf"({'|'.join(map(re.escape, _LISTS))})\.(\d+\..+)")
_WRAPPERS = frozenset({"message", "message_content", "tool_call", "tool"})
_SPEAKER = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


class _Parsed(dict[str, Any]):
    def __init__(self, attributes: dict[str, Any]) -> None:
        self._attributes = attributes

    def __missing__(self, name: str) -> Any:
        self[name] = value = parsed(self._attributes[name])
        return value


class Content:
    """One model span's content. Each attribute is parsed once, and only if it is needed."""

    def __init__(self, span: Span) -> None:
        self._attributes = span.attributes
        self._events: list[tuple[str, dict[str, Any]]] = []
        for name, _, fields in span.events:
            self._events.append((name or "", fields))
            if name and name.startswith(("gen_ai.content.", "gen_ai.client.")):
                self._attributes = fields | self._attributes
        if isinstance(listed := parsed(self._attributes.get("events")), list):
            self._events += [(event.get("event.name", ""), event) for event in listed]
        self._lists = _indexed_lists(self._attributes)
        self._values = _Parsed(self._attributes)

    def _each(self, *names: str) -> Iterator[Any]:
        return map(self._values.__getitem__, filter(self._attributes.__contains__, names))

    def _told(self, ending: str) -> Entries:
        return [_entry(name, fields) for name, fields in self._events if name.endswith(ending)]

    @property
    def has_input(self) -> bool:
        return any(self._each(*_REQUESTS, *_RAW_REQUESTS)) or "llm.input_messages" in self._lists

    def inputs(self) -> Iterator[Entries]:
        """Each record of the input messages, the most trusted first."""
        requests = chain(
            self._each(*_REQUESTS),
            map(self._lists.get, ("llm.input_messages", "gen_ai.prompt")),
            [self._events and self._told(".message")],
            self._each(*_RAW_REQUESTS),
        )
        return filter(None, map(shapes.entries_of, filter(None, requests)))

    def prompt(self) -> list[Message] | None:
        """An input that was logged as plain text, perhaps with each speaker's role."""
        for prompt in self._each(*INPUTS):
            if isinstance(prompt, dict):
                prompt = first(prompt, "prompt", "prompts", "input", "contents")
            if isinstance(prompt, list) and len(prompt) == 1:
                prompt = prompt[0]
            if _is_prose(prompt):
                before, *turns = _SPEAKER.split(prompt)
                turns = ["user", prompt] if before else turns
                pairs = zip(turns[::2], turns[1::2], strict=True)
                return shapes.read_messages(
                    [{"role": role, "content": said.removesuffix("\n")} for role, said in pairs]
                )
        return None

    def instructions(self) -> str | None:
        """Those that are recorded apart from the messages."""
        if "gen_ai.system_instructions" in self._attributes:
            raw = self._attributes["gen_ai.system_instructions"]
            return as_text(value if isinstance(value := parsed(raw), list) else raw)
        if "llm.input_messages" in self._lists or "gen_ai.prompt" in self._lists:
            return ""  # These lists hold them as a message.
        for body in self._each(*_RAW_REQUESTS, *OUTPUTS):
            given = isinstance(body, dict) and first(
                body.get("config") or body, "system", "instructions", "system_instruction"
            )
            if given:
                return as_text(given.get("parts", given) if isinstance(given, dict) else given)
        return None

    def tools(self) -> list[ToolDefinition] | None:
        for listed in self._tool_lists():
            spelt = dump_line(listed) if isinstance(listed, list) else listed
            if isinstance(spelt, str) and (tools := _read_tools(spelt)) is not None:
                return tools
        return None

    def _tool_lists(self) -> Iterator[Any]:
        yield from map(self._attributes.get, _TOOL_LISTS)
        if indexed := self._lists.get("llm.tools") or self._lists.get("llm.request.functions"):
            yield [tool.get("json_schema", tool) for tool in indexed]
        for body in self._each(*_SETTINGS, *_RAW_REQUESTS):
            if isinstance(body, dict):
                listed = first(body, "tools", "function_tools")
                yield listed or (body.get("config") or {}).get("tools")
        for entries in self._each(*INPUTS):
            if isinstance(entries, list) and (offered := [*filter(shapes.is_definition, entries)]):
                yield [entry["content"] for entry in offered]

    def reply(self) -> Reply | None:
        outputs = chain(
            self._each("gen_ai.output.messages"),
            map(self._lists.get, ("llm.output_messages", "gen_ai.completion")),
            [self._events and self._told("gen_ai.choice")],
            self._each("gcp.vertex.agent.llm_response", *OUTPUTS),
            ([{"role": "assistant", "tool_calls": c}] for c in self._each("ai.response.toolCalls")),
        )
        return next(filter(None, map(shapes.read_reply, filter(None, outputs))), None)

    def answer(self) -> Reply | None:
        """An output that is in no message's shape, taken as the model's text."""
        output = first(self._attributes, *OUTPUTS, "ai.response.text")
        return None if output is None else Reply(Message("assistant", as_text(output)))

    def finish_reason(self) -> Any:
        for reason in self._each("gen_ai.response.finish_reasons", "llm.finish_reason"):
            return reason[0] if isinstance(reason, list) and reason else reason
        return (self._lists.get("gen_ai.completion") or [{}])[0].get("finish_reason")


@lru_cache(maxsize=32)
def _read_tools(spelt: str) -> list[ToolDefinition] | None:
    """Every model call of an application repeats them."""
    return shapes.read_tools(parsed(spelt))


def _is_prose(value: Any) -> bool:
    """Text that starts like JSON here was cut short by a limit on an attribute's length."""
    return isinstance(value, str) and value.strip()[:1] not in ("", "{", "[")


def _entry(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """A message from the events of the older GenAI conventions."""
    if name == "gen_ai.choice":
        name, said = "gen_ai.assistant", parsed(fields.get("message"))
        fields = said if isinstance(said, dict) else {"content": fields.get("message")}
    content = parsed(fields.get("content"))
    kinds = {"text", "type", "toolUse", "toolResult"}
    if isinstance(content, list) and any(isinstance(p, dict) and kinds & p.keys() for p in content):
        fields = {**fields, "content": content}
    return {"role": name.split(".")[1], **fields}


def _indexed_lists(attributes: dict[str, Any]) -> dict[str, Entries]:
    """The lists that were flattened into keys such as `llm.input_messages.0.message.role`."""
    trees: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(_LISTED) and (found := _path_of(key)):
            node, (path, leaf) = trees, found
            for name in path:
                if not isinstance(node := node.setdefault(name, {}), dict):
                    break
            else:
                node[leaf] = value
    if not trees:
        return trees
    lists = {name: _as_lists(tree) for name, tree in trees.items()}
    for entry in lists.get("gen_ai.completion", ()):
        entry.setdefault("role", "assistant")
    for entry in chain.from_iterable(lists.values()):
        if "contents" in entry:
            entry["content"] = entry.pop("contents")
    # An SDK drops the oldest attributes past its limit, and half a list would mislead.
    return {name: items if "0" in trees[name] else [] for name, items in lists.items()}


@lru_cache(maxsize=8192)
def _path_of(key: str) -> tuple[list[str], str] | None:
    if not (found := _INDEXED.fullmatch(key)):
        return None
    *path, leaf = found[2].split(".")
    return [found[1], *(name for name in path if name not in _WRAPPERS)], leaf


def _as_lists(tree: Any) -> Any:
    for key, value in tree.items():
        if isinstance(value, dict):
            tree[key] = _as_lists(value)
    is_list = tree and all(map(str.isdecimal, tree))
    return [tree[key] for key in sorted(tree, key=int)] if is_list else tree


def read_tool_run(span: Span) -> ToolRun:
    attributes, events = span.attributes, {name: fields for name, _, fields in span.events}
    arguments, result = first(attributes, *_ARGUMENTS), first(attributes, *_RESULTS)
    if arguments is None:
        arguments = events.get("gen_ai.tool.message", {}).get("content")
    if result is None:
        result = parsed(events.get("gen_ai.choice", {}).get("message"))
    call_id, error = text(span, "gen_ai.tool.call.id", "tool.id", "tool_call_id"), error_of(span)
    if "gen_ai.tool.call.result" not in attributes and (message := _tool_message(result)):
        result, call_id = message.get("content"), call_id or message["tool_call_id"]
        error = error or (as_text(result) if message.get("status") == "error" else None)
    name = text(span, "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
    call = ToolCall(
        name or span.name.removeprefix("execute_tool "), shapes.read_arguments(arguments), call_id
    )
    shown = error if result is None else as_text(result)
    return ToolRun(call, shown, error, span.start, milliseconds(span.start, span.end))


def _tool_message(result: Any) -> dict[str, Any] | None:
    """LangChain logs the message that it makes of a result, not the result."""
    if isinstance(result, str) and "tool_call_id" in result:
        result = parsed(result)
    if isinstance(result, dict) and list(result) == ["output"]:
        result = result["output"]
    message = shapes.unwrapped(result) if isinstance(result, dict) else {}
    return message if "tool_call_id" in message else None
