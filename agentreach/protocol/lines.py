"""Events and journal entries as lines of JSON."""

from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from agentreach.protocol.canonical import plain


def dump_line(value: Any) -> str:
    """Strict JSON, in a third of the standard library's time. Hashes use `canonical_json`."""
    try:
        return to_json(value, inf_nan_mode="strings").decode()
    except PydanticSerializationError:
        # Half a surrogate pair, where redaction does not reach: an id, or signed reasoning.
        return to_json(plain(value)).decode()
