"""Send the tools that a state's function calls itself through the gateway, as steps."""

import asyncio
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agentreach.process.threads import block_on
from agentreach.protocol.canonical import digest
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.failures import ToolError
from agentreach.protocol.messages import ToolCall
from agentreach.protocol.stops import Stop, TaskFailed, gravest
from agentreach.runtime.actions import act
from agentreach.runtime.capture.direct import as_call
from agentreach.runtime.capture.returns import revived
from agentreach.runtime.run import Run, step_id
from agentreach.tools.declaration import Tool, direct_calls
from agentreach.tools.intents import intents_of
from agentreach.tools.results import Result
from agentreach.tracing.transcript import Transcript


class WentAnotherWay(TaskFailed):
    """A retry could repeat a write in other words, so only a person may let the task go on."""

    def __init__(self) -> None:
        reason = "after its resume the function did not ask again for a write that it had sent"
        super().__init__(ErrorCode.ERR_PROTOCOL_VIOLATION, reason)


@contextmanager
def refusing_guarded_tools(run: Run) -> Iterator[list[str]]:
    """For code that cannot start again after a wait. Gives the names of the tools refused."""
    outer = direct_calls.get()
    refused: list[str] = []

    def route(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not run.gateway.offered({tool.name: tool}):
            problem = f"this user may not use {tool.name}"
        elif run.gateway.contract(tool).needs_approval:
            problem = (
                f"{tool.name} may need approval, which cannot be asked for here. Make it a state "
                "or a hook of its own, or call it from a state that is side_effect_free"
            )
        else:
            return outer(tool, args, kwargs) if outer else tool.function(*args, **kwargs)
        refused.append(tool.name)
        raise ToolError(problem)

    token = direct_calls.set(route)
    try:
        yield refused
    finally:
        direct_calls.reset(token)


class InnerCalls:
    """After a resume the function starts again, so a call's thread is named by what it does."""

    def __init__(self, run: Run, thread: str) -> None:
        self._run, self._thread = run, thread
        self._loop = asyncio.get_running_loop()
        self._positions: dict[str, int] = {}
        self._stop: BaseException | None = None
        self._is_open = True
        self._unrepeated: set[str] = set()
        """The writes that an earlier run of this attempt sent, and this one has not asked for."""
        if run.mode == "live" and f"wrote:{thread}" in run.journal.entries:
            steps = (intent.step for intent in intents_of(run.journal))
            own = (step for step in steps if step.startswith(f"{thread}/"))
            self._unrepeated = set(filter(run.gateway.has_sent, own))

    def __enter__(self) -> None:
        self._outer = direct_calls.get()
        self._token = direct_calls.set(self)

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._is_open = False
        direct_calls.reset(self._token)
        if kind is None or issubclass(kind, Exception):
            # The function may have swallowed it.
            if self._stop:
                raise self._stop
            if self._unrepeated:
                raise WentAnotherWay

    def __call__(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        work = self._through_gateway(tool, as_call(tool, args, kwargs))
        if inspect.iscoroutinefunction(tool.function):
            return self._awaited(work)
        if asyncio._get_running_loop() is self._loop or not self._is_open:
            return block_on(work)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _awaited(self, work: Any) -> Any:
        if not self._is_open:
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def _through_gateway(self, tool: Tool, real: ToolCall) -> Any:
        run = self._run
        if not self._is_open:
            raise ToolError(f"{tool.name} was called after its state had ended")
        if self._stop:
            raise self._stop
        direct_calls.set(self._outer)
        call = run.vault.call(replace(real, id="call_0"))
        try:
            (step,) = await act(run, self._place(tool, call), [call], {tool.name: tool})
        except Stop as stop:
            self._stop = gravest([self._stop, stop]) if self._stop else stop
            raise
        result = Result.parse(step["text"])
        texts = ("data", "error", "missing", "verbatim")
        return revived(
            tool, replace(result, **{t: run.vault.restore(getattr(result, t)) for t in texts})
        )

    def _place(self, tool: Tool, call: ToolCall) -> Transcript:
        run, thread = self._run, f"{self._thread}/{tool.name}-{digest(call.signature)[:8]}"
        transcript = Transcript(run.task_id, run.batch, thread)
        transcript.next_position = self._positions[thread] = self._positions.get(thread, -1) + 1
        step = step_id(thread, transcript.next_position)
        if tool.contract.effect == "write" and step not in self._unrepeated:
            if self._unrepeated:
                raise WentAnotherWay
            run.journal.offer(f"wrote:{self._thread}", True)
        self._unrepeated.discard(step)
        return transcript
