"""A scripted model, and ten ways in which real models fail, for your own tests."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentreach.models.function import FunctionModel
from agentreach.protocol.canonical import dump_json
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition

__all__ = ["FAILURES", "Request", "ScriptedModel", "failure"]

LOW_CONFIDENCE = 0.1


@dataclass(frozen=True)
class Request:
    """What a model was sent."""

    messages: list[Message]
    tools: list[ToolDefinition]
    output_schema: dict[str, Any] | None


class ScriptedModel:
    """Makes its moves in turn, one for each request, and then keeps making the last.

    A move is text, a dict (sent as JSON), a `ToolCall`, a list of calls, a `Reply`, an exception to
    raise, a `failure(...)`, or a function of the `Request` that gives one of these.
    """

    synthetic = True

    def __init__(self, *moves: Any, name: str = "scripted") -> None:
        if not moves:
            raise BadInput("a scripted model needs at least one move")
        self.name = name
        self.requests: list[Request] = []
        """All that it has been sent. Clearing this starts the script again."""
        self._moves = moves
        self._lock = threading.Lock()

    async def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolDefinition] = (),
        *,
        output_schema: dict[str, Any] | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> Reply:
        request = Request(list(messages), list(tools), output_schema)
        with self._lock:
            move = self._moves[min(len(self.requests), len(self._moves) - 1)]
            self.requests.append(request)
        move = move(request) if callable(move) else move
        if isinstance(move, BaseException):
            raise move
        choice = dump_json(move) if isinstance(move, dict) else move
        return await FunctionModel(lambda _: choice).chat(messages, on_text=on_text)


@dataclass
class ProviderError(Exception):
    """Shaped like the errors of the providers' SDKs."""

    status_code: int
    headers: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"HTTP {self.status_code} (scripted)"


def _broken_json(request: Request) -> Any:
    if request.tools:
        return ToolCall.parse(request.tools[0].name, '{"unfinished": "')
    return '{"unfinished": "'


def _wrong_schema(request: Request) -> Any:
    wrong = {"unexpected_field": True}
    return ToolCall(request.tools[0].name, wrong) if request.tools else wrong


def _low_confidence(request: Request) -> Any:
    example = _example(request.output_schema or {"type": "object"})
    return (example if isinstance(example, dict) else {}) | {"confidence": LOW_CONFIDENCE}


def _endless_loop(request: Request) -> Any:
    if not request.tools:
        return Reply(Message("assistant", "Let me think again."), stop_reason="pause")
    return ToolCall(request.tools[0].name, _example(request.tools[0].parameters))


def _example(schema: dict[str, Any], root: dict[str, Any] | None = None) -> Any:
    """The plainest value of a schema: its required fields, each with its first or least value."""
    root = root or schema
    if "$ref" in schema:
        return _example(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), root)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _example(choices[0], root)
    kind = schema.get("type", "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        fields = schema.get("properties", {})
        return {name: _example(fields.get(name, {}), root) for name in schema.get("required", ())}
    if kind == "array":
        return [_example(schema.get("items", {}), root) for _ in range(schema.get("minItems", 0))]
    if kind in ("integer", "number"):
        return schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
    return {"string": "x" * schema.get("minLength", 1), "boolean": False}.get(kind)


_MOVES: dict[str, Callable[[Request], Any]] = {
    "timeout": lambda _: TimeoutError("the model did not answer in time (scripted)"),
    "rate_limit": lambda _: ProviderError(429, {"retry-after": "0"}),
    "server_error": lambda _: ProviderError(503, {"retry-after": "0"}),
    "broken_json": _broken_json,
    "wrong_schema": _wrong_schema,
    "low_confidence": _low_confidence,
    "empty_reply": lambda _: "",
    "cut_off": lambda _: Reply(Message("assistant", "The answer is"), stop_reason="length"),
    "unknown_tool": lambda _: ToolCall("no_such_tool", {}),
    "endless_loop": _endless_loop,
}
FAILURES = tuple(_MOVES)


def failure(name: str) -> Callable[[Request], Any]:
    """The move of a model that fails in this way, fitted to the tools and schema that it is sent.

    `ScriptedModel(failure("timeout"), "Done.")` fails once; as the last move, it fails for ever.
    """
    if name not in _MOVES:
        raise BadInput(f"there is no failure named {name!r}; {suggest(name, FAILURES)}")
    return _MOVES[name]
