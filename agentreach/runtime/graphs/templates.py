"""Match a request to a graph and carry it out, or else leave it to free planning."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from agentreach.models import Model, resolve_model
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message
from agentreach.protocol.stops import Waiting
from agentreach.runtime.agent import Agent
from agentreach.runtime.assignment import check_name
from agentreach.runtime.dialogue import Dialogue
from agentreach.runtime.engine import outline_note
from agentreach.runtime.graphs.execution import Execution
from agentreach.runtime.graphs.filling import LEAVE_OUT, Filling, listed
from agentreach.runtime.graphs.graph import Graph
from agentreach.runtime.graphs.references import as_words
from agentreach.runtime.options import require
from agentreach.runtime.questions import ask_for_json_or_none, tell
from agentreach.runtime.run import Run
from agentreach.runtime.teams import Member, Team
from agentreach.tracing.transcript import Transcript

NO_MATCH = "none"
_INSTRUCTIONS = (
    "Pick the template that does all that the user's last message asks for, and nothing that it "
    f'does not. If there is no such template, pick "{NO_MATCH}". Say how sure you are, from 0 to '
    f"1, and fill in the template's slots. {LEAVE_OUT}\n\n"
)


@dataclass(frozen=True, eq=False)
class Templates(Team):
    """Matches each request to one of `graphs`, or else hands it to `fallback`."""

    name: str
    graphs: Sequence[Graph]
    fallback: Agent
    """Plans freely when no graph fits."""
    _: KW_ONLY
    model: str | Model | None = None
    """The one that matches and finds slots, by default the fallback's. A cheap one will do."""
    min_confidence: float = 0.7

    def __post_init__(self) -> None:
        check_name("the name of a set of templates", self.name)
        require("a list", self.name, graphs=self.graphs)
        require("a number", self.name, min_confidence=self.min_confidence)
        object.__setattr__(self, "graphs", tuple(self.graphs))
        if not (self.graphs and all(isinstance(graph, Graph) for graph in self.graphs)):
            raise BadInput(f"the templates of {self.name} must be one ar.Graph or more")
        if not isinstance(self.fallback, Agent):
            raise BadInput(f"the fallback of {self.name} must be an ar.Agent")
        names = [NO_MATCH, *(graph.name for graph in self.graphs)]
        for graph in self.graphs:
            if names.count(graph.name) > 1:
                raise BadInput(f"{self.name} already has a template named {graph.name!r}")
            if not graph.description:
                raise BadInput(f"the graph {graph.name} needs a description to be matched on")
        if not 0 <= self.min_confidence <= 1:
            raise BadInput(f"min_confidence is from 0 to 1, not {self.min_confidence!r}")
        _ = self.picker

    @cached_property
    def picker(self) -> Model:
        return resolve_model(self.model or self.fallback.chat_model)

    @cached_property
    def members(self) -> list[Member]:
        return [self.fallback, *self.graphs]

    @property
    def settings(self) -> Any:
        return [self.name, self.min_confidence]

    async def execute(self, run: Run) -> Any:
        dialogue, output = Dialogue(run, self.fallback.tools), None
        for request in dialogue.requests():
            thread = dialogue.thread(f"{self.name}:match")
            match = await self._match(dialogue, thread) or {}
            graph = next((g for g in self.graphs if g.name == match.get("template")), None)
            facts: Any = {"template": graph and graph.name, "confidence": match.get("confidence")}
            if graph and match["confidence"] >= self.min_confidence:
                run.queue_note("matched", note_id=thread, **facts)
                run.trace(outline_note(graph, run, f"outline:{graph.name}"))
                filling = Filling(graph, dialogue, request, self.picker)
                output = await _fulfil(graph, dialogue, filling, match.get("slots", {}))
            else:
                why = "low confidence" if graph else "no match" if match else "unreadable match"
                home = f"{self.name}:free"
                facts |= {"reason": why, "request": request.text, "to": home}
                run.queue_note("free_planning", note_id=thread, **facts)
                output = await dialogue.delegate(self.fallback, home)
        return output

    async def _match(self, dialogue: Dialogue, thread: str) -> Any:
        instructions, schema = self._question
        asked = (dialogue.run, thread, self.picker, instructions, dialogue.recent)
        return await ask_for_json_or_none(*asked, schema)

    @cached_property
    def _question(self) -> tuple[str, dict[str, Any]]:
        lines = [f"{g.name}: {g.description}\nIts slots: {listed(g.slots)}" for g in self.graphs]
        properties = {
            "template": {"type": "string", "enum": [*(g.name for g in self.graphs), NO_MATCH]},
            "confidence": {"type": "number", "minimum": 0, "maximum": 1},
            "slots": {"type": "object"},
        }
        schema = {"type": "object", "properties": properties, "required": list(properties)[:2]}
        return _INSTRUCTIONS + "\n\n".join(lines), schema


async def carry_out(graph: Graph, run: Run) -> Any:
    """A graph that is run by itself takes every request."""
    dialogue, output = Dialogue(run), None
    for request in dialogue.requests():
        output = await _fulfil(graph, dialogue, Filling(graph, dialogue, request, graph.chat_model))
    return output


async def _fulfil(
    graph: Graph, dialogue: Dialogue, filling: Filling, found: dict[str, Any] | None = None
) -> Any:
    run = dialogue.run
    await filling.begin(found)
    execution = Execution(graph, run, filling.thread, filling.values)
    while not await execution.advance():
        waiting = Waiting(*execution.waits)
        slot = next((slot for slot in filling.open if slot.name in execution.wanted), None)
        # A replay has no waits, and must meet the questions in the same order. So a question is
        # held back while a node behind a wait might yet want an earlier one.
        if slot is None or (waiting.needs and slot is not filling.open[0]):
            raise waiting
        await filling.ask(slot, waiting.needs)
    output = run.vault.value(execution.output())
    said = Message("assistant", as_words(output))
    tell(run, Transcript(run.task_id, run.batch, filling.thread), said)
    dialogue.say(said.text)
    return output
