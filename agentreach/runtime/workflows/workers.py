"""Whatever does a state's work, behind one interface.

A function that may have side effects is a write like any other: the gateway announces it, knows
after a crash that its outcome is unknown, and never runs it outside live mode.
"""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Protocol

from agentreach.process.signatures import signature_of
from agentreach.protocol.canonical import canonical_json, digest, dump_json, fingerprint, plain
from agentreach.protocol.errors import BadInput, ErrorCode
from agentreach.protocol.failures import classify
from agentreach.protocol.messages import Message, ToolCall
from agentreach.protocol.stops import TaskFailed
from agentreach.runtime.actions import act
from agentreach.runtime.agent import Agent
from agentreach.runtime.limits import NO_LIMITS, Meter
from agentreach.runtime.loop import Conversation
from agentreach.runtime.questions import unfenced
from agentreach.runtime.run import Run, step_id
from agentreach.runtime.versions import code_version
from agentreach.runtime.workflows.contracts import Contract
from agentreach.runtime.workflows.inner_calls import InnerCalls, refusing_guarded_tools
from agentreach.runtime.workflows.place import HANDOFF, json_object
from agentreach.tools import declaration
from agentreach.tools.declaration import Tool
from agentreach.tools.intents import intents_of
from agentreach.tools.invocation import call_users_function
from agentreach.tools.results import Result
from agentreach.tracing.transcript import Transcript

Function = Callable[[dict[str, Any]], Any]

STUBBED: dict[str, Any] = {}
"""The output of a function that a shadow did not run."""
REFUSALS = (
    ErrorCode.ERR_PERMISSION_DENIED,
    ErrorCode.ERR_APPROVAL_REJECTED,
    ErrorCode.ERR_APPROVAL_EXPIRED,
)
"""Neither a retry nor a fallback is a way round these."""

# Its own `retries` say whether a state runs again, and its heartbeat how long it may take.
_A_STATE = declaration.Contract("write", None, None, math.inf, retry=False, concurrency=2**30)
_A_HOOK = replace(_A_STATE, timeout=30.0)


@dataclass(slots=True)
class Attempt:
    run: Run
    thread: str
    data: dict[str, Any]
    """With real values."""
    handoff: dict[str, Any]
    gives: Contract | None = None
    breach: str | None = None
    """What was wrong with the last attempt's output."""

    def state_data(self) -> dict[str, Any]:
        """A copy, so that a failed attempt leaves nothing behind."""
        return {**plain(self.data), HANDOFF: dict(self.handoff)}


class Worker(Protocol):
    name: str
    runs_in_a_rehearsal: bool

    @property
    def tools(self) -> Iterable[Tool]: ...

    @property
    def fingerprint(self) -> str: ...

    async def work(self, attempt: Attempt) -> Any:
        """Its plain output, in real values. Raises `TaskFailed`."""


class AgentWorker:
    runs_in_a_rehearsal = True

    def __init__(self, agent: Agent) -> None:
        self.agent, self.name, self.tools = agent, agent.name, agent.tools

    @property
    def fingerprint(self) -> str:
        return self.agent.fingerprint

    async def work(self, attempt: Attempt) -> Any:
        run, agent = attempt.run, _told_of(self.agent, attempt.gives)
        # No ids: they would make every context unique, for caches and diffs alike.
        told = {HANDOFF: {"your_last_answer": attempt.breach}} if attempt.breach else {}
        request = Message("user", canonical_json(run.vault.value(attempt.data) | told))
        run.meter = Meter(agent.limits)
        try:
            answer = await Conversation(agent, run, attempt.thread).hold([request])
        finally:
            run.meter = Meter(NO_LIMITS)
        try:
            return run.vault.restore(json_object(unfenced(answer)))
        except ValueError as error:
            if attempt.gives or agent.output_schema:
                reason = f"the answer of {agent.name} is {error}"
                raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, reason) from None
            return {attempt.handoff["state"].lower(): run.vault.restore(answer)}


@lru_cache(maxsize=256)
def _told_of(agent: Agent, gives: Contract | None) -> Agent:
    """In words, since each provider's own option accepts only a part of JSON Schema."""
    if gives is None or agent.output_schema:
        return agent
    schema = dump_json({k: v for k, v in gives.schema.items() if k not in ("$schema", "$id")})
    wish = f"Answer with one JSON object that fits this JSON Schema, and nothing else:\n{schema}"
    return agent.but(instructions=f"{agent.instructions}\n\n{wish}".lstrip())


class HarmlessFunction:
    """It runs in every mode, and again after a crash."""

    runs_in_a_rehearsal = True

    def __init__(self, function: Function, name: str, tools: Any) -> None:
        """Its `tools` need be listed only for a replay's stubs and live reads."""
        self._function, self.name = function, name
        listed = tools if isinstance(tools, list | tuple) else ()
        self.tools = [tool for tool in listed if isinstance(tool, Tool)]

    @cached_property
    def fingerprint(self) -> str:
        return code_version([self._function])

    async def work(self, attempt: Attempt) -> Any:
        try:
            with InnerCalls(attempt.run, attempt.thread):
                returned = await call_users_function(self._function, attempt.state_data(), math.inf)
        except Exception as error:
            raise TaskFailed(ErrorCode.ERR_EXECUTION_FAILED, classify(error).message) from error
        return Result.of(returned).data


