"""An agent: a model, its instructions and its tools."""

from collections.abc import Iterable
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cached_property
from typing import Any

from agentreach.models import Model, resolve_model
from agentreach.protocol.canonical import fingerprint, plain
from agentreach.protocol.errors import BadInput
from agentreach.runtime.context.budget import DEFAULT_BUDGET, Budget
from agentreach.runtime.limits import NO_LIMITS, Limits
from agentreach.tools.declaration import READ_PAGE, Tool
lazy from agentreach.runtime.loop import Conversation, describe
lazy from agentreach.runtime.run import Run
lazy from agentreach.runtime.versions import code_version


@dataclass(frozen=True, eq=False)
class Agent:
    """A model, instructions and tools. It holds no state, so it serves any number of tasks."""

    name: str
    model: str | Model
    """A name such as `openai:gpt-4.1`, or a model object."""
    instructions: str = field(default="", repr=False)
    tools: Iterable[Tool] = ()
    max_steps: int = 20
    """Decisions for each turn of the user's."""
    max_tokens: int | None = None
    """Input and output tokens for the whole task."""
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    """Working time for the whole task. Waiting for a person does not count."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that the model is asked to give its answer in."""
    version: str | None = None
    """Recorded as `code_version`, in place of the hash of the tools' source."""
    budget: Budget | None = field(default=DEFAULT_BUDGET, repr=False)
    """How much the model is sent. With None, it gets every message and every result whole."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "tools", tuple(self.tools))
        for tool in self.tools:
            if not isinstance(tool, Tool):
                name = getattr(tool, "__name__", tool)
                raise BadInput(f'{name} is not a tool: declare it with @ar.tool(effect="...")')
        names = [tool.name for tool in self.tools]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise BadInput(f"the agent {self.name} has two tools named {min(repeated)}")
        if not isinstance(self.max_steps, int) or self.max_steps < 1:
            raise BadInput(f"max_steps must be a whole number above 0, not {self.max_steps!r}")
        if not isinstance(self.budget, Budget | None):
            raise BadInput(f"a budget is an ar.Budget, or None for none, not {self.budget!r}")
        if self.budget and READ_PAGE in names:
            raise BadInput(f"the context budget has a tool named {READ_PAGE}; rename yours")
        # Found now, so that a mistake shows where it was made.
        _ = self.chat_model, self.limits

    def but(self, **changes: Any) -> Agent:
        """A copy with some fields changed: `agent.but(instructions=new)`."""
        return replace(self, **changes)

    @cached_property
    def chat_model(self) -> Model:
        return resolve_model(self.model)

    @cached_property
    def models(self) -> list[Model]:
        summariser = self.budget and self.budget.summarising_model
        return [self.chat_model, summariser] if summariser else [self.chat_model]

    @cached_property
    def limits(self) -> Limits:
        return limits_of(self.max_tokens, self.max_cost_usd, self.max_seconds)

    @cached_property
    def tools_by_name(self) -> dict[str, Tool]:
        return {tool.name: tool for tool in self.tools}

    @cached_property
    def code_version(self) -> str:
        functions = [tool.function for tool in self.tools]
        if stand_in := getattr(self.chat_model, "function", None):
            functions.append(stand_in)
        return self.version or code_version(functions)

    @cached_property
    def fingerprint(self) -> str:
        options = model_identity(self.chat_model)
        tools = [tool.definition for tool in self.tools]
        parts = [self.name, options, self.instructions, tools, self.code_version, self.max_steps]
        cuts = [
            [t.contract.fields, t.contract.most_items, t.contract.fresh_for] for t in self.tools
        ]
        budget = self.budget and replace(self.budget, summariser=None)
        helpers = [model_identity(model) for model in self.models[1:]]
        return fingerprint(plain([*parts, self.limits, self.output_schema, budget, cuts, helpers]))

    def describe(self, run: Run) -> dict[str, Any]:
        return describe(self, run)

    async def execute(self, run: Run) -> Any:
        return await Conversation(self, run).hold(run.turns)


def limits_of(tokens: int | None, cost_usd: float | None, seconds: float | None) -> Limits:
    """With none set, this is `NO_LIMITS` itself, which spares every step the metering."""
    limits = Limits(tokens, cost_usd, seconds)
    return NO_LIMITS if limits == NO_LIMITS else limits


def model_identity(model: Model) -> str:
    """Its name with its options, for a fingerprint."""
    return repr(model) if is_dataclass(model) else model.name
