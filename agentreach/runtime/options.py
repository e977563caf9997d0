"""Refuse an option of the wrong type where it is declared, and not when a task first uses it."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from agentreach.protocol.errors import BadInput

_TYPES: dict[str, Any] = {"text": str, "a number": Real, "a dict": Mapping, "a list": Iterable}


def require(kind: str, of: str, **options: Any) -> None:
    """Each of `options` must be `kind`, such as "a number". `of` names what they belong to."""
    for name, value in options.items():
        is_no_list = kind == "a list" and isinstance(value, str | Mapping)
        if is_no_list or not isinstance(value, _TYPES[kind]):
            raise BadInput(f"`{name}` of {of} must be {kind}, not {value!r:.80}")
