"""The order of a reply's blocks, for providers that want signed reasoning back in its place.

A layout lists the blocks that only the provider understands, whole, and a slot for each text and
each call. Those are filled from the message, so nothing is stored twice and an edit takes effect.
"""

from collections.abc import Iterator

from agentreach.dialects import Wire
from agentreach.protocol.messages import Message, ToolCall


def text_slot(text: str, fields: Wire | None = None) -> Wire:
    return {"slot": "text", "length": len(text), **(fields or {})}


def call_slot(fields: Wire | None = None) -> Wire:
    return {"slot": "call", **(fields or {})}


def kept(dialect: str, layout: list[Wire]) -> Wire | None:
    """The `provider_data` for a layout, unless the message alone says it all."""
    telling = any(entry.keys() - {"slot", "length"} for entry in layout)
    return {dialect: layout} if telling else None


def laid_out(message: Message, dialect: str) -> Iterator[tuple[Wire, str | ToolCall | None]]:
    """In order: a provider's own block with None, or a slot's fields with its text or call."""
    layout: list[Wire] = (message.provider_data or {}).get(dialect) or []
    text, calls = message.text, list(message.tool_calls)
    texts_left = sum(entry.get("slot") == "text" for entry in layout)
    for entry in layout:
        fields = {key: value for key, value in entry.items() if key not in ("slot", "length")}
        if entry.get("slot") == "text":
            texts_left -= 1
            end = entry["length"] if texts_left else len(text)
            yield fields, text[:end]
            text = text[end:]
        elif entry.get("slot") != "call":
            yield entry, None
        elif calls:
            yield fields, calls.pop(0)
    if text:
        yield {}, text
    for call in calls:
        yield {}, call