class _AnyFields:
    """The parameters of a function that takes the whole of the data."""

    schema: dict[str, Any] = {"type": "object"}
    context_name: str | None = None

    def validate(self, args: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, args


class ToolWorker:
    """A tool, whose arguments are the data's fields of the same names."""

    runs_in_a_rehearsal = False

    def __init__(self, tool: Tool, name: str) -> None:
        self._tool, self.name, self.tools = tool, name, [tool]
        self.writes = tool.contract.effect == "write"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint([self._tool.name, code_version([self._tool.function])])

    def prepared(self, attempt: Attempt) -> tuple[ToolCall, dict[str, Tool]]:
        names = self._tool.parameters.schema.get("properties", ())
        args = {name: value for name, value in attempt.data.items() if name in names}
        return self._call(attempt, args), {self._tool.name: self._tool}

    def guarding(self, run: Run) -> AbstractContextManager[list[str]]:
        """What a declared tool calls is its own affair."""
        return nullcontext([])

    def _call(self, attempt: Attempt, args: dict[str, Any]) -> ToolCall:
        return attempt.run.vault.call(ToolCall(self._tool.name, args, "call_0"))

    async def work(self, attempt: Attempt) -> Any:
        run, (call, tools) = attempt.run, self.prepared(attempt)
        transcript = Transcript(run.task_id, run.batch, attempt.thread)
        with self.guarding(run) as refused:
            (step,) = await act(run, transcript, [call], tools)
        result = Result.parse(step["text"])
        if result.code and refused:
            raise TaskFailed(ErrorCode.ERR_PERMISSION_DENIED, result.error or "")
        if result.code:
            raise failure_of(result)
        if step["answered_by"] == "stub" and result.data is None:
            return STUBBED
        # A person who confirms that it happened need not say what it returned.
        if result.note and result.data is None:
            return {}
        return self._output(attempt, _real(run, step_id(attempt.thread, 0), result))

    def _output(self, attempt: Attempt, data: Any) -> Any:
        return data if isinstance(data, dict) else {attempt.handoff["state"].lower(): data}


class WritingFunction(ToolWorker):
    def __init__(self, function: Function, name: str, place: str, *, is_hook: bool = False) -> None:
        is_usable = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", place)
        contract = replace(_A_HOOK if is_hook else _A_STATE, repeatable=True)
        step_name = place if is_usable else f"state_{digest(place)[:8]}"
        tool = Tool(function, contract, step_name, "Used by a workflow when it reaches this state.")
        tool.parameters = _AnyFields()
        super().__init__(tool, name)
        self._is_hook = is_hook

    def prepared(self, attempt: Attempt) -> tuple[ToolCall, dict[str, Tool]]:
        def run() -> Any:
            return self._tool.function(attempt.state_data())

        tool = copy(self._tool)
        tool.function = run
        return self._call(attempt, {} if self._is_hook else attempt.data), {tool.name: tool}

    def guarding(self, run: Run) -> AbstractContextManager[list[str]]:
        return refusing_guarded_tools(run)

    def _output(self, attempt: Attempt, data: Any) -> Any:
        return data


def failure_of(result: Result) -> TaskFailed:
    refusal = next((code for code in REFUSALS if code is result.code), None)
    return TaskFailed(refusal or ErrorCode.ERR_EXECUTION_FAILED, result.error or "")


def _real(run: Run, step: str, redacted: Result) -> Any:
    """A write's own record is exact. From a pseudonym, a number would come back as text."""
    restored = run.vault.restore(redacted.data)
    if restored != redacted.data:
        for intent in intents_of(run.journal):
            if intent.step == step and intent.outcome and intent.outcome["happened"]:
                return run.vault.restore(Result.parse(intent.outcome["result"]).data)
    return restored


def name_of(agent: Any) -> str:
    names = (getattr(agent, "name", None), getattr(agent, "__name__", None))
    return next((name for name in names if isinstance(name, str)), type(agent).__name__)


def worker_of(agent: Any, place: str, side_effect_free: bool) -> Worker:
    """`place` names a function's step in the trace, so that a recording outlives a new class."""
    if isinstance(agent, Agent):
        return AgentWorker(agent)
    if isinstance(agent, Tool):
        return ToolWorker(agent, agent.name)
    if hasattr(agent, "describe") and hasattr(agent, "limits"):
        raise BadInput(f"a {type(agent).__name__} runs whole tasks, and cannot be a state's agent")
    function = _function_of(agent)
    if side_effect_free or getattr(agent, "side_effect_free", False) is True:
        return HarmlessFunction(function, name_of(agent), getattr(agent, "tools", ()))
    return WritingFunction(function, name_of(agent), place)


def hook_of(hook: Any) -> ToolWorker:
    if isinstance(hook, Tool):
        return ToolWorker(hook, hook.name)
    name = name_of(hook)
    return WritingFunction(_function_of(hook), name, name.strip("<>"), is_hook=True)


def _function_of(given: Any) -> Function:
    function: Function = getattr(given, "execute", given)
    if inspect.isclass(given):
        raise BadInput(f"{given.__name__} is a class; give an instance of it")
    if not callable(function):
        raise BadInput(f"{given!r} is no ar.Agent, tool or function, and has no `execute`")
    try:
        signature_of(function).bind({})
    except TypeError:
        raise BadInput(f"{name_of(given)} must take one argument, the data") from None
    return function
