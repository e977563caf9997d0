"""Move a workflow's task from outside: by a person's word, or because its deadline has passed."""

import time
from collections.abc import Mapping
from typing import Any

from agentreach.protocol.canonical import plain
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.stops import Fenced, TaskFailed
from agentreach.protocol.users import User
from agentreach.runtime.engine import Engine
from agentreach.runtime.options import require_user
from agentreach.runtime.run import PLACE, Run
from agentreach.runtime.task import Task
from agentreach.runtime.workflows.contracts import catalogue_of
from agentreach.runtime.workflows.handoffs import Terms
from agentreach.runtime.workflows.heartbeats import last_sign_of_life, silence
from agentreach.runtime.workflows.place import (
    HANDOFF,
    PRIORITIES,
    REVIEW,
    SHAPE,
    Place,
    open_writes,
    review_need,
)
from agentreach.state.store import FINISHED, TaskRecord


def shape_of(run: Run) -> dict[str, Any] | None:
    """None if the task's first worker died before it began."""
    shape: dict[str, Any] | None = run.journal.get(SHAPE + run.record.context["workflow"]["key"])
    return shape


def save_move(
    run: Run, place: Place, state: str, cause: dict[str, Any], *notes: Mapping[str, Any]
) -> None:
    """Park the task in `state`, which stops any worker that has it. Raises `Fenced`.

    It is due at once, since only a resume can do the state's work or fire its hooks.
    """
    place.end_attempt(run.state)
    place.leave(run.state, cause)
    place.heartbeat = None if state == REVIEW else place.heartbeat
    move = run.transition_event(run.state, state, cause["reason"])
    move["status"] = "waiting"
    if "error_code" in cause:
        move["error_code"] = cause["error_code"]
    need = review_need(cause) if state == REVIEW else {"kind": "moved", **cause}
    record = place.saved_in(run.record, state, status="waiting", holder=None, due_at=time.time())
    record.data["waiting_for"] = [need, *open_writes(run.journal)]
    run.checkpoint(record, *notes, move)


def move(
    engine: Engine, task_id: str, state: str, by: User, reason: str, data: Mapping[str, Any]
) -> Task:
    require_user("by", by)
    if not (isinstance(reason, str) and reason.strip()):
        raise BadInput("a move needs a reason, for the audit record")
    if not isinstance(data, Mapping) or HANDOFF in data:
        raise BadInput(f"the data to set is a JSON object, without {HANDOFF!r}")
    while True:
        run = Run(engine.parts, engine.record(task_id))
        try:
            _move(run, state, by, reason, plain(data))
        except Fenced:
            continue
        return Task.of(run.record)


def _move(run: Run, state: str, by: User, reason: str, data: dict[str, Any]) -> None:
    place, record = Place.of(run.record), run.record
    if record.status in FINISHED:
        raise BadInput(f"task {record.id} has already ended as {record.status}")
    if run.mode != "live":
        raise BadInput(f"task {record.id} is a {run.mode}; only a live task can be moved")
    if (shape := shape_of(run)) is None:
        raise BadInput(f"task {record.id} has not begun; resume it first")
    if state not in shape["states"]:
        known = suggest(state.upper() if run.state.isupper() else state, list(shape["states"]))
        raise BadInput(f"the workflow of task {record.id} has no state {state!r}; {known}")
    if data:
        try:
            renames = Terms(shape, catalogue_of(run.parts.folder)).renames
            place.data = place.data | renames.under_all_names(data, place.data)
        except TaskFailed as breach:
            raise BadInput(str(breach)) from None
    place.unattended, place.heartbeat = -1, shape["states"][state]["heartbeat"]
    facts = {"from": run.state, "to": state, "by": by.id, "reason": reason, "set": data}
    note = run.note_event("moved", run.vault.value(plain(facts | {"roles": by.roles})))
    save_move(run, place, state, {"reason": run.vault.text(f"moved by {by.id}: {reason}")}, note)


def enforce_deadlines(engine: Engine, now: float) -> list[str]:
    """Send each task whose state has gone silent to review, and return their ids."""
    overdue = engine.store.find("running", due_by=now)
    live = [task for task in overdue if PLACE in task.data and task.context["mode"] == "live"]
    return [task.id for task in live if _end_silence(Run(engine.parts, task), now)]


def _end_silence(run: Run, now: float) -> bool:
    place = Place.of(run.record)
    seconds = place.heartbeat
    if not seconds or last_sign_of_life(run.journal) + seconds > now:
        return False
    note = run.note_event("deadline_passed", {"state": run.state, "seconds": seconds})
    try:
        save_move(run, place, REVIEW, silence(run.state, seconds), note)
    except Fenced:
        return False
    return True


def awaiting_review(engine: Engine) -> list[TaskRecord]:
    """By priority, and then the longest waiting first."""
    waiting = engine.store.find("waiting")
    found = [task for task in waiting if task.state == REVIEW and PLACE in task.data]
    return sorted(
        found, key=lambda t: (PRIORITIES.index(t.context["workflow"]["priority"]), t.updated_at)
    )
