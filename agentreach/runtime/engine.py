"""Claim a task, run it until it stops, and save where it got to."""

import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from agentreach.privacy.redactor import Redactor
from agentreach.process.faults import fault_point
from agentreach.protocol.canonical import dump_json, plain
from agentreach.protocol.errors import BadInput, ErrorCode, StoreError, TaskBusy, require_name
from agentreach.protocol.failures import ToolError, classify
from agentreach.protocol.messages import Message
from agentreach.protocol.shown import Outlined
from agentreach.protocol.stops import Fenced, TaskFailed, Waiting
from agentreach.protocol.users import ANONYMOUS, User
from agentreach.runtime.assignment import Assignment, IdTaken
from agentreach.runtime.logs import enable_from_environment
from agentreach.runtime.run import NO_SETUP, PLACE, Parts, Run, Runnable, Setup
from agentreach.runtime.task import Task
from agentreach.state.expiry import HOUR, StateSettings, expire
from agentreach.state.store import FINISHED, TaskRecord
from agentreach.tools.declaration import Tool, direct_calls, rehearsing

EXPIRY_INTERVAL = 60.0
EXPIRED_AT_A_TIME = 200


class Staged:
    """A runnable with states of its own, whose tasks are pinned to the version that began them."""

    def version_for(self, record: TaskRecord, parts: Parts) -> Runnable:
        raise NotImplementedError

    def after_done(self, engine: Engine, task_id: str) -> None:
        """Called once a live task has been saved as done."""


