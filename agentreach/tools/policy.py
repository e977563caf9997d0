"""What a tool's author declares, and the settings that override it."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from agentreach.protocol.documents import Document, Listed
from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.failures import Failure
from agentreach.protocol.users import User
from agentreach.tools.declaration import Contract

# Longer waits overflow the system's timers.
LONGEST_SECONDS = 1e9
Seconds = Annotated[float, Field(gt=0, le=LONGEST_SECONDS)]


class ToolPolicy(Document):
    """Overrides for one tool. Its effect cannot be overridden."""

    domain: str | None = None
    roles: Listed[frozenset[str]] | None = None
    timeout: Seconds | None = None
    expected_duration: Seconds | None = None
    retry: bool | None = None
    concurrency: PositiveInt | None = None
    fresh_for: Seconds | None = None
    needs_approval: bool | None = None
    approve_above: dict[str, float] | None = None
    """Ask for approval when any of these arguments is above its threshold, whatever its sign."""
    approver_roles: Listed[frozenset[str]] | None = None
    approval_expires_after: Seconds | None = None
    fields: Listed[frozenset[str]] | None = None
    most_items: PositiveInt | None = None

    def applied_to(self, contract: Contract) -> Contract:
        changes = self.model_dump(exclude_none=True)
        thresholds = changes.pop("approve_above", None)
        if thresholds and not self.needs_approval:
            changes["needs_approval"] = _above(thresholds)
        return replace(contract, **changes)


def _above(thresholds: dict[str, float]) -> Callable[[Any], bool]:
    return lambda call: any(abs(call.args[name]) > limit for name, limit in thresholds.items())


def _roles_or_anyone(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.strip().lower() != "anyone":
        raise ValueError("write `anyone`, or roles in brackets such as [support]")
    return "anyone"


RolesOrAnyone = Annotated[
    frozenset[str] | Literal["anyone"],
    BeforeValidator(_roles_or_anyone, json_schema_input_type=list[str] | Literal["anyone"]),
]


class DomainPolicy(Document):
    """Who may use the tools of one data domain."""

    read: RolesOrAnyone = frozenset()
    """Roles that may read, beside those that may write."""
    write: RolesOrAnyone = frozenset()
    """Roles that may write, or `anyone`."""

    def admits(self, user: User, effect: str) -> bool:
        granted = [self.write] if effect == "write" else [self.read, self.write]
        return any(roles == "anyone" or user.roles & roles for roles in granted)


class RetrySettings(Document):
    waits: list[Annotated[float, Field(ge=0, le=LONGEST_SECONDS)]] = [0.3, 0.9, 2.7]
    """Seconds before each retry. After a 5xx they are doubled."""
    jitter: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Each wait varies by up to this share, so that callers do not retry in step."""
    longest_retry_after: NonNegativeFloat = 120
    """A server that asks for a longer wait is not tried again."""

    def wait(self, failure: Failure, attempts: int) -> float | None:
        """Seconds to wait after `attempts` failures, or None to give up."""
        if not failure.transient or attempts > len(self.waits):
            return None
        if failure.retry_after is not None:
            return failure.retry_after if failure.retry_after <= self.longest_retry_after else None
        factor = 2 if failure.code is ErrorCode.ERR_DOWNSTREAM_FAILED else 1
        return self.waits[attempts - 1] * factor * random.uniform(1 - self.jitter, 1 + self.jitter)


@lru_cache(maxsize=1024)
def _refuse_near_miss(section: str, name: str, listed: tuple[str, ...]) -> None:
    """A misspelt rule would leave the real tool unguarded."""
    for other in listed:
        if SequenceMatcher(None, name.lower(), other.lower()).ratio() >= 0.9:
            open_entry = "{}" if section == "tools" else "{read: anyone, write: anyone}"
            raise BadInput(
                f"agentreach.yaml has `{section}.{other}` but nothing for {name}. Correct the "
                f"spelling, or if they are two things, add `{name}: {open_entry}`."
            )


@dataclass(frozen=True)
class Policy:
    tools: dict[str, ToolPolicy]
    domains: dict[str, DomainPolicy]
    retries: RetrySettings

    def contract(self, name: str, declared: Contract) -> Contract:
        contract = self.tools[name].applied_to(declared) if name in self.tools else declared
        if self.tools and name not in self.tools:
            _refuse_near_miss("tools", name, tuple(self.tools))
        if self.domains and contract.domain and contract.domain not in self.domains:
            _refuse_near_miss("domains", contract.domain, tuple(self.domains))
        return contract

    def admits(self, user: User, contract: Contract) -> bool:
        """The tool's roles and its domain's must both allow the user."""
        if contract.roles is not None and not user.roles & contract.roles:
            return False
        domain = self.domains.get(contract.domain or "")
        return domain is None or domain.admits(user, contract.effect)
