"""Settle a graph's slots: from the request, from a default, or by asking the user."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from agentreach.models import Model
from agentreach.protocol.canonical import plain
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import ErrorCode
from agentreach.protocol.messages import Message
from agentreach.protocol.stops import TaskFailed, Waiting
from agentreach.runtime.dialogue import Dialogue
from agentreach.runtime.graphs.graph import REQUEST, Graph
from agentreach.runtime.graphs.slots import NO_DEFAULT, Slot
from agentreach.runtime.questions import ANY_OBJECT, ask_for_json_or_none

MOST_ASKINGS = 3
LEAVE_OUT = "Give only the values that the user has stated, exactly as stated. Never guess one."


def listed(slots: Sequence[Slot]) -> str:
    return json.dumps({slot.name: slot.schema for slot in slots}, ensure_ascii=False)


class Filling:
    def __init__(
        self, graph: Graph, dialogue: Dialogue, request: Message, model: Model | None
    ) -> None:
        self._graph, self._dialogue, self._model = graph, dialogue, model
        self._request = request
        self._vault = dialogue.run.vault
        self.thread = dialogue.thread(graph.name)
        self.values: dict[str, Any] = {REQUEST: request.text}

    @property
    def open(self) -> list[Slot]:
        return [slot for slot in self._graph.slots if slot.name not in self.values]

    async def begin(self, found: dict[str, Any] | None) -> None:
        """Settle the required slots. `found` is what matching has already read in the request."""
        if found is None and self.open:
            found = self._as_json()
        if found is None and self.open:
            found = await self._extract(f"{self.thread}:slots", self._dialogue.recent)
        problems = self._take(found or {})
        for slot in self.open:
            # A value that was given and is wrong must not turn into the default.
            if slot.name in problems and slot.name not in self.values:
                await self.ask(slot, problem=problems[slot.name])
            if slot.default is not NO_DEFAULT and slot.name not in self.values:
                self.values |= self._vault.value({slot.name: plain(slot.default)})
        for slot in self.open:
            if slot.required and slot.name not in self.values:
                await self.ask(slot)

    async def ask(self, slot: Slot, also: Collection[Any] = (), problem: str = "") -> None:
        """Raises `Waiting`, with the needs in `also`, until the user has given a usable answer."""
        for asking in range(MOST_ASKINGS):
            question = self._vault.text(f"{problem} {slot.question}".lstrip())
            thread = f"{self.thread}:{slot.name}/{asking}"
            if (answer := self._dialogue.answer_to(question, thread)) is None:
                asked = {"kind": "question", "slot": slot.name, "reason": question}
                raise Waiting(asked | {"question": self._vault.restore(question)}, *also)
            problem = await self._read_answer(slot, question, answer, f"{thread}/reading")
            if not problem:
                return
        reason = f"no usable {slot.name} after asking {MOST_ASKINGS} times. {problem}"
        raise TaskFailed(ErrorCode.ERR_DATA_INVALID, reason)

    async def _read_answer(self, slot: Slot, question: str, answer: Message, thread: str) -> str:
        """What is wrong with the answer, if anything."""
        if self._model:
            said = Message("user", f"Question: {question}\nAnswer: {answer.text}")
            found = await self._extract(thread, [said])
        else:
            found = {slot.name: answer.text.strip()}
            if slot.schema.get("type") in ("array", "object"):
                with suppress(ValueError, RecursionError):
                    found[slot.name] = plain(json.loads(answer.text))
        problems = self._take(found)
        return "" if slot.name in self.values else problems.get(slot.name, "I did not catch that.")

    def _as_json(self) -> dict[str, Any] | None:
        """A program's request is a JSON object of slots, and needs no model."""
        try:
            found = plain(json.loads(self._request.text))
        except ValueError, RecursionError:
            return None
        if not isinstance(found, dict):
            return None
        names = [slot.name for slot in self._graph.slots]
        for name in found:
            if name not in names:
                problem = f"{self._graph.name} has no slot {name!r}; {suggest(name, names)}"
                raise TaskFailed(ErrorCode.ERR_DATA_INVALID, problem)
        return found

    async def _extract(self, thread: str, messages: Sequence[Message]) -> dict[str, Any]:
        if self._model is None:
            return {}
        instructions = f"Find these values, by name: {listed(self.open)}\n{LEAVE_OUT}"
        asked = (self._dialogue.run, thread, self._model, instructions, messages)
        return await ask_for_json_or_none(*asked, ANY_OBJECT) or {}

    def _take(self, found: dict[str, Any]) -> dict[str, str]:
        """Settle the slots that have a usable value, and say what is wrong with the others."""
        problems = {}
        for slot in self.open:
            if found.get(slot.name) not in (None, ""):
                try:
                    self.values[slot.name] = slot.accept(found[slot.name], self._vault)
                except ValueError as error:
                    problems[slot.name] = f"{error}."
        return problems
