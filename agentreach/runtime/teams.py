"""What a router and a set of templates share: a model picks which members take a request."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

from agentreach.models import Model
from agentreach.protocol.canonical import digest, fingerprint, plain
from agentreach.runtime.agent import model_identity
from agentreach.runtime.decisions import describe_models
from agentreach.runtime.limits import NO_LIMITS, Limits
from agentreach.runtime.run import Run, Runnable
from agentreach.tools.declaration import Tool


class Member(Runnable, Protocol):
    @property
    def tools_by_name(self) -> dict[str, Tool]: ...

    @property
    def code_version(self) -> str: ...


class Team:
    @property
    def members(self) -> Sequence[Member]:
        """The first gives the task its `model`, and the versions of its prompt and tools."""
        raise NotImplementedError

    @property
    def picker(self) -> Model:
        raise NotImplementedError

    @property
    def settings(self) -> Any:
        """Whatever else changes the choice."""
        raise NotImplementedError

    @cached_property
    def limits(self) -> Limits:
        """A limit is for a whole task, so the strictest of the members' holds."""
        given = [vars(member.limits) for member in self.members]
        least = {key: min(filter(None, (g[key] for g in given)), default=None) for key in given[0]}
        return Limits(**least) if any(least.values()) else NO_LIMITS

    @cached_property
    def tools_by_name(self) -> dict[str, Tool]:
        return {name: tool for m in self.members for name, tool in m.tools_by_name.items()}

    @cached_property
    def chat_model(self) -> Model:
        return getattr(self.members[0], "chat_model", None) or self.picker

    @cached_property
    def code_version(self) -> str:
        return digest("".join(member.code_version for member in self.members))[:12]

    @cached_property
    def fingerprint(self) -> str:
        members = [member.fingerprint for member in self.members]
        return fingerprint(plain([members, model_identity(self.picker), self.settings]))

    def describe(self, run: Run) -> dict[str, Any]:
        described = describe_models(run, [self.picker])
        for member in reversed(self.members):
            described |= member.describe(run)
        return described | {"code_version": self.code_version}
