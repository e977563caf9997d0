"""A function as an agent, so that a hand-written loop can be replayed, scored and shadowed."""

import asyncio
import inspect
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any

from agentreach.models import Model, resolve_model
from agentreach.process.signatures import signature_of
from agentreach.process.threads import Job, block_on
from agentreach.protocol.canonical import fingerprint, plain
from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.failures import ToolError
from agentreach.protocol.messages import Message, ToolCall, Usage
from agentreach.protocol.stops import Stop, TaskFailed, gravest
from agentreach.protocol.tokens import CHARACTERS_A_TOKEN
from agentreach.runtime.capture.direct import answered, as_call
from agentreach.runtime.capture.exchange import Exchange
from agentreach.runtime.capture.observer import Observer
from agentreach.runtime.capture.returns import as_text, revived
from agentreach.runtime.capture.scope import inside
from agentreach.runtime.capture.task import REQUEST_GIVEN
from agentreach.runtime.limits import Limits
from agentreach.runtime.run import Run, step_id
from agentreach.runtime.versions import code_version
from agentreach.tools.declaration import Tool, direct_calls
from agentreach.tools.results import Result
from agentreach.tracing.observed import ObservedTask, ToolRun


@dataclass(frozen=True, eq=False)
class FunctionAgent:
    """Calls a plain or async `function(request)` for each turn of the user's.

    If it has a parameter `history`, it gets the earlier turns and answers; if `user`, the user.
    Inside it, each `@tool` passes the gateway, and the calls of wrapped clients join the task.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    side_effect_free: bool = False
    """It changes nothing outside except through `@tool` functions. Replays and shadows need it."""
    name: str = ""
    model: str | None = None
    """The model that it calls, such as `openai:gpt-4.1`, for estimates and spending caps."""
    max_steps: int = 20
    """Calls of wrapped clients for each turn of the user's."""
    max_seconds: float | None = None
    version: str | None = None
    """Recorded as `code_version`, in place of the hash of the function's source file."""

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise BadInput(f"FunctionAgent takes a function, not {type(self.function).__name__}")
        try:
            signature_of(self.function).bind("", **dict.fromkeys(self._extras))
        except TypeError as error:
            raise BadInput(f"the function must take the request as its argument: {error}") from None
        title = getattr(self.function, "__name__", type(self.function).__name__)
        object.__setattr__(self, "name", self.name or title)
        _ = self.chat_model, self.limits

    @cached_property
    def chat_model(self) -> Model | None:
        return resolve_model(self.model) if self.model else None

    @cached_property
    def limits(self) -> Limits:
        return Limits(max_seconds=self.max_seconds)

    @cached_property
    def code_version(self) -> str:
        return self.version or code_version([self.function])

    @cached_property
    def fingerprint(self) -> str:
        bound = self.function.keywords if isinstance(self.function, partial) else {}
        settings = {key: item for key, item in bound.items() if isinstance(item, str | int | float)}
        limits = [self.max_steps, self.max_seconds]
        return fingerprint(plain([self.name, self.model, self.code_version, settings, limits]))

    @cached_property
    def _extras(self) -> set[str]:
        return {"history", "user"} & set(list(signature_of(self.function).parameters)[1:])

    def describe(self, run: Run) -> dict[str, Any]:
        if run.mode != "live" and not self.side_effect_free:
            raise BadInput(
                f"{self.name} could change things that a {run.mode} cannot intercept. If it writes "
                f"only through @ar.tool functions, pass ar.FunctionAgent({self.name}, "
                "side_effect_free=True)."
            )
        self._require_history(run.turns)
        attributes = {REQUEST_GIVEN: True} if len(run.turns) == 1 else {}
        described = {"code_version": self.code_version, "attributes": attributes}
        return described | ({"model": self.model} if self.model else {})

    async def execute(self, run: Run) -> Any:
        execution = _Execution(self, run)
        if (cap := run.setup.cap) is None:
            return await execution.carry_out()
        # Its requests are not ours to hold back, so it reserves for a whole task at a time.
        async with cap.reserving(0.0):
            try:
                return await execution.carry_out()
            finally:
                cap.spend(execution.cost_usd())

    def _require_history(self, turns: Sequence[Message]) -> None:
        if len(turns) > 1 and "history" not in self._extras:
            raise BadInput(f"{self.name} needs a `history` parameter for a task with several turns")

    def _bound(self, run: Run, history: Sequence[Message], turn: Message) -> Callable[[], Any]:
        real = [replace(message, text=run.vault.restore(message.text)) for message in history]
        self._require_history([*history, turn])
        extras = {"history": real, "user": run.user}
        keywords = {name: extras[name] for name in self._extras}
        return partial(self.function, run.vault.restore(turn.text), **keywords)


