"""Refuse a wrong option where it is given, and not when a task first uses it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import User

_TYPES: dict[str, Any] = {"text": str, "a number": Real, "a dict": Mapping, "a list": Iterable}


def require(kind: str, of: str, **options: Any) -> None:
    """Each of `options` must be `kind`, such as "a number". `of` names what they belong to."""
    for name, value in options.items():
        is_no_list = kind == "a list" and isinstance(value, str | Mapping)
        if is_no_list or not isinstance(value, _TYPES[kind]):
            raise BadInput(f"`{name}` of {of} must be {kind}, not {value!r:.80}")


def require_user(option: str, value: object) -> None:
    if not isinstance(value, User):
        raise BadInput(f"`{option}` must be an ar.User, not {type(value).__name__}")


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Open each complaint of the block with its subject, such as "the graph orders"."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{subject}: {error}") from None