class Engine:
    def __init__(self, parts: Parts, settings: StateSettings) -> None:
        self.parts = parts
        self.store = parts.store
        self.settings = settings
        self.when_waiting: Callable[[Run], Awaitable[None]] | None = None
        """Called once a live task has been parked and released."""
        self._active: list[str] = []
        """The ids of the tasks at work. One that was taken away and resumed is here twice."""
        self._claiming = threading.Lock()
        self._next_expiry = 0.0
        enable_from_environment()

    async def start(self, runnable: Runnable, given: Assignment, setup: Setup = NO_SETUP) -> Task:
        """Run a new task. If its id is taken by the same request, resume that task instead."""
        _refuse_live_work_in_a_rehearsal(given.mode)
        self._expire_now_and_then()
        run = self.prepare(runnable, given, setup)
        record = run.record
        record.holder = self.parts.holders.me
        with self._claiming:
            if created := self.store.create(record):
                self._active.append(record.id)
        if created:
            _trace_start(runnable, run)
            return await self._drive(runnable, run)
        self.require_same_request(record)
        user = None if given.user is ANONYMOUS else given.user
        return await self.resume(runnable, record.id, user=user, setup=setup)

    def prepare(self, runnable: Runnable, given: Assignment, setup: Setup = NO_SETUP) -> Run:
        """A new task, checked and described, but not yet saved or held."""
        context = given.context(runnable.name, self.parts.redactor.vault(given.known_values))
        record = TaskRecord(given.new_id(), context, updated_at=time.time())
        run = Run(self.parts, record, runnable.limits, setup, new=True)
        described = runnable.describe(run)
        attributes = context["start"].get("attributes", {}) | described.pop("attributes", {})
        context["start"] |= described | ({"attributes": attributes} if attributes else {})
        return run

    async def resume(
        self,
        runnable: Runnable,
        task_id: str,
        *,
        user: User | None = None,
        turn: Message | None = None,
        setup: Setup = NO_SETUP,
    ) -> Task:
        """Go on with a task, after another turn of the user's if one is given."""
        stored = self.record(task_id)
        _refuse_live_work_in_a_rehearsal(stored.context["mode"])
        _require_same_parties(stored, runnable, user)
        if turn and PLACE in stored.data:
            raise BadInput(f"task {task_id} is a workflow's, so it takes no further turn")
        if turn and stored.status != "done" and not _awaits_user(stored):
            raise BadInput(f"task {task_id} is {stored.status}, so it cannot take another turn")
        if not (turn or is_resumable(stored)):
            return Task.of(stored)
        if stored.context["mode"] != "live" and setup.recording is None:
            raise BadInput(f"task {task_id} is a {stored.context['mode']}; run that again instead")
        if isinstance(runnable, Staged):
            runnable = runnable.version_for(stored, self.parts)
        if user:
            stored.context["user"] = {"id": user.id, "roles": sorted(user.roles)}
        record = self.claim(stored)
        try:
            run = Run(self.parts, record, runnable.limits, setup)
            run.recovering = stored.status == "running"
            if run.recovering:
                _trace_start(runnable, run)
            if turn:
                run.add_turn(turn)
        except BaseException:
            self._active.remove(record.id)
            raise
        return await self._drive(runnable, run)

    def record(self, task_id: str) -> TaskRecord:
        require_name("a task's id", task_id)
        record = self.store.get(task_id)
        if record is None:
            raise BadInput(f"no task {task_id!r} in the state store; it may have expired")
        if record.context.get("expired"):
            raise BadInput(
                f"task {task_id} ended as {record.status} and its state has expired; "
                "its trace remains. A new task needs a new id."
            )
        return record

    def is_held(self, record: TaskRecord) -> bool:
        holders = self.parts.holders
        if record.holder is None:
            return False
        if record.holder == holders.me:
            return record.id in self._active
        return holders.is_alive(record.holder)

    def claim(self, stored: TaskRecord) -> TaskRecord:
        """Take the task over, unless a live worker has it or another claim comes first."""
        record = replace(
            stored,
            status="running",
            holder=self.parts.holders.me,
            fence=stored.fence + 1,
            updated_at=time.time(),
            due_at=deadline_of(stored),
        )
        with self._claiming:
            if not self.is_held(stored) and self.store.swap(record, stored.fence):
                self._active.append(record.id)
                return record
        raise TaskBusy(f"another worker is running task {stored.id}; try again when it stops")

    def release(self, run: Run, outcome: TaskRecord, reason: str) -> TaskRecord:
        """Trace the stop, then save it: a kill in between only makes a resume repeat this."""
        event = run.transition(outcome.state, reason)
        event["status"] = outcome.status
        if (output := outcome.data.get("redacted_output")) is not None:
            event["output"] = output if isinstance(output, str) else dump_json(output)
        if code := outcome.data.get("error_code"):
            event["error_code"] = code
        if not run.journal.is_held():
            raise Fenced
        run.trace(event)
        run.flush()
        fault_point("end_traced")
        outcome.data.pop("redacted_output", None)
        outcome.holder, outcome.updated_at = None, event["time"]
        if outcome.status in FINISHED:
            outcome.due_at = outcome.updated_at + self.settings.keep_finished_hours * HOUR
        # The fence rises here too, so that a claim made on what was read before this fails.
        outcome.fence = run.record.fence + 1
        if not self.store.swap(outcome, run.record.fence):
            raise Fenced
        fault_point("task_released")
        return outcome

    async def _drive(self, runnable: Runnable, run: Run) -> Task:
        rehearsal = run.mode != "live" and (direct_calls.set(_reads_only), rehearsing.set(True))
        try:
            fault_point("task_claimed")
            outcome, reason = await _attempt(runnable, run)
            if run.setup.before_end and outcome.status in FINISHED:
                try:
                    await run.setup.before_end(run, outcome)
                except Waiting as waiting:
                    outcome, reason = _parked(run.record, waiting), str(waiting)
            self.release(run, outcome, reason)
        except Fenced:
            run.flush()
            return Task.of(self.record(run.task_id))
        except BaseException:
            # Interrupted: the task stays `running` with no holder, and any process may resume it.
            with suppress(StoreError):
                self.store.swap(replace(run.record, holder=None), run.record.fence)
                run.flush()
            raise
        finally:
            self._active.remove(run.task_id)
            if rehearsal:
                direct_calls.reset(rehearsal[0])
                rehearsing.reset(rehearsal[1])
        if outcome.status == "waiting" and run.mode == "live" and self.when_waiting:
            await self.when_waiting(run)
        if isinstance(runnable, Staged) and outcome.status == "done" and run.mode == "live":
            runnable.after_done(self, run.task_id)
        return Task.of(outcome)

    def require_same_request(self, asked: TaskRecord) -> None:
        stored = self.record(asked.id)
        if _real_turns(stored, self.parts) != _real_turns(asked, self.parts):
            raise IdTaken(f"task {asked.id} exists with another request; give a new task_id")
        if stored.context["user"]["id"] != asked.context["user"]["id"]:
            raise IdTaken(f"task {asked.id} belongs to another user; give a new task_id")
        if stored.context["mode"] != asked.context["mode"]:
            raise IdTaken(f"task {asked.id} exists in {stored.context['mode']} mode")

    def _expire_now_and_then(self) -> None:
        if (now := time.time()) >= self._next_expiry:
            expired = expire(self.store, self.settings, now, EXPIRED_AT_A_TIME)
            self._next_expiry = now + (EXPIRY_INTERVAL if expired < EXPIRED_AT_A_TIME else 0)