class _Execution(Observer):
    """One run of the function, and the route of the tools that it calls.

    Its model calls cannot be answered from the journal, so a resumed turn starts again and may go
    another way. A call's step is therefore named by what it does, not by its place.
    """

    joins_inner_tasks = True

    def __init__(self, agent: FunctionAgent, run: Run) -> None:
        super().__init__(run.task_id, run.vault)
        self._agent, self._run = agent, run
        self._loop = asyncio.get_running_loop()
        self._engine_route = direct_calls.get()
        self._earlier = list(run.journal.starting("observed:").values())
        self._offset = 1 + max((step["position"] for step in self._earlier), default=-1)
        self._stop: BaseException | None = None
        self._turn = self._decisions = 0
        self._calls: list[ToolCall] = []
        self._times_called: Counter[str] = Counter()
        self._unrepeated: set[str] = set()
        """The writes that an earlier run of this turn sent, and this run has not yet asked for."""

    async def carry_out(self) -> Any:
        run = self._run
        run.begin("executing", "the function runs")
        try:
            async with asyncio.timeout(run.meter.seconds_left()) as deadline:
                return await self._converse()
        except asyncio.CancelledError:
            self._stop = TaskFailed(ErrorCode.ERR_CANCELLED, "the task was interrupted")
            raise
        except Exception as error:
            if deadline.expired():
                self._stop = run.meter.out_of_time()
            elif self._model_error:
                self._stop = self._stop or TaskFailed(ErrorCode.ERR_MODEL_FAILED, self._model_error)
            raise self._stop or error from None
        finally:
            self.close(self._record_last_steps, wait=False)

    def cost_usd(self) -> float:
        """What was not reported is estimated, not zero."""
        rates = self._run.parts.prices.rates(self._agent.model, time=None)

        def cost(step: Any) -> float:
            sent, said = step["context_chars"], len(step["text"])
            usage = Usage(sent // CHARACTERS_A_TOKEN, said // CHARACTERS_A_TOKEN)
            guess = rates and rates.cost(usage)
            return float(step.get("cost_usd", guess or 0.0))

        return sum(cost(step) for step in self._run.steps if step["kind"] == "decision")

    async def _converse(self) -> Any:
        turns, answer = self._run.turns, None
        history: list[Message] = []
        for self._turn, turn in enumerate(turns):
            following = turns[self._turn + 1 : self._turn + 2]
            if turn.role == "user" and not (following and following[0].role == "assistant"):
                answer = await self._answer(self._agent._bound(self._run, history, turn))
                history += [turn, Message("assistant", as_text(answer))]
            else:
                history.append(turn)
        return answer

    async def _answer(self, function: Callable[[], Any]) -> Any:
        run, key = self._run, f"answer:{self._turn}"
        # A replay that resumes starts afresh, so that its score rests on one run.
        if run.mode != "replay" and (earlier := run.journal.get(key)):
            for call in earlier["calls"]:
                run.gateway.skip(ToolCall(**call), {})
            return earlier["answer"]
        if not (run.journal.offer(f"begun:{self._turn}", True) or self._agent.side_effect_free):
            reason = "it would have to run again, and is not declared side_effect_free"
            raise TaskFailed(
                ErrorCode.ERR_EXECUTION_FAILED, f"{self._agent.name} stopped: {reason}"
            )
        asked = run.journal.starting(f"asked:{self._turn}:")
        self._unrepeated = set(filter(run.gateway.has_sent, asked))
        self._decisions, self._calls = 0, []
        with inside((self, ""), self):
            returned = await Job(partial(_unless_async, function)).wait()
            returned = await _whole(returned)
        self._require_same_writes()
        self._raise_if_stopped()
        if self._model_error and run.mode != "live":
            # An apology for the provider's outage is no answer to score.
            raise TaskFailed(ErrorCode.ERR_MODEL_FAILED, self._model_error)
        answer = run.vault.value(plain(returned))
        if key not in run.journal.entries:
            run.save(key, {"answer": answer, "calls": [call.to_json() for call in self._calls]})
        return answer

    def __call__(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = as_call(tool, args, kwargs)
        if inspect.iscoroutinefunction(tool.function):
            return self._call_async(tool, call)
        self._require_running(tool)
        work = self._through_gateway(tool, call)
        if asyncio._get_running_loop() is self._loop:
            return self._returned(tool, block_on(work))
        return self._returned(tool, asyncio.run_coroutine_threadsafe(work, self._loop).result())

    async def _call_async(self, tool: Tool, call: ToolCall) -> Any:
        self._require_running(tool)
        work = asyncio.run_coroutine_threadsafe(self._through_gateway(tool, call), self._loop)
        return self._returned(tool, await asyncio.wrap_future(work))

    def _require_running(self, tool: Tool) -> None:
        self._raise_if_stopped()
        if not self.is_open:
            raise ToolError(f"{tool.name} was called after its task ended, or in another process")

    def _raise_if_stopped(self) -> None:
        """Again and again, since the function may swallow it."""
        if self._stop:
            raise self._stop

    def _require_same_writes(self) -> None:
        if self._unrepeated and not self._stop:
            reason = "after its resume the function did not ask again for a write that it had sent"
            self._stop = TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, reason)

    async def _through_gateway(self, tool: Tool, real: ToolCall) -> Result:
        run, call, started = self._run, self.vault.call(real), time.time()
        name = f"turn {self._turn}/{fingerprint(call.signature)}"
        step = step_id(name, self._times_called[name])
        self._times_called[name] += 1
        self._calls.append(call)
        repeated = step in self._unrepeated
        if tool.contract.effect == "write" and not repeated:
            # It might be the earlier write in other words.
            self._require_same_writes()
            self._raise_if_stopped()
            if (key := f"asked:{self._turn}:{step}") not in run.journal.entries:
                run.save(key, True)
        self._unrepeated.discard(step)
        try:
            with inside((self, tool.name), self._engine_route):
                result = await run.gateway.answer(call, step, {tool.name: tool})
        except Stop as stop:
            self._stop = gravest([self._stop, stop]) if self._stop else stop
            raise
        if repeated and any(
            s.get("idempotency_key") == result.idempotency_key for s in self._earlier
        ):
            result.answered_by = "repeat"
        seen = ToolRun(real, time=started, latency_ms=1000 * (time.time() - started))
        self.ran(answered(seen, tool, result))
        if result.status == "missing":
            self._stop = self._stop or TaskFailed(ErrorCode.ERR_NOT_RECORDED, result.error or "")
        return result

    def _returned(self, tool: Tool, result: Result) -> Any:
        self._raise_if_stopped()
        texts = ("data", "error", "missing", "verbatim")
        real = {name: self.vault.restore(getattr(result, name)) for name in texts}
        return revived(tool, replace(result, **real))

    @property
    def is_open(self) -> bool:
        # A function that was stopped comes back here, to be stopped again.
        return self._stop is not None or super().is_open

    def began(self, exchange: Exchange, thread: str = "") -> None:
        with self._lock:
            self._decisions += not thread
            if self._decisions > (most := self._agent.max_steps) and not self._stop:
                reason = f"stopped at the limit of {most} decisions (max_steps)"
                self._stop = TaskFailed(ErrorCode.ERR_STEP_LIMIT, reason)
        self._raise_if_stopped()
        super().began(exchange, thread)

    @cached_property
    def _observed(self) -> ObservedTask:
        run = self._run
        return ObservedTask(run.task_id, run.batch, run.vault, run.parts.prices, counted="answered")

    def _record_last_steps(self) -> None:
        with self._recording() as observed:
            observed.finish()

    def _emit(self, events: list[Any]) -> None:
        # The engine says how the task ends.
        events = [event for event in events if event["kind"] != "transition"]
        known = {step["message_id"] for step in self._earlier}
        for event in events:
            if event["kind"] == "note":
                event["note_id"] += f"/{self._run.record.fence}"
            if "position" in event:
                self._place(event, known)
        self._run.parts.recorder.write(*events)

    def _place(self, step: Any, known: set[str]) -> None:
        """After a resume, steps go behind those of the earlier runs, as a new branch."""
        step["position"] += self._offset
        step["parent"] += self._offset if step["parent"] >= 0 else 0
        if step["kind"] != "message":
            self._run.steps.append(step)
        elif step["message_id"] in known:
            step["copied"] = True
        brief = {name: step.get(name) for name in ("position", "message_id", "idempotency_key")}
        self._run.journal.offer(f"observed:{step_id(step['thread'], step['position'])}", brief)


def _unless_async(function: Callable[[], Any]) -> Any:
    """Run a plain function, or a generator of text, to its end. An async one only begins."""
    returned = function()
    return _joined(list(returned)) if inspect.isgenerator(returned) else returned


async def _whole(returned: Any) -> Any:
    if inspect.isasyncgen(returned):
        return _joined([piece async for piece in returned])
    return await returned if inspect.isawaitable(returned) else returned


def _joined(pieces: list[Any]) -> Any:
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces
