"""A call that has passed the gateway's checks, and what the gateway needs of its task."""

import asyncio
from dataclasses import dataclass
from typing import Any, Protocol

from agentreach.privacy.redactor import Vault
from agentreach.process.slots import Slots
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.events import Mode
from agentreach.protocol.failures import Failure
from agentreach.protocol.users import User
from agentreach.state.holders import Holders
from agentreach.state.journal import Journal
from agentreach.tools.declaration import Contract, Tool, ToolContext
from agentreach.tools.invocation import Invocation
from agentreach.tools.policy import Policy


class TaskScope(Protocol):
    """The running task, as the engine shows it to the gateway."""

    task_id: str
    user: User
    mode: Mode
    vault: Vault
    journal: Journal
    holders: Holders
    policy: Policy

    def note(self, topic: str, step: str | None = None, **facts: Any) -> None:
        """Add a note to the trace. The facts are redacted."""


@dataclass(slots=True)
class ValidCall:
    task: TaskScope
    step: str
    tool: Tool
    contract: Contract
    keywords: dict[str, Any]
    args: dict[str, Any]
    reason: str
    """What the model said along with the call."""

    @property
    def identity(self) -> str:
        """Equal for calls that would do the same thing."""
        return canonical_json([self.tool.name, self.args])

    def context(self, idempotency_key: str | None = None) -> ToolContext:
        task = self.task
        return ToolContext(self.tool.name, self.args, task.user, task.task_id, idempotency_key)

    def invocation(self, idempotency_key: str | None = None) -> Invocation:
        keywords = self.keywords
        if name := self.tool.parameters.context_name:
            keywords = {**keywords, name: self.context(idempotency_key)}
        return Invocation(self.tool.function, keywords)

    @property
    def slot(self) -> Slots:
        # A shadow must never use up the slots that live tasks need.
        limit = (self.task.mode == "live", self.contract.concurrency)
        return self.tool.slots.get(limit) or self.tool.slots.setdefault(limit, Slots(limit[1]))

    async def back_off(self, failure: Failure, attempts: int) -> bool:
        return self.contract.retry and await back_off(
            self.task, self.step, failure, attempts, tool=self.tool.name
        )


async def back_off(
    task: TaskScope, step: str, failure: Failure, attempts: int, **what: str
) -> bool:
    """Wait before another attempt, or return False if the retry policy allows none."""
    wait = task.policy.retries.wait(failure, attempts)
    if wait is None:
        return False
    facts = {"attempt": attempts, "error_code": failure.code.name, "error": failure.message[:500]}
    task.note("retry", step, wait_ms=round(wait * 1000), **facts, **what)
    await asyncio.sleep(wait)
    return True
