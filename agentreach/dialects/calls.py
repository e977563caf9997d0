"""Tie results to their calls, though ids may be empty or repeat, and names may be unsafe."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentreach.protocol.canonical import digest
from agentreach.protocol.messages import Message, ToolCall

_SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def safe_name(name: str) -> str:
    """A tool name that every provider accepts. One that already is stays as it is."""
    if _SAFE_NAME.fullmatch(name):
        return name
    cleaned = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if _SAFE_NAME.fullmatch(cleaned) and name.isascii():
        return cleaned
    return f"t_{cleaned[:50]}_{digest(name)[:8]}"


def _answers(messages: Sequence[Message]) -> Iterator[tuple[Message, tuple[int, int] | None]]:
    """Each message and, for a result, the places of the message and the call that it answers."""
    waiting: dict[tuple[int, int], ToolCall] = {}
    for place, message in enumerate(messages):
        if message.tool_calls:
            waiting = {(place, index): call for index, call in enumerate(message.tool_calls)}
        found = _call_answered(message, waiting) if message.role == "tool" else None
        if found:
            del waiting[found]
        yield message, found


def _call_answered(
    result: Message, waiting: dict[tuple[int, int], ToolCall]
) -> tuple[int, int] | None:
    for place, call in waiting.items():
        if call.id and call.id == result.tool_call_id:
            return place
    for place, call in waiting.items():
        if not (call.id and result.tool_call_id) and result.tool in (None, call.name):
            return place
    return None


def name_results(messages: list[Message]) -> list[Message]:
    """Give each result its tool's name, which the wire leaves out."""
    for message, place in _answers(messages):
        if place:
            message.tool = messages[place[0]].tool_calls[place[1]].name
    return messages


def with_sound_ids(messages: Sequence[Message]) -> list[Message]:
    """The messages with call ids that every provider accepts: present, unique and plain.

    A new id depends only on earlier messages, so a growing conversation keeps its cached prefix.
    """
    sound: list[Message] = []
    used: set[str] = set()
    for message, place in _answers(messages):
        if place:
            message = replace(message, tool_call_id=sound[place[0]].tool_calls[place[1]].id)
        elif message.tool_calls:
            calls = [_with_unused_id(call, used) for call in message.tool_calls]
            message = replace(message, tool_calls=calls)
        sound.append(message)
    return sound


def _with_unused_id(call: ToolCall, used: set[str]) -> ToolCall:
    call_id = call.id or ""
    while call_id in used or not _SAFE_ID.fullmatch(call_id):
        # Nine letters and digits, which is all that Mistral takes.
        call_id = digest(f"{len(used)}/{call_id}")[:9]
    used.add(call_id)
    return call if call_id == call.id else replace(call, id=call_id)
