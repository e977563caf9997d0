"""The agent loop."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from agentreach.privacy.redactor import Redactor
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.events import Decided, StepEvent
from agentreach.protocol.messages import Message, ToolDefinition
from agentreach.protocol.stops import TaskFailed
from agentreach.runtime.actions import act
from agentreach.runtime.agent import Agent
from agentreach.runtime.decisions import Question, decide, require_price
from agentreach.runtime.run import Run
from agentreach.tools.declaration import Tool
from agentreach.tools.results import DATA_NOTICE
from agentreach.tracing.transcript import Preamble, Transcript, message_of


class Conversation:
    """One agent's thread within a task."""

    def __init__(self, agent: Agent, run: Run, thread: str = "") -> None:
        self._agent = agent
        self._run = run
        self._transcript = Transcript(run.task_id, run.batch, thread)
        self._question = Question(
            agent.chat_model, preamble_for(agent, run), "agent", agent.output_schema
        )

    async def hold(self, turns: Sequence[Message], prefix: Sequence[StepEvent] = ()) -> str:
        """Answer each of the user's turns, and return the last answer.

        A fork first takes over the steps in `prefix`.
        """
        answer = ""
        if prefix:
            self._take_over(prefix)
            answer = await self._answer()
        for turn, following in zip(turns, [*turns[1:], None], strict=False):
            self._hear(turn)
            # A turn that comes with its own reply is an example, or earlier history.
            if turn.role == "user" and not (following and following.role == "assistant"):
                answer = await self._answer()
        return answer

    async def _answer(self) -> str:
        run, transcript, tools = self._run, self._transcript, self._agent.tools_by_name
        for _ in range(self._agent.max_steps):
            decision = await decide(run, transcript, self._question)
            transcript.add(decision, said := message_of(decision))
            cut_off = decision.get("stop_reason") == "length"
            if said.tool_calls:
                calls = said.tool_calls
                for result in await act(run, transcript, calls, tools, said.text, cut_off=cut_off):
                    transcript.add(result)
            elif decision.get("stop_reason") != "pause":
                return _final_text(decision)
        reason = f"stopped at the limit of {self._agent.max_steps} decisions (max_steps)"
        raise TaskFailed(ErrorCode.ERR_STEP_LIMIT, reason)

    def _hear(self, turn: Message) -> None:
        event = self._transcript.message(turn, time.time())
        self._transcript.add(event, turn)
        self._run.tell(event)

    def _take_over(self, prefix: Sequence[StepEvent]) -> None:
        for event in prefix:
            self._transcript.add(event)
            self._run.trace(event)
            self._run.steps.append(event)
            for call in self._transcript.messages[-1].tool_calls:
                self._run.gateway.skip(call, self._agent.tools_by_name)


def _final_text(decision: Decided) -> str:
    stop_reason = decision.get("stop_reason")
    if stop_reason in ("length", "error"):
        reason = "the model's answer was cut off, by its token limit or by its provider"
        raise TaskFailed(ErrorCode.ERR_REPLY_CUT_OFF, reason)
    if not decision["text"].strip():
        what = "refused to answer" if stop_reason == "refusal" else "gave an empty reply"
        raise TaskFailed(ErrorCode.ERR_PROTOCOL_VIOLATION, f"the model {what}")
    return decision["text"]


def describe(agent: Agent, run: Run) -> dict[str, Any]:
    require_price(run, agent.chat_model)
    preamble = preamble_for(agent, run)
    described: dict[str, Any] = {
        "model": agent.chat_model.name,
        "prompt_version": preamble.instructions_hash,
        "tools_version": preamble.tools_hash,
        "code_version": agent.code_version,
    }
    if getattr(agent.chat_model, "synthetic", False):
        described["attributes"] = {"synthetic": True}
    return described


def preamble_for(agent: Agent, run: Run) -> Preamble:
    """The instructions, and the tools that the task's user may call."""
    offered = tuple(run.gateway.offered(agent.tools_by_name))
    preamble, real_values = _preamble(agent.instructions, offered, run.parts.redactor)
    run.vault.learn(real_values)
    return preamble


@lru_cache(maxsize=256)
def _preamble(
    instructions: str, tools: tuple[Tool, ...], redactor: Redactor
) -> tuple[Preamble, dict[str, str]]:
    vault = redactor.vault()
    definitions = [
        ToolDefinition(
            tool.name, vault.text(tool.description), vault.schema(tool.parameters.schema)
        )
        for tool in tools
    ]
    return Preamble.of(
        with_notice(vault.text(instructions), bool(tools)), definitions
    ), vault.unsaved


def with_notice(instructions: str, has_tools: bool) -> str:
    return f"{instructions}\n\n{DATA_NOTICE}".lstrip() if has_tools else instructions
