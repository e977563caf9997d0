"""The people on whose behalf tasks run."""

from collections.abc import Iterable
from dataclasses import dataclass

from agentreach.protocol.canonical import clean_text
from agentreach.protocol.errors import BadInput


def name_set(names: str | Iterable[str]) -> frozenset[str]:
    """A lone name is one name, not a set of its letters."""
    return frozenset([names] if isinstance(names, str) else names)


@dataclass(frozen=True, init=False)
class User:
    """An end user or an approver. The host program vouches for the id and the roles."""

    id: str
    roles: frozenset[str]

    def __init__(self, id: str, roles: str | Iterable[str] = ()) -> None:
        if not isinstance(id, str) or not id or clean_text(id) != id:
            raise BadInput(f"a user's id must be valid text that is not empty, not {id!r}")
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "roles", name_set(roles))


ANONYMOUS = User("anonymous")
