"""The one gateway that every tool call passes: permission, arguments, approval, mode, retries."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from agentreach.privacy.redactor import PSEUDONYM
from agentreach.protocol.canonical import canonical_json
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.failures import classify
from agentreach.protocol.messages import ToolCall
from agentreach.tools.approvals import require_approval
from agentreach.tools.calls import TaskScope, ValidCall
from agentreach.tools.declaration import Contract, Tool
from agentreach.tools.invocation import call_users_function
from agentreach.tools.parameters import InvalidArguments, schema_defaults
from agentreach.tools.recording import Playback, Recording
from agentreach.tools.results import FOUND_NOTHING, STUB, Result
from agentreach.tools.writes import Writer

Tools = Mapping[str, Tool]


class Gateway:
    """Serves one task. Calls come in redacted, and results go out redacted."""

    def __init__(self, task: TaskScope, recording: Recording | None) -> None:
        self._task = task
        self._recording = recording or Recording()
        self._playbacks: dict[str, Playback] = {}

    @cached_property
    def _writer(self) -> Writer:
        return Writer(self._task)

    def contract(self, tool: Tool) -> Contract:
        return self._task.policy.contract(tool.name, tool.contract)

    def offered(self, tools: Tools) -> list[Tool]:
        """The tools that this task's user may call."""
        task = self._task
        return [
            tool for tool in tools.values() if task.policy.admits(task.user, self.contract(tool))
        ]

    async def answer(self, call: ToolCall, step: str, tools: Tools, reason: str = "") -> Result:
        """Raises `Waiting` when the call needs a person."""
        result = await self._answer(call, step, tools, reason)
        return result.redacted(self._task.vault)

    def skip(self, call: ToolCall, tools: Tools, step: str = "") -> None:
        """Move past a call that was answered before a resume or a fork."""
        if self._task.mode != "live":
            self._take_recorded(call, tools.get(call.name), step)

    def has_sent(self, step: str) -> bool:
        """Whether a write of this step took effect in an earlier run, or may have."""
        return self._task.mode == "live" and self._writer.unfinished(step) is not None

    async def _answer(self, call: ToolCall, step: str, tools: Tools, reason: str) -> Result:
        task, tool = self._task, tools.get(call.name)
        live = task.mode == "live"
        if tool is None:
            # An agent with no tool code at all can still be replayed on imported cases.
            if not live and not tools:
                return self._take_recorded(call, None, step) or self._miss(call, None)
            known = suggest(call.name, [tool.name for tool in self.offered(tools)])
            problem = f"There is no tool named {call.name!r}; {known}"
            return self._refuse(step, ErrorCode.ERR_TOOL_UNKNOWN, problem)
        contract = self.contract(tool)
        if not task.policy.admits(task.user, contract):
            problem = f"This user may not use {call.name}. Do not try it again; tell the user."
            return self._refuse(step, ErrorCode.ERR_PERMISSION_DENIED, problem)
        # The recording comes before validation, since a pseudonym is not a valid email address.
        recorded = None if live else self._take_recorded(call, tool, step)
        if recorded and contract.effect == "read":
            return recorded
        try:
            valid = self._validate(call, step, tool, contract, reason)
        except InvalidArguments as error:
            problem = (
                f"The arguments of {call.name} are not valid: {error}. Correct them and retry."
            )
            return recorded or self._refuse(step, ErrorCode.ERR_DATA_INVALID, problem)
        if not live:
            return await self._answer_without_writing(call, valid, recorded)
        if contract.effect == "write":
            return await self._writer.write(valid)
        return await require_approval(valid) or await self._read(valid)

    def _refuse(self, step: str, code: ErrorCode, problem: str) -> Result:
        """Permissions or tools can change while a write's outcome is open. It must not be lost."""
        if self.has_sent(step):
            return self._writer.report(step)
        return Result.refusal(code, problem)

    def _validate(
        self, call: ToolCall, step: str, tool: Tool, contract: Contract, reason: str
    ) -> ValidCall:
        if call.broken_args is not None:
            raise InvalidArguments("they are not a JSON object")
        args = self._task.vault.restore(call.args)
        unknown = PSEUDONYM.search(str(args))
        live = self._task.mode == "live"
        if unknown and live and contract.effect == "write":
            raise InvalidArguments(f"{unknown[0]} is not a placeholder from this conversation")
        try:
            keywords, args = tool.parameters.validate(args)
        except InvalidArguments:
            if live or not unknown:
                raise
            keywords = args
        return ValidCall(self._task, step, tool, contract, keywords, args, reason)

    async def _read(self, call: ValidCall) -> Result:
        attempts = 0
        while True:
            attempts += 1
            try:
                async with call.slot:
                    result = Result.of(await call.invocation().run(call.contract.timeout))
            except Exception as error:
                failure = classify(error)
                if await call.back_off(failure, attempts):
                    continue
                result = Result(code=failure.code, error=failure.message)
            result.attempts = attempts
            return _saying_if_empty(result)

    async def _answer_without_writing(
        self, call: ToolCall, valid: ValidCall, result: Result | None
    ) -> Result:
        recording, is_write = self._recording, valid.contract.effect == "write"
        if is_write and not result and (repeat := self._writer.repeat(valid)):
            return repeat
        if not result and call.name in recording.stubs:
            result = await self._stub(valid)
        if is_write:
            if not result and recording.stub_writes:
                result = Result(note=STUB, answered_by="stub")
            if result and not result.code:
                self._writer.pretend(valid, result)
        elif not result and self._may_read_live(valid):
            result = await self._read(valid)
        return result or self._miss(call, valid.tool)

    def _may_read_live(self, call: ValidCall) -> bool:
        allowed = self._recording.live_reads
        return (
            (allowed is None or call.tool.name in allowed)
            # Nobody can be asked here, and a pseudonym would look up the wrong thing.
            and not call.contract.needs_approval
            and not PSEUDONYM.search(str(call.args))
        )

    async def _stub(self, call: ValidCall) -> Result:
        stub = self._recording.stubs[call.tool.name]
        if callable(stub):
            stub = await call_users_function(stub, call.context(), call.contract.timeout)
        return replace(Result.of(stub), answered_by="stub")

    def _take_recorded(self, call: ToolCall, tool: Tool | None, step: str) -> Result | None:
        if call.broken_args is not None:
            return None
        playback, signature = self._playback(call.name, tool), _signature(call, tool)
        # Threads run in no fixed order, so each takes its own results, if it has any.
        own = _in_thread(step.rpartition("#")[0], signature)
        result = playback.take(own if playback.times_recorded(own) else signature)
        if result is None:
            return None
        result = replace(result, answered_by=self._recording.answered_by)
        return _saying_if_empty(result) if tool and tool.contract.effect == "read" else result

    def _playback(self, name: str, tool: Tool | None) -> Playback:
        if name not in self._playbacks:
            redact = self._task.vault.call
            signed = [
                (_signature(redact(call), tool), result)
                for call, result in self._recording.calls
                if call.name == name
            ]
            signed += [(_in_thread(r.thread, signature), r) for signature, r in signed if r.thread]
            self._playbacks[name] = Playback(signed)
        return self._playbacks[name]

    def _miss(self, call: ToolCall, tool: Tool | None) -> Result:
        asked = f"{call.name}({canonical_json(call.args)})"
        if times := self._playback(call.name, tool).times_recorded(_signature(call, tool)):
            problem = f"{asked} was called more often than the {times} time(s) recorded"
        else:
            problem = f"the recording lacks {asked}"
            others = [other for other, _ in self._recording.calls if other.name == call.name]
            if others:
                problem += f"; it has {call.name}({canonical_json(others[0].args)})"
        return Result.refusal(ErrorCode.ERR_NOT_RECORDED, problem)


def _signature(call: ToolCall, tool: Tool | None) -> str:
    """Leaving an argument out is the same call as giving its default."""
    defaults = schema_defaults(tool.parameters.schema) if tool else {}
    return canonical_json(defaults | call.args)


def _in_thread(thread: str, signature: str) -> str:
    return f"{thread}\n{signature}"


def _saying_if_empty(result: Result) -> Result:
    if result.is_empty:
        result.note = FOUND_NOTHING
    return result
