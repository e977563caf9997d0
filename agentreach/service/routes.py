"""The HTTP interface to tasks and approvals."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import ConfigDict, Field

from agentreach.protocol.documents import Document, suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import User
from agentreach.runtime.assignment import check_name, turns_of
from agentreach.service.admission import json_response
from agentreach.service.refusals import Refused, conflict, forbidden
from agentreach.service.runner import Runner
from agentreach.service.tokens import Permission, Token
from agentreach.state.journal import Journal
from agentreach.state.store import TaskRecord
from agentreach.tools.approvals import Approval, requests_of
from agentreach.workspace import Workspace

Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the task to stop.")]
Key = Annotated[str, Header(alias="Idempotency-Key", min_length=1, max_length=400)]
Words = Annotated[str, Field(max_length=2000)]


class Body(Document):
    # FastAPI must build these at once, or pydantic warns at the first request.
    model_config = ConfigDict(defer_build=False)


class Submission(Body):
    request: str | list[str]
    """What the user says: one turn or several."""
    agent: str | None = None
    """Needed if the service has several."""
    tags: Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=20)] = []


class Answer(Body):
    message: str


class Remark(Body):
    note: Words | None = None


class Event(Body):
    name: str
    data: Any = None


@dataclass(frozen=True)
class Caller:
    token: Token
    user: User


def _caller(*any_of: Permission) -> Any:
    async def identify(
        request: Request,
        user: Annotated[str | None, Header(alias="Agentreach-User")] = None,
        roles: Annotated[str | None, Header(alias="Agentreach-Roles")] = None,
    ) -> Caller:
        token: Token = request.state.token
        token.require(*any_of)
        for name in ("Agentreach-User", "Agentreach-Roles"):
            # A proxy that adds its header to the client's must not leave the choice to chance.
            if len(request.headers.getlist(name)) > 1:
                raise BadInput(f"the header {name} is given twice")
        listed = None if roles is None else [_name(r) for r in roles.split(",") if r.strip()]
        return Caller(token, token.acting_as(user and _name(user), listed))

    return Depends(identify)


def _name(header: str) -> str:
    try:
        name = unquote(header.encode("latin-1").decode().strip(), errors="strict")
    except UnicodeDecodeError:
        raise BadInput("a user or a role must be UTF-8, percent-encoded if need be") from None
    check_name("a user or a role", name)
    return name


Owner = Annotated[Caller, _caller("run")]
Approver = Annotated[Caller, _caller("approve", "confirm")]


def task_routes(ws: Workspace, runner: Runner) -> APIRouter:
    router = APIRouter(prefix="/v1/tasks")

    async def own(task_id: str, caller: Caller) -> TaskRecord:
        """Another user's task looks just like one that does not exist."""
        record = await asyncio.to_thread(_served, ws, runner, task_id, caller.token)
        if not record or record.context["user"]["id"] != caller.user.id:
            raise _no_task()
        return record

    async def shown(task_id: str, wait: float) -> Response:
        task = await runner.do(runner.wait(task_id, wait))
        return json_response(task.to_json(), 202 if task.status == "running" else 200)

    @router.post("")
    async def submit(body: Submission, caller: Owner, key: Key, wait: Wait = 0) -> Response:
        """Start a task, or get the one that this user started under this key."""
        agent, turns = _chosen(runner, body.agent, caller.token), turns_of(body.request)
        task_id = await runner.do(runner.submit(agent, turns, caller.user, key, body.tags))
        response = await shown(task_id, wait)
        response.headers["Location"] = f"{router.prefix}/{task_id}"
        return response

    @router.post("/{task_id:path}/reply")
    async def reply(
        task_id: str, body: Answer, caller: Owner, key: Key, wait: Wait = 0
    ) -> Response:
        """Answer the task's question, or give a task that is done its next turn."""
        await own(task_id, caller)
        await runner.do(runner.reply(task_id, turns_of(body.message)[0].text, caller.user, key))
        return await shown(task_id, wait)

    @router.post("/{task_id:path}/resume")
    async def resume(task_id: str, caller: Owner, wait: Wait = 0) -> Response:
        """Try again after the model could not be reached."""
        await runner.do(runner.resume(await own(task_id, caller), caller.user))
        return await shown(task_id, wait)

    @router.post("/{task_id:path}/cancel")
    async def cancel(task_id: str, caller: Owner, body: Remark | None = None) -> Response:
        """End a task that has not finished."""
        await own(task_id, caller)
        note = (body and body.note) or ""
        await _changing(ws.tasks.cancel, task_id, by=caller.user, reason=note)
        return await shown(task_id, 0)

    @router.post("/{task_id:path}/events")
    async def signal(task_id: str, body: Event, request: Request) -> Response:
        """Deliver an outside event, and wake the task. The sender learns nothing else of it."""
        token: Token = request.state.token
        token.require("signal")
        record = await asyncio.to_thread(_served, ws, runner, task_id, token)
        if not record or not token.may_signal(record.context["user"]["id"]):
            raise _no_task()
        await _changing(ws.deliver, task_id, body.name, body.data)
        await runner.do(runner.wake(task_id))
        return json_response({"task_id": task_id, "delivered": body.name})

    @router.get("/{task_id:path}")
    async def read(task_id: str, caller: Owner, wait: Wait = 0) -> Response:
        """The task, in real values. The status is 202 while it runs."""
        await own(task_id, caller)
        return await shown(task_id, wait)

    return router


