"""Run a function node. The tools that it calls become steps of its thread."""

import asyncio
import inspect
import time
from dataclasses import replace
from typing import Any

from agentreach.process.threads import Job, block_on
from agentreach.protocol.canonical import canonical_json, plain
from agentreach.protocol.errors import ErrorCode, StoreError
from agentreach.protocol.events import ToolCalled
from agentreach.protocol.failures import ToolError, classify
from agentreach.protocol.messages import ToolCall
from agentreach.protocol.stops import Stop, TaskFailed
from agentreach.runtime.actions import act
from agentreach.runtime.capture.direct import as_call
from agentreach.runtime.capture.returns import revived
from agentreach.runtime.graphs.nodes import FunctionNode
from agentreach.runtime.run import Run, step_id
from agentreach.tools.declaration import Tool, direct_calls
from agentreach.tools.results import Result
from agentreach.tracing.transcript import Transcript


class Changed(TaskFailed):
    """A resumed node asks for another call than before. No error branch may hide that."""

    def __init__(self, thread: str) -> None:
        reason = f"after its resume, {thread} did not repeat the calls that it had made"
        super().__init__(ErrorCode.ERR_PROTOCOL_VIOLATION, reason)


async def call_tool(run: Run, transcript: Transcript, tool: Tool, call: ToolCall) -> ToolCalled:
    call.id = f"call_{transcript.next_position}"
    (event,) = await act(run, transcript, [call], {tool.name: tool})
    if event["tool"] != tool.name:
        raise Changed(transcript.thread)
    transcript.add(event)
    return event


class Composite:
    """One run of the function, on a thread of its own, and the route of the tools that it calls."""

    def __init__(self, run: Run, node: FunctionNode, thread: str) -> None:
        self._run, self._node, self._thread = run, node, thread
        self._transcript = Transcript(run.task_id, run.batch, thread)
        self._loop = asyncio.get_running_loop()
        self._outer_route = direct_calls.get()
        self._one_at_a_time = asyncio.Lock()
        self._stop: BaseException | None = None
        self._ended = False

    async def result(self, inputs: dict[str, Any]) -> tuple[Result, float, float]:
        """What it came to, and when it began and ended. Once it has ended, it never runs again."""
        run, key = self._run, f"returned:{self._thread}"
        if saved := run.journal.get(key):
            await self._revisit()
            return Result.parse(saved["result"]), saved["began"], saved["ended"]
        if not (self._node.side_effect_free or run.journal.offer(f"begun:{self._thread}", True)):
            reason = f"{self._thread} would have to run again, and is not side_effect_free"
            raise TaskFailed(ErrorCode.ERR_EXECUTION_FAILED, reason)
        run.begin("executing", "a function runs")
        began = time.time()
        result = (await self._call_function(run.vault.restore(inputs))).redacted(run.vault)
        ended, text = time.time(), result.text
        run.save(key, {"result": text, "began": began, "ended": ended})
        return Result.parse(text), began, ended

    async def _call_function(self, inputs: dict[str, Any]) -> Result:
        try:
            result = Result.of(await Job(lambda: self._on_own_thread(plain(inputs))).wait())
        except (Exception, SystemExit) as error:
            failure = classify(error)
            result = Result(code=failure.code, error=failure.message)
        finally:
            self._ended = True
        # A call that the function began and did not wait for still has to be saved.
        async with self._one_at_a_time:
            # The function may have swallowed it.
            if self._stop:
                raise self._stop
        if self._earlier_call() is not None:
            raise Changed(self._thread)
        return result

    def _on_own_thread(self, inputs: dict[str, Any]) -> Any:
        direct_calls.set(self)
        returned = self._node.code(**inputs)
        returned = block_on(returned) if inspect.iscoroutine(returned) else returned
        return list(returned) if inspect.isgenerator(returned) else returned

    def __call__(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = as_call(tool, args, kwargs)
        if inspect.iscoroutinefunction(tool.function):
            return self._call_async(tool, call)
        return revived(tool, self._send(tool, call).result())

    async def _call_async(self, tool: Tool, call: ToolCall) -> Any:
        return revived(tool, await asyncio.wrap_future(self._send(tool, call)))

    def _send(self, tool: Tool, call: ToolCall) -> Any:
        if self._ended:
            raise ToolError(f"{tool.name} was called after its node ended")
        return asyncio.run_coroutine_threadsafe(self._answer(tool, call), self._loop)

    async def _answer(self, tool: Tool, real: ToolCall) -> Result:
        direct_calls.set(self._outer_route)
        vault = self._run.vault
        async with self._one_at_a_time:
            if self._stop:
                raise self._stop
            try:
                self._require_as_before(call := vault.call(real))
                result = Result.of_step(await call_tool(self._run, self._transcript, tool, call))
            except (Stop, StoreError) as stop:
                self._stop = stop
                raise
        texts = ("data", "error", "missing", "verbatim")
        return replace(result, **{name: vault.restore(getattr(result, name)) for name in texts})

    def _key(self) -> str:
        return f"called:{step_id(self._thread, self._transcript.next_position)}"

    def _earlier_call(self) -> Any:
        return self._run.journal.get(self._key())

    def _require_as_before(self, call: ToolCall) -> None:
        """A step's saved result, or its open write, must never be taken for another call's."""
        if (earlier := self._earlier_call()) is None:
            self._run.save(self._key(), [call.name, call.args])
        elif canonical_json(earlier) != call.signature:
            raise Changed(self._thread)

    async def _revisit(self) -> None:
        """Go through the steps of a function that has ended, as the engine expects of a resume."""
        tools = {tool.name: tool for tool in self._node.tools}
        while earlier := self._earlier_call():
            (event,) = await act(self._run, self._transcript, [ToolCall(*earlier)], tools)
            self._transcript.add(event)
