"""What a new task is given."""

import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentreach.privacy.redactor import Vault
from agentreach.protocol.canonical import digest, dump_json, plain
from agentreach.protocol.errors import BadInput, require_name
from agentreach.protocol.events import Mode
from agentreach.protocol.messages import Message
from agentreach.protocol.users import ANONYMOUS, User
from agentreach.runtime.options import require_user
from agentreach.runtime.run import turn_to_json

Request = str | Message | Sequence[str | Message] | Mapping[str, Any]

MAX_REQUEST_CHARACTERS = 16 * 2**20
MAX_NAME_LENGTH = 400


class IdTaken(BadInput):
    """The id that a new task was given belongs to another request."""


def turns_of(request: Request) -> list[Message]:
    """One turn, or several. Messages with another role are earlier history; a dict is JSON."""
    if isinstance(request, Mapping):
        request = dump_json(plain(request))
    parts: Any = request if isinstance(request, list | tuple) else [request]
    turns: list[Message] = [
        Message("user", part) if isinstance(part, str) else part for part in parts
    ]
    if not all(isinstance(turn, Message) for turn in turns):
        raise BadInput("a request is text, a Message, or a list of them")
    if not turns or turns[-1].role != "user" or not (turns[-1].text.strip() or turns[-1].images):
        raise BadInput("a request must end with something that the user says")
    if any(turn.tool_calls or turn.role == "tool" for turn in turns):
        raise BadInput("a request cannot hold tool calls or their results")
    if sum(len(turn.text) for turn in turns) > MAX_REQUEST_CHARACTERS:
        raise BadInput(f"a request is limited to {MAX_REQUEST_CHARACTERS:,} characters")
    return turns


def check_name(what: str, name: str) -> None:
    require_name(what, name)
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise BadInput(f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}")


@dataclass
class Assignment:
    turns: list[Message]
    user: User = ANONYMOUS
    batch: str = "live"
    task_id: str | None = None
    mode: Mode = "live"
    case_id: str | None = None
    tags: Sequence[str] = ()
    parent_task_id: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    known_values: dict[str, str] = field(default_factory=dict)
    """Real values by pseudonym, which a shadow inherits from its live task."""
    agent_reference: str | None = None
    """`module:attribute`, so that a command can resume the task."""

    def __post_init__(self) -> None:
        check_name("a batch's name", self.batch)
        if self.task_id is not None:
            check_name("a task's id", self.task_id)
        require_user("user", self.user)

    def new_id(self) -> str:
        # Ids that rise with time keep the state store's index compact.
        return self.task_id or f"{time.time_ns() // 10**6:011x}{secrets.token_hex(5)}"

    def context(self, agent: str, vault: Vault) -> dict[str, Any]:
        """The `context` of the task's record."""
        turns = [turn_to_json(vault.message(turn)) for turn in self.turns]
        user_id = vault.text(self.user.id)
        # With no user, this is the id that an import gives the same request.
        said = [turn["text"] + "".join(turn.get("images", ())) for turn in turns]
        said += [] if self.user == ANONYMOUS else [user_id]
        start = {
            "case_id": self.case_id or digest("\n".join(said)),
            "request": next((turn["text"] for turn in turns if turn["role"] == "user"), ""),
            "user_id": user_id,
            "time": time.time(),
        }
        if self.tags:
            start["tags"] = vault.value(plain(self.tags))
        if self.parent_task_id:
            start["parent_task_id"] = self.parent_task_id
        roles = sorted(self.user.roles)
        if self.attributes or roles:
            start["attributes"] = vault.value(plain(self.attributes)) | {"roles": roles}
        return {
            "agent": agent,
            "agent_reference": self.agent_reference,
            "batch": self.batch,
            "mode": self.mode,
            "user": {"id": self.user.id, "roles": roles},
            "user_key": start["user_id"],
            "named": self.task_id is not None and self.mode == "live",
            "turns": turns,
            "start": start,
            "vault": self.known_values | vault.unsaved,
        }
