"""The agent loop."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from agentreach.privacy.redactor import Redactor
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.events import StepEvent
from agentreach.protocol.messages import Message, ToolDefinition
from agentreach.protocol.stops import TaskFailed
from agentreach.runtime.actions import act
from agentreach.runtime.agent import Agent
from agentreach.runtime.context.clock import turn_clock
from agentreach.runtime.context.shelf import PAGER
from agentreach.runtime.context.window import Window
from agentreach.runtime.decisions import Question, decide, describe_models, final_text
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
        self._window = Window(run, self._transcript, agent.budget, agent.tools_by_name)
        self.shelf = self._window.shelf
        self._question = Question(
            agent.chat_model, preamble_for(agent, run), "agent", agent.output_schema
        )

    async def hold(self, turns: Sequence[Message], prefix: Sequence[StepEvent] = ()) -> str:
        """Answer each of the user's turns, and return the last answer.

        A fork first takes over the steps in `prefix`.
        """
        answer, thread = "", self._transcript.thread
        if prefix:
            self._take_over(prefix)
            answer = await self.answer()
        for index, turn in enumerate(turns):
            self.hear(turn, turn_clock(self._run, thread, index) if self.shelf.is_timed else None)
            if wants_answer(turns, index):
                answer = await self.answer()
        return answer

    async def answer(self) -> str:
        run, transcript, window = self._run, self._transcript, self._window
        tools = self._agent.tools_by_name
        for _ in range(self._agent.max_steps):
            await window.tidy(self._question.preamble)
            decision = await decide(run, transcript, self._asking())
            window.add(decision, said := message_of(decision))
            cut_off = decision.get("stop_reason") in ("length", "error", "refusal")
            if calls := said.tool_calls:
                for result in await act(
                    run, transcript, calls, tools, said.text, cut_off=cut_off, shelf=self.shelf
                ):
                    window.add(result)
            elif decision.get("stop_reason") != "pause":
                return final_text(decision)
        reason = f"stopped at the limit of {self._agent.max_steps} decisions (max_steps)"
        raise TaskFailed(ErrorCode.ERR_STEP_LIMIT, reason)

    def hear(self, turn: Message, clock: float | None = None) -> None:
        event = self._transcript.message(turn, time.time())
        if clock is not None:
            event["clock"] = clock
        self._window.add(event, turn)
        self._run.tell(event)

    def _asking(self) -> Question:
        preamble = self._question.preamble
        if self.shelf.is_open and preamble.tools[-1:] != (PAGER,):
            self._question.preamble = Preamble.of(preamble.instructions, [*preamble.tools, PAGER])
        return self._question

    def _take_over(self, prefix: Sequence[StepEvent]) -> None:
        for event in prefix:
            self._window.add(event)
            self._run.trace(event)
            self._run.steps.append(event)


def wants_answer(turns: Sequence[Message], index: int) -> bool:
    """A turn that comes with its own reply is an example, or earlier history."""
    has_reply = index + 1 < len(turns) and turns[index + 1].role == "assistant"
    return turns[index].role == "user" and not has_reply


def describe(agent: Agent, run: Run) -> dict[str, Any]:
    preamble = preamble_for(agent, run)
    return describe_models(run, agent.models) | {
        "prompt_version": preamble.instructions_hash,
        "tools_version": preamble.tools_hash,
        "code_version": agent.code_version,
    }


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
