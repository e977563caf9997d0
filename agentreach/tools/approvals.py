"""Ask a person before a call runs. A request is bound to one step and its exact arguments."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from agentreach.process.faults import fault_point
from agentreach.protocol.canonical import digest, dump_json, plain
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.stops import Waiting
from agentreach.state.journal import Journal
from agentreach.tools.calls import ValidCall
from agentreach.tools.invocation import call_users_function
from agentreach.tools.results import Result

Decision = Literal["approved", "rejected", "expired"]

REQUEST, VERDICT = "approval:", "verdict:"


@dataclass(frozen=True)
class Approval:
    """A request for approval, with real values."""

    id: str
    task_id: str
    step: str
    tool: str
    args: dict[str, Any]
    preview: str
    requested_by: str
    """The end user."""
    scope: str
    """What the call would touch, such as `write on order`."""
    reason: str
    """What the model said along with the call."""
    trigger: str
    """Why approval is needed."""
    approver_roles: list[str] | None
    requested_at: float
    expires_at: float | None

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        lines = {
            "call": self.preview,
            "asked for": self.requested_by,
            "scope": self.scope,
            "why ask": self.trigger,
            "model says": self.reason,
            "approvers": " or ".join(self.approver_roles or ()),
            "expires": self.expires_at and time.ctime(self.expires_at),
        }
        # On one line each, so that a model's words cannot pose as another field.
        shown = (f"  {name}: {' '.join(text.split())}" for name, text in lines.items() if text)
        return "\n".join([self.id, *shown])

    def verdict(self, journal: Journal) -> dict[str, Any] | None:
        """The decision so far. Expiry is a decision too, so that it cannot race with a person's."""
        if self.expires_at is not None and time.time() > self.expires_at:
            journal.offer(VERDICT + self.id, {"decision": "expired"})
        verdict: dict[str, Any] | None = journal.latest(VERDICT + self.id)
        return verdict


def requests_of(journal: Journal) -> list[Approval]:
    return [Approval(**request) for request in journal.starting(REQUEST).values()]


async def require_approval(call: ValidCall, trigger: str | None = None) -> Result | None:
    """None if the call may run, or the refusal. Raises `Waiting` until someone has decided."""
    if not (trigger or call.contract.needs_approval or call.task.journal.entries.get("asked")):
        return None
    journal = call.task.journal
    same_call = digest(call.identity)
    id = f"{call.task.task_id}:{digest(call.step + same_call)[:8]}"
    # Asking again is no way round a rejection.
    if rejection := journal.get(f"rejected:{same_call}"):
        return _refusal(rejection)
    if not (request := journal.get(REQUEST + id)):
        if not (trigger := trigger or await _trigger(call)):
            return None
        request = await _request(call, id, trigger)
    approval = Approval(**request)
    verdict = approval.verdict(journal)
    if verdict is None:
        reason = f"{call.tool.name} needs approval"
        raise Waiting(
            {"kind": "approval", "id": id, "reason": reason, "due_at": approval.expires_at}
        )
    if verdict["decision"] == "approved":
        return None
    if verdict["decision"] == "rejected":
        journal.offer(f"rejected:{same_call}", verdict)
    else:
        call.task.note("approval_expired", call.step, approval=id, tool=call.tool.name)
    return _refusal(verdict)


async def _trigger(call: ValidCall) -> str | None:
    rule = call.contract.needs_approval
    if not callable(rule):
        return "this tool always needs approval" if rule else None
    try:
        needed = await call_users_function(rule, call.context(), call.contract.timeout)
    except Exception as error:
        return f"the approval rule failed ({type(error).__name__}: {error})"
    return "the arguments meet this tool's approval rule" if needed else None


async def _request(call: ValidCall, id: str, trigger: str) -> Any:
    task, contract, now = call.task, call.contract, time.time()
    approval = Approval(
        id,
        task.task_id,
        call.step,
        call.tool.name,
        call.args,
        await _preview(call),
        task.user.id,
        f"{contract.effect} on {contract.domain}" if contract.domain else contract.effect,
        task.vault.restore(call.reason),
        trigger,
        None if contract.approver_roles is None else sorted(contract.approver_roles),
        now,
        contract.approval_expires_after and now + contract.approval_expires_after,
    )
    request = plain(approval.to_json())
    task.journal.offer("asked", True)
    task.journal.put(REQUEST + id, request)
    fault_point("approval_saved")
    task.note("approval_requested", call.step, approval=id, **_audited(request))
    return request


def _audited(request: dict[str, Any]) -> dict[str, Any]:
    return {name: request[name] for name in ("tool", "args", "requested_by", "scope", "trigger")}


def spell_call(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={dump_json(value)}' for name, value in args.items())})"


async def _preview(call: ValidCall) -> str:
    plainly = spell_call(call.tool.name, call.args)
    if call.contract.preview is None:
        return plainly
    try:
        return str(await call_users_function(call.contract.preview, call.context(), 10))
    except Exception as error:
        return f"{plainly} (its preview failed with {type(error).__name__})"


def _refusal(verdict: dict[str, Any]) -> Result:
    if verdict["decision"] == "expired":
        message = "Nobody approved this call in time, so it was not run. Tell the user."
        return Result.refusal(ErrorCode.ERR_APPROVAL_EXPIRED, message)
    note = f" Their note: {verdict['note']}" if verdict.get("note") else ""
    message = f"A person rejected this call, so it was not run. Do not try it again.{note}"
    return Result.refusal(ErrorCode.ERR_APPROVAL_REJECTED, message)
