"""The contexts of one observed thread as a tree."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentreach.protocol.errors import BadInput
from agentreach.protocol.events import StepEvent
from agentreach.protocol.messages import Message, ToolCall
from agentreach.tracing.transcript import Transcript

Key = tuple[str, ...]

MOST_CALLS = 5000
"""In one message. Matching them with their results takes time and memory by the square."""


@dataclass(slots=True, eq=False)
class Node:
    """A message, and so the context that ends with it."""

    parent: Node | None = None
    depth: int = 0
    step: Any = None
    redacted: Any = None
    unanswered: Sequence[ToolCall] = ()
    children: dict[Key, Node] = field(default_factory=dict)


class ContextTree:
    """Nodes are found by their real messages. The transcript follows one path at a time."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.originals: dict[Key, int] = {}
        """How often each message was really said, as against repeated in a rebuilt context."""
        self._path = [Node()]
        self._keys: dict[int, tuple[Message, Key]] = {}

    @property
    def head(self) -> Node:
        return self._path[-1]

    def keys(self, messages: Sequence[Message]) -> list[Key]:
        """Callers often pass the same objects again, and a key is not free."""
        known = self._keys
        self._keys = {id(m): known.get(id(m)) or (m, key_of(m)) for m in messages}
        return [self._keys[id(message)][1] for message in messages]

    def longest_prefix(self, keys: Sequence[Key]) -> Node:
        node = self._path[0]
        while node.depth < len(keys) and (child := node.children.get(keys[node.depth])):
            node = child
        return node

    def move_to(self, node: Node) -> None:
        if node is self.head:
            return
        branch = []
        while node.depth >= len(self._path) or self._path[node.depth] is not node:
            branch.append(node)
            node = node.parent or self._path[0]
        position = self.transcript.next_position
        self.transcript.rewind(node.depth)
        self._path[node.depth + 1 :] = reversed(branch)
        for node in reversed(branch):
            self.transcript.add(node.step, node.redacted)
        self.transcript.next_position = position

    def append(self, real: Message, step: StepEvent, redacted: Message) -> Node:
        head, (_, key) = self.head, self._keys.get(id(real)) or (real, key_of(real))
        node = Node(head, head.depth + 1, step, redacted, answer(head.unanswered, real)[1])
        head.children[key] = node
        self._path.append(node)
        self.transcript.add(step, redacted)
        self.originals[key] = self.originals.get(key, 0) + (not step.get("copied"))
        return node


def key_of(message: Message) -> Key:
    action = message.action if message.tool_calls else ""
    return (message.role, message.text, action, *message.images)


def answer(
    unanswered: Sequence[ToolCall], message: Message
) -> tuple[ToolCall | None, Sequence[ToolCall]]:
    """The call that a message answers, and the calls that are unanswered after it."""
    if message.role == "assistant":
        if len(message.tool_calls) > MOST_CALLS:
            raise BadInput(f"a message has more than {MOST_CALLS:,} tool calls")
        return None, message.tool_calls
    if message.role != "tool" or not unanswered:
        return None, unanswered
    call = unanswered[0]
    if call.id and call.id == message.tool_call_id and message.tool in (None, call.name):
        return call, unanswered[1:]

    def likeness(call: ToolCall) -> tuple[bool, bool]:
        return bool(call.id) and call.id == message.tool_call_id, call.name == message.tool

    call = max(unanswered, key=likeness)
    return call, [other for other in unanswered if other is not call]