def approval_routes(ws: Workspace, runner: Runner) -> APIRouter:
    router = APIRouter(prefix="/v1/approvals")

    @router.get("")
    def pending(caller: Approver) -> Response:
        """The requests that this user may decide, oldest first, in real values."""
        open_to = [a for a in ws.approvals.pending() if not _objection(a, caller)]
        served = [a for a in open_to if _served(ws, runner, a.task_id, caller.token)]
        return json_response([approval.to_json() for approval in served])

    @router.post("/{approval_id:path}/{decision}")
    async def decide(
        approval_id: str,
        decision: Literal["approve", "reject"],
        caller: Approver,
        body: Remark | None = None,
    ) -> Response:
        """Decide one call, and wake its task. Sending the same decision again changes nothing."""
        record = await asyncio.to_thread(
            _served, ws, runner, approval_id.rpartition(":")[0], caller.token
        )
        journal = await asyncio.to_thread(Journal, ws.engine.store, record.id) if record else None
        asked = {approval.id: approval for approval in requests_of(journal)} if journal else {}
        if not (journal and (approval := asked.get(approval_id))):
            raise Refused(404, "not_found", "no such approval")
        if objection := _objection(approval, caller):
            raise forbidden(objection)
        outcome = "approved" if decision == "approve" else "rejected"
        verdict = await asyncio.to_thread(approval.verdict, journal) or {}
        if (verdict.get("decision"), verdict.get("by")) != (outcome, caller.user.id):
            method, note = getattr(ws.approvals, decision), body and body.note
            await _changing(method, approval_id, by=caller.user, note=note)
        await runner.do(runner.wake(approval.task_id))
        return json_response({"id": approval_id, "task_id": approval.task_id, "decision": outcome})

    return router


def _no_task() -> Refused:
    return Refused(404, "not_found", "no such task, or its state has expired")


def _served(ws: Workspace, runner: Runner, task_id: str, token: Token) -> TaskRecord | None:
    record = task_id.isprintable() and ws.engine.store.get(task_id)
    if record and runner.serves(record) and token.covers(record.context["agent"]):
        return record
    return None


async def _changing(change: Any, *arguments: Any, **options: Any) -> None:
    """The request is sound by now, so a refusal is a matter of the task's state."""
    try:
        await asyncio.to_thread(change, *arguments, **options)
    except BadInput as error:
        raise conflict(str(error)) from None


def _chosen(runner: Runner, name: str | None, token: Token) -> str:
    names = [served for served in runner.agents if token.covers(served)]
    if name is None and len({id(runner.agents[served]) for served in names}) == 1:
        return names[0]
    if name is None or name not in names:
        raise BadInput(f"agent: name one that this token may run; {suggest(name or '', names)}")
    return name


def _objection(approval: Approval, caller: Caller) -> str | None:
    if approval.requested_by == caller.user.id:
        if "confirm" not in caller.token.may:
            return "deciding one's own request needs the permission confirm"
    elif "approve" not in caller.token.may:
        return "deciding another user's request needs the permission approve"
    roles = approval.approver_roles
    if roles is not None and not caller.user.roles.intersection(roles):
        return f"deciding this needs the role {' or '.join(roles)}"
    return None
