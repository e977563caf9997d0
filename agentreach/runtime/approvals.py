"""The approver's side: list requests, decide them, and push them to a hook or webhook."""

import os
import time
from collections.abc import Callable
from typing import Annotated, Any
lazy from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import StringConstraints

from agentreach.protocol.canonical import dump_json
from agentreach.protocol.documents import Document
from agentreach.protocol.errors import BadInput, require_name
from agentreach.protocol.users import User
from agentreach.runtime.engine import Engine
from agentreach.runtime.options import require_user
from agentreach.runtime.run import Run
from agentreach.state.journal import Journal
from agentreach.state.store import FINISHED
from agentreach.tools.approvals import REQUEST, VERDICT, Approval, Decision, requests_of, spell_call
from agentreach.tools.invocation import call_users_function

WEBHOOK_VARIABLE = "AGENTREACH_APPROVAL_WEBHOOK"
PUSH_SECONDS = 10.0

Hook = Callable[[Approval], Any]


class ApprovalSettings(Document):
    webhook: Annotated[str, StringConstraints(pattern="^https?://")] | None = None
    """Each request is posted here as JSON, with pseudonyms."""


class Approvals:
    def __init__(
        self, engine: Engine, settings: ApprovalSettings, wake: Callable[[str], None]
    ) -> None:
        """`wake` is given the id of a task whose request has been decided."""
        self._engine = engine
        self._webhook = os.environ.get(WEBHOOK_VARIABLE) or settings.webhook
        self._hooks: list[Hook] = []
        self._wake = wake
        engine.when_waiting = self._push

    def on_request(self, hook: Hook) -> Hook:
        """Call `hook(approval)`, with real values, when a task of this process starts to wait."""
        self._hooks.append(hook)
        return hook

    def pending(self) -> list[Approval]:
        """The requests that nobody has decided and that have not expired, oldest first."""
        store, found = self._engine.store, []
        for record in store.find("waiting"):
            if any(need["kind"] == "approval" for need in record.data["waiting_for"]):
                found += _undecided(Journal(store, record.id))
        return sorted(found, key=lambda approval: approval.requested_at)

    def approve(self, approval_id: str, *, by: User, note: str | None = None) -> Approval:
        """Allow that one call. It runs when the task is resumed."""
        return self._decide(approval_id, "approved", by, note)

    def reject(self, approval_id: str, *, by: User, note: str | None = None) -> Approval:
        """Refuse the call for good. The model is told, with the note, when the task is resumed."""
        return self._decide(approval_id, "rejected", by, note)

    def _decide(self, id: str, decision: Decision, by: User, note: str | None) -> Approval:
        require_name("an approval's id", id)
        require_user("by", by)
        record = self._engine.store.get(id.rpartition(":")[0])
        run = record and "user" in record.context and Run(self._engine.parts, record)
        if not run or not (request := run.journal.get(REQUEST + id)):
            raise BadInput(
                f"no approval {id!r}; `agentreach approvals list` shows the pending ones"
            )
        approval = Approval(**request)
        roles = approval.approver_roles
        if roles is not None and not by.roles.intersection(roles):
            run.note("approver_refused", approval.step, approval=id, by=by.id)
            raise BadInput(f"{by.id} may not decide this: it needs the role {' or '.join(roles)}")
        verdict = {"decision": decision, "by": by.id, "note": note, "time": time.time()}
        if not approval.verdict(run.journal) and run.record.status in FINISHED:
            raise BadInput(f"task {run.task_id} has ended, so approval {id} is void")
        if not run.journal.offer(VERDICT + id, verdict, flush=True):
            earlier = run.journal.latest(VERDICT + id)
            who = f" by {earlier['by']}" if "by" in earlier else ""
            raise BadInput(f"approval {id} is already {earlier['decision']}{who}")
        facts: Any = {"tool": approval.tool, "args": approval.args, "roles": by.roles, "note": note}
        run.note(decision, approval.step, approval=id, by=by.id, **facts)
        self._wake(run.task_id)
        return approval

    async def _push(self, run: Run) -> None:
        """A push that fails changes nothing, and is tried again at the next resume."""
        targets = {f"hook {number}": hook for number, hook in enumerate(self._hooks)}
        if webhook := self._webhook:
            targets["webhook"] = lambda approval: _post(webhook, _pseudonymous(approval, run))
        for approval in _undecided(run.journal) if targets else ():
            for name, target in targets.items():
                key = f"pushed:{approval.id}:{name}"
                try:
                    if not run.journal.latest(key):
                        await call_users_function(target, approval, PUSH_SECONDS)
                        run.journal.offer(key, True)
                except Exception as error:
                    # Not the message: it may quote the webhook's URL, which is often a secret.
                    run.note("push_failed", approval.step, to=name, error=type(error).__name__)


def _undecided(journal: Journal) -> list[Approval]:
    return [approval for approval in requests_of(journal) if approval.verdict(journal) is None]


def _pseudonymous(approval: Approval, run: Run) -> dict[str, Any]:
    fields = approval.to_json()
    private = {name: run.vault.value(fields[name]) for name in ("args", "requested_by", "reason")}
    # The tool's own wording may have changed a value beyond recognition, so it is not sent.
    private["preview"] = spell_call(approval.tool, private["args"])
    return fields | private | {"trigger": approval.trigger.partition(" (")[0]}


def _post(url: str, body: dict[str, Any]) -> None:
    # A redirect would turn the POST into a GET, and the lost request would count as pushed.
    redirects = HTTPRedirectHandler()
    redirects.redirect_request = lambda *_: None  # type: ignore[method-assign]
    request = Request(url, dump_json(body).encode(), {"Content-Type": "application/json"})
    build_opener(redirects).open(request, timeout=PUSH_SECONDS).close()
