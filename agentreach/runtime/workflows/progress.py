"""Take one task through a workflow. Each attempt ends in one checkpoint."""

import asyncio
import time
from typing import Any, NoReturn

from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.messages import ToolCall
from agentreach.protocol.stops import TaskFailed, Waiting
from agentreach.runtime.run import Run, step_id
from agentreach.runtime.workflows.handoffs import BreachAfterWrite, terms_of
from agentreach.runtime.workflows.heartbeats import Silent, silence, watched
from agentreach.runtime.workflows.inner_calls import WentAnotherWay, refusing_guarded_tools
from agentreach.runtime.workflows.place import (
    DONE,
    FAILED,
    REVIEW,
    SHAPE,
    STOPS,
    Place,
    handoff_of,
    open_writes,
    review_need,
)
from agentreach.runtime.workflows.shadows import keep_for_shadows
from agentreach.runtime.workflows.states import State
from agentreach.runtime.workflows.workers import (
    REFUSALS,
    Attempt,
    HarmlessFunction,
    ToolWorker,
    Worker,
    failure_of,
)
from agentreach.tools.approvals import VERDICT, requests_of
lazy from agentreach.runtime.workflows.workflow import Workflow

LONGEST_RETRY_WAIT = 300.0


class Progress:
    def __init__(self, workflow: Workflow, run: Run) -> None:
        self._workflow = workflow
        self._run = run
        self._place = Place.of(run.record)
        self._terms = terms_of(workflow, run)
        self._is_shadowed = run.mode == "live" and any(state.shadow for state in workflow.states)
        self._trace_id = {"trace_id": run.vault.text(run.record.context["workflow"]["trace_id"])}
        self._facts: dict[str, Any] = {}
        """Of the attempt under way, redacted, for its note."""

    async def carry_out(self) -> dict[str, Any]:
        self._take_up()
        while True:
            state = self._workflow.by_name[self._run.state]
            if not await self._fire_hooks(state):
                continue
            if state.name == DONE:
                return self._place.data
            if state.name in STOPS:
                self._stop(state.name)
            await self._attempt(state)

    def _take_up(self) -> None:
        run, workflow, place = self._run, self._workflow, self._place
        if (key := SHAPE + workflow.pin["key"]) not in run.journal.entries:
            run.save(key, workflow.shape)
        is_new = place.visit == 0 and not place.entered
        self._save(run.state, "started" if is_new else "resumed", "new" if is_new else None)
        if not is_new:
            self._recall_earlier_steps()
            self._close_earlier_attempts()

    def _recall_earlier_steps(self) -> None:
        """A replay is scored on all its steps, and must not be given a recorded result twice."""
        run, tools = self._run, self._workflow.tools_by_name
        for step in run.journal.starting("step:").values() if run.mode != "live" else ():
            id = step_id(step["thread"], step["position"])
            if step.get("purpose") != "judge" and not self._is_current(id):
                run.steps.append(step)
                if step.get("tool") in tools:
                    run.gateway.skip(ToolCall(step["tool"], step["args"]), tools, id)

    def _close_earlier_attempts(self) -> None:
        """What an abandoned attempt asked is void, and what it may have written must be settled."""
        run = self._run
        for request in requests_of(run.journal):
            if not self._is_current(request.step):
                run.journal.offer(VERDICT + request.id, {"decision": "expired"})
        needs = [need for need in open_writes(run.journal) if not self._is_current(need["step"])]
        if needs and run.state != REVIEW:
            raise Waiting(*needs)

    def _is_current(self, step: str) -> bool:
        is_a_hook = step.startswith(f"/{self._place.visit}/")
        return is_a_hook or self._place.is_of_attempt(step, self._run.state)

    async def _fire_hooks(self, state: State) -> bool:
        """After the move is saved, and at most once each. False if one has failed."""
        if self._run.mode != "live" or self._place.retry_count:
            return True
        left = self._workflow.by_name.get(self._place.left or "")
        for owner, moment in [(left, "exit"), (state, "enter")] if left else [(state, "enter")]:
            for number, hook in enumerate(owner.hooks[moment]):
                failure = await self._fire(hook, number, owner.name, moment)
                if failure and state.name != REVIEW:
                    self._go(REVIEW, self._cause(failure, f"the hook {hook.name} failed: "))
                    return False
        return True

    async def _fire(
        self, hook: ToolWorker, number: int, state: str, moment: str
    ) -> TaskFailed | None:
        """It passes the gateway but is no step, since a replay must not expect it."""
        run, step = self._run, step_id(f"/{self._place.visit}/{moment}/{hook.name}", number)
        call, tools = hook.prepared(Attempt(run, "", self._place.data, handoff_of(run, state, 0)))
        with hook.guarding(run):
            result = await run.gateway.answer(call, step, tools)
        run.note("hook", note_id=step, state=state, on=moment, hook=hook.name, error=result.error)
        return failure_of(result) if result.code else None

    def _stop(self, state: str) -> NoReturn:
        """Outside live mode nobody can be asked, so a review ends the task."""
        run, cause = self._run, self._place.cause or {}
        if state == REVIEW and run.mode == "live":
            raise Waiting(review_need(cause), *open_writes(run.journal))
        code = ErrorCode[cause.get("error_code", ErrorCode.ERR_NEEDS_REVIEW.name)]
        reason = cause.get("reason", "")
        raise TaskFailed(code, reason if state == FAILED else f"it needs a review: {reason}")

    async def _attempt(self, state: State) -> None:
        run, place = self._run, self._place
        handoff = handoff_of(run, state.name, place.retry_count)
        worker = state.worker_after(min(place.retry_count, state.retries + len(state.workers) - 1))
        self._facts = {
            **handoff,
            **self._trace_id,
            "agent": worker and worker.name,
            "outcome": "ok",
        }
        try:
            if not place.visit:
                place.data = self._terms.renames.under_all_names(place.data)
            given = self._terms.handed_to(state, place.data, run)
        except TaskFailed as breach:
            # The same input would fail again.
            return self._go(state.on_failure, self._failed(breach))
        attempt = Attempt(run, place.thread(state.name), given, handoff)
        try:
            output = await self._work(state, worker, attempt) if worker else {}
        except Silent:
            silent = silence(state.name, self._workflow.heartbeat_of(state.name) or 0)
            self._facts |= {"outcome": "silent", "error_code": silent["error_code"]}
            return self._go(REVIEW, silent)
        except TaskFailed as failure:
            return self._recover(state, failure)
        place.data = place.data | output
        # Redacted even where it is not traced, so that its values are known wherever they recur.
        redacted = run.vault.value(output)
        if isinstance(worker, HarmlessFunction):
            self._facts["output"] = redacted
        target, cause, reason = self._choose(state)
        if self._is_shadowed and state.shadow:
            keep_for_shadows(attempt, place, output, target)
        return self._go(target, cause, reason)

    async def _work(self, state: State, worker: Worker, attempt: Attempt) -> dict[str, Any]:
        run, cause = self._run, self._place.cause or {}
        if self._place.retry_count and cause["error_code"] == "ERR_PROTOCOL_VIOLATION":
            attempt.breach = cause["reason"]
        if wait := self._wait_before(state):
            await asyncio.sleep(wait)
        known, started = len(run.steps), time.time()
        work = self._terms.output_of(state, worker, attempt)
        try:
            output = await watched(run, self._workflow.heartbeat_of(state.name), work)
        except Silent, TaskFailed:
            self._close_work(attempt, known, started)
            raise
        self._close_work(attempt, known, started)
        return output

    def _close_work(self, attempt: Attempt, known_steps: int, started: float) -> None:
        run = self._run
        self._facts["latency_ms"] = round(1000 * (time.time() - started), 3)
        if self._is_shadowed:
            messages = [step for step in run.steps[known_steps:] if step["kind"] == "message"]
            run.journal.offer(f"said:{attempt.thread}", messages)

    def _wait_before(self, state: State) -> float:
        if self._run.mode != "live" or not 0 < self._place.retry_count <= state.retries:
            return 0.0
        doublings = min(self._place.retry_count - 1, 30)
        return min(state.retry_wait * 2.0**doublings, max(state.retry_wait, LONGEST_RETRY_WAIT))

    def _choose(self, state: State) -> tuple[str, dict[str, Any] | None, str]:
        """The next state, what a person or a failure is told, and the transition's reason."""
        try:
            with refusing_guarded_tools(self._run):
                choice = self._workflow.chooser.choose(state.name, self._place.data)
        except TaskFailed as failure:
            return REVIEW, self._failed(failure), ""
        self._facts["conditions"] = [{"name": n, "held": held} for n, held in choice.tested]
        reason = str(choice) or f"{state.name} finished"
        if not choice.moved:
            return REVIEW, {"reason": f"no way out of {state.name}: {choice or 'it has none'}"}, ""
        if choice.state in (REVIEW, FAILED):
            return choice.state, {"reason": f"{state.name} sent it here: {reason}"}, reason
        return choice.state, None, reason

    def _recover(self, state: State, failure: TaskFailed) -> None:
        """Retry, fall back or give up."""
        run, place = self._run, self._place
        following = state.worker_after(place.retry_count + 1)
        is_outage = failure.code is ErrorCode.ERR_MODEL_FAILED and run.mode != "live"
        # Neither a gap in the recording nor an outage says whether the workflow is right.
        if failure.code is ErrorCode.ERR_NOT_RECORDED or (is_outage and not following):
            raise failure
        cause = self._failed(failure)
        if isinstance(failure, WentAnotherWay):
            self._go(REVIEW, cause)
        elif following is None or failure.code in REFUSALS or isinstance(failure, BreachAfterWrite):
            self._go(state.on_failure, cause)
        else:
            place.end_attempt(state.name)
            place.retry_count, place.cause = place.retry_count + 1, cause
            retry = f"retry {place.retry_count} of {state.retries}"
            what = retry if place.retry_count <= state.retries else f"fallback {following.name}"
            self._save(state.name, f"{what}, after {cause['reason']}", code=cause["error_code"])
        self._close_earlier_attempts()

    def _failed(self, failure: TaskFailed) -> dict[str, Any]:
        cause = self._cause(failure)
        self._facts |= {
            "outcome": "failed",
            "error_code": failure.code.name,
            "error": cause["reason"],
        }
        return cause

    def _cause(self, failure: TaskFailed, opening: str = "") -> dict[str, Any]:
        reason = self._run.vault.text(f"{opening}{failure}")[:2000]
        return {"reason": reason, "error_code": failure.code.name}

    def _go(self, target: str, cause: dict[str, Any] | None, reason: str = "") -> None:
        place, left, most = self._place, self._run.state, self._workflow.max_transitions
        if target not in STOPS and place.unattended >= most:
            target, reason = REVIEW, ""
            limit = f"stopped at the limit of {most} transitions (max_transitions)"
            cause = {"reason": limit, "error_code": ErrorCode.ERR_STEP_LIMIT.name}
        place.end_attempt(left)
        place.leave(left, cause)
        cause = cause or {}
        self._save(target, reason or cause["reason"], code=cause.get("error_code"))

    def _save(
        self, state: str, reason: str, left: str | None = None, code: str | None = None
    ) -> None:
        run, place = self._run, self._place
        move = run.transition_event(left or run.state, state, reason)
        move["status"] = "running"
        if code:
            move["error_code"] = code
        notes = [run.note_event("handoff", self._facts | {"to": state})] if self._facts else []
        self._facts, place.entered = {}, True
        seconds = place.heartbeat = self._workflow.heartbeat_of(state)
        wait = self._wait_before(self._workflow.by_name[state])
        due_at = seconds and move["time"] + wait + seconds
        run.checkpoint(place.saved_in(run.record, state, due_at=due_at), *notes, move)
