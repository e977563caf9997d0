"""Tokens: what each may do, as which users and with which roles. Only their hashes are stored."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from filelock import FileLock
from pydantic import Field

from agentreach.process.files import private_folder, write_text
from agentreach.protocol.documents import Document, read_json_lines, suggest, validate
from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import User, name_set
from agentreach.service.refusals import Refused, forbidden

Permission = Literal["run", "approve", "confirm", "signal", "traces", "metrics"]
Names = str | Iterable[str]

ANY = "*"
OWNER_VARIABLE, METRICS_VARIABLE = "AGENTREACH_TOKEN", "AGENTREACH_METRICS_TOKEN"
SHORTEST_SECRET = 24
_AS_A_USER = {"run", "approve", "confirm"}


class Token(Document):
    version: Literal[1] = 1
    name: Annotated[str, Field(pattern=r"^[\w.@-]{1,100}$")]
    sha256: str
    may: list[Permission]
    users: list[Annotated[str, Field(min_length=1)]] = []
    roles: list[str] = []
    agents: list[str] = [ANY]

    def require(self, *any_of: Permission) -> None:
        if not set(any_of) & set(self.may):
            raise forbidden(f"this token lacks the permission {' or '.join(any_of)}")

    def covers(self, agent: str) -> bool:
        return ANY in self.agents or agent in self.agents

    def may_signal(self, user_id: str) -> bool:
        """An outside system is nobody, so its token need name no users."""
        return not self.users or ANY in self.users or user_id in self.users

    def acting_as(self, user_id: str | None, roles: list[str] | None) -> User:
        """One person's token implies its user and roles. Any other must state both each time."""
        is_personal = len(self.users) == 1 and ANY not in self.users
        if not (user_id := user_id or (self.users[0] if is_personal else None)):
            raise Refused(400, "bad_input", "name the user in the header Agentreach-User")
        if ANY not in self.users and user_id not in self.users:
            raise forbidden("this token may not act as that user")
        if roles is None:
            roles = [role for role in self.roles if is_personal and role != ANY]
        if ANY not in self.roles and (beyond := sorted(set(roles) - set(self.roles))):
            raise forbidden(f"this token may not give the role {beyond[0]}")
        return User(user_id, roles)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude={"version", "sha256"})


def _hash(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def _owner(name: str, secret: str) -> Token:
    everything = list(get_args(Permission))
    return Token(name=name, sha256=_hash(secret), may=everything, users=[ANY], roles=[ANY])


def _from_environment() -> Iterator[Token]:
    for variable in (OWNER_VARIABLE, METRICS_VARIABLE):
        if secret := os.environ.get(variable, "").strip():
            if len(secret) < SHORTEST_SECRET or not secret.isascii():
                raise BadInput(f"{variable} must be at least {SHORTEST_SECRET} ASCII characters")
            token = _owner(variable, secret)
            limits = {"may": ["metrics"], "users": [], "roles": []}
            yield token if variable == OWNER_VARIABLE else token.model_copy(update=limits)


class Tokens:
    """A workspace's tokens. Running services see a change at their next request."""

    def __init__(self, private: Path) -> None:
        self._path = private / "tokens.jsonl"
        self._known: tuple[object, dict[str, Token]] = (object(), {})

    def stored(self) -> list[Token]:
        return list(read_json_lines(self._path, Token)) if self._path.exists() else []

    def create(
        self,
        name: str,
        *,
        may: Names = "run",
        users: Names = (),
        roles: Names = (),
        agents: Names = ANY,
    ) -> str:
        """Return the new token's secret, which cannot be shown again."""
        secret = _new_secret()
        lists = {"may": may, "users": users, "roles": roles, "agents": agents}
        fields = {key: sorted(name_set(names)) for key, names in lists.items()}
        token = validate(Token, {"name": name, "sha256": _hash(secret), **fields}, "the token")
        if not token.users and _AS_A_USER.intersection(token.may):
            raise BadInput(f"say whom the token acts as: --user ID, or --user '{ANY}' for anyone")
        with self._editing() as tokens:
            if name in tokens:
                raise BadInput(f"a token named {name!r} exists; revoke it or choose another name")
            tokens[name] = token
        return secret

    def revoke(self, name: str) -> None:
        with self._editing() as tokens:
            if not tokens.pop(name, None):
                raise BadInput(f"no token {name!r}; {suggest(name, list(tokens))}")

    def create_first(self) -> Path | None:
        """Give a service that never had a token one that may do all, and say where it is."""
        if self._by_hash() or self._path.exists():
            return None
        path = self._path.with_name("owner.token")
        with self._editing() as tokens:
            if not tokens:
                write_text(path, secret := _new_secret())
                path.chmod(0o600)
                tokens["owner"] = _owner("owner", secret)
        return path

    def find(self, secret: str) -> Token | None:
        # How long a look-up by hash takes tells nothing of any secret.
        return self._by_hash().get(_hash(secret))

    def _by_hash(self) -> dict[str, Token]:
        file = self._path.stat() if self._path.exists() else None
        stamp = file and (file.st_ino, file.st_mtime_ns, file.st_size)
        if stamp != self._known[0]:
            self._known = stamp, {t.sha256: t for t in [*self.stored(), *_from_environment()]}
        return self._known[1]

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Token]]:
        with FileLock(private_folder(self._path.parent) / "tokens.lock"):
            tokens = {token.name: token for token in self.stored()}
            yield tokens
            write_text(self._path, "".join(f"{t.model_dump_json()}\n" for t in tokens.values()))


def _new_secret() -> str:
    return f"ar_{secrets.token_hex(32)}"
