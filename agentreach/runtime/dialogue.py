"""The main thread of a task whose work is done in other threads: what the user says and is told."""

from collections.abc import Iterable, Iterator
from itertools import count

from agentreach.protocol.messages import Message
from agentreach.runtime.agent import Agent
from agentreach.runtime.context.clock import turn_clock
from agentreach.runtime.loop import Conversation, wants_answer
from agentreach.runtime.questions import tell
from agentreach.runtime.run import Run
from agentreach.state.journal import Journal
from agentreach.tools.declaration import Tool
from agentreach.tracing.transcript import Transcript

RECENT_MESSAGES = 7
_REQUEST = "request:"


def latest_request(journal: Journal) -> int:
    """The number of the request that a task has got to, from 1."""
    return next(number for number in count(1) if not journal.latest(f"{_REQUEST}{number + 1}"))


class Dialogue:
    def __init__(self, run: Run, tools: Iterable[Tool] = ()) -> None:
        """`tools` are those of the agents that it may delegate to."""
        self.run = run
        self._transcript = Transcript(run.task_id, run.batch)
        self._is_timed = any(run.gateway.contract(tool).fresh_for for tool in tools)
        self._heard = self._requests = 0
        self._clock: float | None = None
        self._delegates: dict[str, tuple[Conversation, int]] = {}
        """By thread: the conversation, and how many of the messages here it has had."""

    @property
    def recent(self) -> list[Message]:
        """The latest messages, from a turn of the user's on."""
        messages = self._transcript.messages[-RECENT_MESSAGES:]
        first = next(index for index, message in enumerate(messages) if message.role == "user")
        return messages[first:]

    def thread(self, name: str) -> str:
        """A thread's name for the current request. A second request gets `name@2`."""
        return name if self._requests == 1 else f"{name}@{self._requests}"

    def requests(self) -> Iterator[Message]:
        """Each turn that is neither history nor the answer to a question."""
        turns = self.run.turns
        while self._heard < len(turns):
            is_request = wants_answer(turns, self._heard)
            turn = self._hear()
            if is_request:
                self._requests += 1
                if self._requests > 1:
                    self.run.journal.offer(f"{_REQUEST}{self._requests}", True)
                yield turn

    def answer_to(self, question: str, thread: str) -> Message | None:
        """Put a question to the user. None means that they have not answered yet."""
        tell(self.run, Transcript(self.run.task_id, self.run.batch, thread), _said(question))
        self.say(question)
        while self._heard < len(self.run.turns):
            if (turn := self._hear()).role == "user":
                return turn
        return None

    def say(self, text: str) -> None:
        """Repeat what another thread came to. As a copy, it never becomes a turn of a case."""
        tell(self.run, self._transcript, _said(text), copied=True)

    async def delegate(self, agent: Agent, thread: str) -> str:
        """Have an agent answer, after it has caught up on what was said without it."""
        messages = self._transcript.messages
        conversation, had = self._delegates.get(thread) or (
            Conversation(agent, self.run, thread),
            0,
        )
        for message in messages[had:]:
            conversation.hear(message, self._clock)
        self.say(answer := await conversation.answer())
        self._delegates[thread] = conversation, len(messages)
        return answer

    def _hear(self) -> Message:
        turn = self.run.turns[self._heard]
        self._clock = turn_clock(self.run, "", self._heard) if self._is_timed else None
        self._heard += 1
        fields = {} if self._clock is None else {"clock": self._clock}
        tell(self.run, self._transcript, turn, **fields)
        return turn


def _said(text: str) -> Message:
    return Message("assistant", text)
