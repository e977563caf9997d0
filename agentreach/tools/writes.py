"""Run each write at most once, whatever crashes, times out or asks again."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentreach.process.faults import fault_point
from agentreach.process.threads import Job
from agentreach.protocol.canonical import canonical_json, clean_text, digest
from agentreach.protocol.errors import StoreError
from agentreach.protocol.failures import Failure, classify, was_cut_short
from agentreach.protocol.stops import Waiting
from agentreach.state.journal import RESTORED
from agentreach.tools.approvals import require_approval
from agentreach.tools.calls import TaskScope, ValidCall
from agentreach.tools.intents import Intent, announce, intents_of
from agentreach.tools.invocation import call_users_function
from agentreach.tools.results import REPEAT, Result

_MAYBE_MEANT = "the same write already succeeded in this task, with other writes in between"
_MAYBE_SENT = "the task was restored from a backup, and may have made this write after it"


class Writer:
    """The writes of one task."""

    def __init__(self, task: TaskScope) -> None:
        self._task = task
        self._intents: list[Intent] = []
        self._by_identity: defaultdict[str, list[Intent]] = defaultdict(list)
        self._by_step: defaultdict[str, list[Intent]] = defaultdict(list)
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._parked: set[str] = set()
        for intent in intents_of(task.journal):
            self._remember(intent)

    async def write(self, call: ValidCall) -> Result:
        identity = call.identity
        async with self._turns[identity]:
            if identity in self._parked and not call.contract.repeatable:
                raise Waiting
            try:
                return await self._write(call)
            except Waiting:
                self._parked.add(identity)
                raise

    def unfinished(self, step: str) -> Intent | None:
        """An attempt of this step that happened or may have, from before a crash or a wait."""
        return next((i for i in self._by_step.get(step, ()) if _may_have_happened(i)), None)

    def report(self, step: str) -> Result:
        """The result of a step's earlier attempts, for a call that may not be sent again."""
        if result := self._result(step):
            return result
        raise self._unknown(step, "it was sent before, and may no longer be")

    def repeat(self, call: ValidCall) -> Result | None:
        """The result of an equal write, if it is this task's latest."""
        earlier = self._equal_success(call)
        if earlier is None:
            return None
        if any(map(_may_have_happened, self._later_writes(earlier))):
            return None
        result = _result_of(earlier)
        return replace(result, repeat=True, note=REPEAT, answered_by="repeat", attempts=0)

    def pretend(self, call: ValidCall, result: Result) -> None:
        """Note a write that was answered without running, so that repeats work in every mode."""
        self._announce(call, None).settle(result)

    async def _write(self, call: ValidCall) -> Result:
        if not self._by_step[call.step]:
            if repeat := self.repeat(call):
                return repeat
            if not call.contract.repeatable and any(
                intent.outcome is None and not self._result(intent.step)
                for intent in self._by_identity[call.identity]
            ):
                raise Waiting
            trigger = _MAYBE_MEANT if self._equal_success(call) else None
            if refusal := await require_approval(call, trigger):
                return refusal
        elif not self._result(call.step):
            await self._doubt_after_restore(call)
            await self._reconcile(call, trust_denial=True)
            if self._open(call.step) and not (
                call.contract.deduplicates or self._result(call.step)
            ):
                raise self._unknown(call.step, "no answer was saved")
        await self._doubt_after_restore(call)
        return self._result(call.step) or await self._send(call)

    async def _doubt_after_restore(self, call: ValidCall) -> None:
        """A backup knows nothing of later writes, so each new one starts as an unknown outcome.

        The model may have asked at another step then, under another key. So neither a downstream
        that deduplicates nor a reconcile function that finds nothing makes it safe to send.
        """
        settled = self._task.journal.get(RESTORED)
        if settled is None or self._result(call.step):
            return
        if all(intent.number in settled for intent in self._by_step[call.step]):
            self._announce(call, self._key(call), RESTORED)
        if any(intent.holder == RESTORED for intent in self._open(call.step)):
            await self._reconcile(call, trust_denial=False)
            if self._open(call.step):
                raise self._unknown(call.step, _MAYBE_SENT)

    async def _send(self, call: ValidCall) -> Result:
        own = self._by_step[call.step]
        key = own[0].idempotency_key if own else self._key(call)
        attempts = 0
        while failure := await self._attempt(call, key):
            attempts += 1
            safe = failure.never_left or call.contract.deduplicates
            if not (safe and await call.back_off(failure, attempts)):
                break
        if failure and self._open(call.step):
            # The request may still be on its way, so only "it happened" can be believed yet.
            await self._reconcile(call, trust_denial=False)
        if result := self._result(call.step):
            return result
        assert failure is not None
        if self._open(call.step):
            raise self._unknown(call.step, failure.message)
        return Result(
            code=failure.code, error=failure.message, attempts=len(own), idempotency_key=key
        )

    async def _attempt(self, call: ValidCall, key: str | None) -> Failure | None:
        invocation = call.invocation(key)
        async with call.slot:
            intent = self._announce(call, key)
            fault_point("write_announced")
            try:
                returned = await invocation.run(call.contract.timeout)
            except BaseException as error:
                if job := invocation.straggler:
                    job.when_done(lambda: _settle_late(intent, job, self._task))
                    failure = classify(error)
                else:
                    failure = _settle_failure(intent, error)
                if not isinstance(error, Exception):
                    raise
                return failure
        fault_point("write_returned")
        intent.settle(Result.of(returned))
        fault_point("write_settled")
        return None

    async def _reconcile(self, call: ValidCall, *, trust_denial: bool) -> None:
        doubtful = self._open(call.step)
        if call.contract.reconcile is None or not doubtful:
            return
        # Asked first: an attempt that lands after the downstream was asked makes its answer stale.
        holders = self._task.holders
        in_flight = any(
            i.is_in_flight(holders, or_may_be=True) or holders.is_silent(i.holder) for i in doubtful
        )
        context = call.context(doubtful[0].idempotency_key)
        try:
            answer = await call_users_function(
                call.contract.reconcile, context, call.contract.timeout
            )
        except Exception as error:
            self._task.note("reconcile_failed", call.step, error=classify(error).message)
            return
        result = None if answer is False else Result.of(answer)
        if (result and not result.is_empty) or (not result and trust_denial and not in_flight):
            for intent in doubtful:
                intent.settle(result, "reconcile function")
            self._task.note("reconciled", call.step, by="reconcile function", happened=bool(result))

    def _key(self, call: ValidCall) -> str:
        # Keyed, because the key is in the trace and a plain hash would give a phone number away.
        arguments = self._task.vault.fingerprint(call.identity)
        return f"{digest(f'{self._task.task_id}/{call.step}')}-{arguments}"

    def _announce(self, call: ValidCall, key: str | None, holder: str | None = None) -> Intent:
        intent = announce(
            self._task.journal,
            len(self._intents),
            flush=self._task.mode == "live",
            step=call.step,
            tool=call.tool.name,
            args=call.args,
            idempotency_key=key,
            holder=holder or self._task.holders.me,
        )
        self._remember(intent)
        return intent

    def _remember(self, intent: Intent) -> None:
        self._intents.append(intent)
        self._by_identity[canonical_json([intent.tool, intent.args])].append(intent)
        self._by_step[intent.step].append(intent)

    def _open(self, step: str) -> list[Intent]:
        return [intent for intent in self._by_step[step] if intent.outcome is None]

    def _result(self, step: str) -> Result | None:
        """A step's success, or the error of its last attempt once none is in doubt."""
        own = self._by_step[step]
        done = next(filter(_happened, own), None)
        if not done and own and not self._open(step) and (own[-1].outcome or {})["result"]:
            done = own[-1]
        return replace(_result_of(done), attempts=len(own)) if done else None

    def _equal_success(self, call: ValidCall) -> Intent | None:
        if call.contract.repeatable:
            return None
        return next(filter(_happened, reversed(self._by_identity[call.identity])), None)

    def _later_writes(self, earlier: Intent) -> list[Intent]:
        return [i for i in self._intents[earlier.number + 1 :] if i.step != earlier.step]

    def _unknown(self, step: str, cause: str) -> Waiting:
        intent = self._by_step[step][-1]
        if self._task.journal.offer(f"noted:unknown:{intent.number}", True):
            facts = {"tool": intent.tool, "args": intent.args, "cause": cause}
            self._task.note("outcome_unknown", step, **facts)
        reason = f"it is unknown whether {intent.tool} took effect"
        if intent.holder == RESTORED:
            reason += " after the backup that this task was restored from"
        return Waiting(
            {
                "kind": "unknown_outcome",
                "reason": reason,
                "step": step,
                "tool": intent.tool,
                "args": intent.args,
                "idempotency_key": intent.idempotency_key,
            }
        )


def _happened(intent: Intent) -> bool:
    return bool((outcome := intent.outcome) and outcome["happened"])


def _may_have_happened(intent: Intent) -> bool:
    return (outcome := intent.outcome) is None or bool(outcome["happened"])


def _result_of(intent: Intent) -> Result:
    outcome = intent.outcome
    assert outcome is not None
    return replace(
        Result.parse(outcome["result"]),
        answered_by="tool" if outcome["by"] == "tool" else "reconciled",
        idempotency_key=intent.idempotency_key,
    )


def _settle_failure(intent: Intent, error: BaseException) -> Failure:
    failure = classify(error)
    if failure.in_doubt or not isinstance(error, Exception):
        intent.give_up(stopped=not was_cut_short(error))
    elif failure.never_left:
        intent.settle(None)
    else:
        intent.settle(Result(code=failure.code, error=clean_text(failure.message)))
    return failure


def _settle_late(intent: Intent, job: Job[Any], keeps_lease_alive: TaskScope) -> None:
    """A call that outlasted its timeout has ended after all, and knows best what happened."""
    with suppress(StoreError):
        try:
            returned = job.result()
        except BaseException as error:
            _settle_failure(intent, error)
        else:
            intent.settle(Result.of(returned))
