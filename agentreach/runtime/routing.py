"""Send each request to an agent that has only the tools of the data domains it touches."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from agentreach.models import Model, resolve_model
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.runtime.agent import Agent
from agentreach.runtime.assignment import check_name
from agentreach.runtime.dialogue import Dialogue
from agentreach.runtime.lint import MOST_TOOLS
from agentreach.runtime.options import require
from agentreach.runtime.questions import ask_for_json_or_none
from agentreach.runtime.run import Run
from agentreach.runtime.teams import Team

_INSTRUCTIONS = "Name every data domain that the user's last message needs, and no other.\n\n"


@dataclass(frozen=True, eq=False)
class Router(Team):
    """Has a model pick the data domains of each turn, and hands the turn to their agent."""

    name: str
    general: Agent
    """It takes a request of several domains, with only their tools and those of no domain."""
    domains: Mapping[str, str]
    """What each domain is about, by the name that its tools declare."""
    _: KW_ONLY
    agents: Mapping[str, Agent] = field(default_factory=dict)
    """Sub-agents by domain. Any other domain gets the general agent with its tools."""
    model: str | Model | None = None
    """The one that picks, by default the general agent's. A cheap one will do."""

    def __post_init__(self) -> None:
        check_name("a router's name", self.name)
        if not (isinstance(self.domains, Mapping) and self.domains):
            raise BadInput(f"the router {self.name} needs domains, as {{name: what it is about}}")
        require("a dict", f"the router {self.name}", agents=self.agents)
        if not all(isinstance(agent, Agent) for agent in [self.general, *self.agents.values()]):
            raise BadInput(f"the agents of the router {self.name} must each be an ar.Agent")
        declared = {tool.contract.domain for tool in self.general.tools}
        for domain in [*self.agents, *filter(None, declared)]:
            if domain not in self.domains:
                known = suggest(domain, list(self.domains))
                raise BadInput(f"the router {self.name} lacks the domain {domain!r}; {known}")
        for domain, agent in self._sub_agents.items():
            if domain not in declared and domain not in self.agents:
                raise BadInput(f"no tool declares domain={domain!r}, and it has no sub-agent")
            if (count := len(agent.tools_by_name)) > MOST_TOOLS:
                raise BadInput(
                    f"the sub-agent for {domain} would have {count} tools, and past {MOST_TOOLS} "
                    "models choose worse. Split the domain."
                )
        _ = self.picker

    @cached_property
    def picker(self) -> Model:
        return resolve_model(self.model or self.general.chat_model)

    @cached_property
    def members(self) -> list[Agent]:
        return [self.general, *self.agents.values()]

    @property
    def settings(self) -> Any:
        declared = [tool.contract.domain for tool in self.general.tools]
        return [self.name, self.domains, list(self.agents), declared]

    @cached_property
    def _sub_agents(self) -> dict[str, Agent]:
        return {name: self.agents.get(name) or self._limited_to([name]) for name in self.domains}

    def agent_for(self, domains: Sequence[str]) -> Agent:
        return self._sub_agents[domains[0]] if len(domains) == 1 else self._limited_to(domains)

    def _limited_to(self, domains: Sequence[str]) -> Agent:
        tools = [tool for tool in self.general.tools if tool.contract.domain in (None, *domains)]
        tools += [
            tool for name in domains if name in self.agents for tool in self.agents[name].tools
        ]
        return self.general.but(tools={tool.name: tool for tool in tools}.values())

    async def execute(self, run: Run) -> str:
        dialogue, answer = Dialogue(run, self.tools_by_name.values()), ""
        for _ in dialogue.requests():
            thread = dialogue.thread(f"{self.name}:route")
            picked = await self._pick(dialogue, thread)
            # Left without a choice, the general agent has every tool, as if there were no router.
            domains = [name for name in self.domains if name in picked or not picked]
            agent, home = self.agent_for(domains), f"{self.name}/{'+'.join(domains)}"
            run.queue_note("routed", note_id=thread, domains=picked, agent=agent.name, to=home)
            answer = await dialogue.delegate(agent, home)
        return answer

    async def _pick(self, dialogue: Dialogue, thread: str) -> list[str]:
        listed = "\n".join(f"{name}: {about}" for name, about in self.domains.items())
        names = {"type": "array", "items": {"type": "string", "enum": list(self.domains)}}
        schema = {"type": "object", "properties": {"domains": names}, "required": ["domains"]}
        asked = (dialogue.run, thread, self.picker, _INSTRUCTIONS + listed, dialogue.recent)
        answer = await ask_for_json_or_none(*asked, schema | {"additionalProperties": False})
        return sorted(set(answer["domains"])) if answer else []