def deadline_of(record: TaskRecord) -> float | None:
    """By when a task that starts work in a state of its own now must show a sign of life."""
    seconds = record.data[PLACE]["heartbeat"] if PLACE in record.data else None
    return time.time() + seconds if seconds else None


def is_resumable(record: TaskRecord) -> bool:
    """A provider's outage is not the task's fault, so such a task may try again."""
    outage = record.data.get("error_code") == ErrorCode.ERR_MODEL_FAILED.name
    return record.status not in FINISHED or outage


def failed(record: TaskRecord, code: ErrorCode, reason: str) -> TaskRecord:
    status: Any = "diverged" if code is ErrorCode.ERR_NOT_RECORDED else "failed"
    return _stopped(record, status, "failed", {"error": reason, "error_code": code.name})


def _stopped(record: TaskRecord, status: Any, state: str, data: dict[str, Any]) -> TaskRecord:
    """A task with states of its own stays in the one that it has reached."""
    if PLACE in record.data:
        state, data[PLACE] = record.state, record.data[PLACE]
    return replace(record, status=status, state=state, data=data)


async def _attempt(runnable: Runnable, run: Run) -> tuple[TaskRecord, str]:
    """Where the task gets to, and the redacted reason."""
    try:
        output = run.vault.value(plain(await runnable.execute(run)))
    except Waiting as waiting:
        return _parked(run.record, waiting), run.vault.text(str(waiting))
    except TaskFailed as failure:
        code, reason = failure.code, str(failure)
    except StoreError:
        raise
    except Exception as error:
        code, reason = ErrorCode.ERR_EXECUTION_FAILED, classify(error).message
    else:
        data = {"output": run.vault.restore(output), "redacted_output": output}
        return _stopped(run.record, "done", "done", data), "answered"
    reason = run.vault.text(reason)[:2000]
    return failed(run.record, code, reason), reason


def _parked(record: TaskRecord, waiting: Waiting) -> TaskRecord:
    parked = _stopped(record, "waiting", "waiting", {"waiting_for": waiting.needs})
    parked.due_at = min((n["due_at"] for n in waiting.needs if n.get("due_at")), default=None)
    return parked


def _awaits_user(record: TaskRecord) -> bool:
    return any(need["kind"] == "question" for need in record.data.get("waiting_for", ()))


def _trace_start(runnable: Runnable, run: Run) -> None:
    context = run.record.context
    origin = {"mode": context["mode"], "source": "agentreach", "agent": context["agent"]}
    place = {"kind": "task", "task_id": run.task_id, "batch": context["batch"]}
    run.trace(place | origin | dict(context["start"]))
    if isinstance(runnable, Outlined):
        run.trace(outline_note(runnable, run, "outline"))


def outline_note(outlined: Outlined, run: Run, note_id: str | None) -> dict[str, Any]:
    """With it, a task's path can be drawn from its trace alone."""
    return run.note_event("outline", _redacted_outline(outlined, run.parts.redactor), note_id)


@lru_cache(maxsize=256)
def _redacted_outline(outlined: Outlined, redactor: Redactor) -> Any:
    return redactor.vault().schema(plain(outlined.outline()))


def _real_turns(record: TaskRecord, parts: Parts) -> Any:
    return parts.redactor.vault(record.context["vault"]).restore(record.context["turns"])


def _require_same_parties(record: TaskRecord, runnable: Runnable, user: User | None) -> None:
    if record.context["agent"] != runnable.name:
        raise BadInput(
            f"task {record.id} belongs to the agent {record.context['agent']!r}, "
            f"not {runnable.name!r}"
        )
    if PLACE in record.data and not isinstance(runnable, Staged):
        raise BadInput(f"task {record.id} belongs to a workflow, and {runnable.name!r} is none")
    if user and user.id != record.context["user"]["id"]:
        raise BadInput(f"task {record.id} belongs to another user")


def _reads_only(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if tool.contract.effect == "write":
        raise ToolError(f"{tool.name} writes, and this task is not live")
    return tool.function(*args, **kwargs)


def _refuse_live_work_in_a_rehearsal(mode: str) -> None:
    if mode == "live" and rehearsing.get():
        raise BadInput("a replay or a shadow cannot start or resume a live task")
