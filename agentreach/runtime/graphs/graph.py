"""A task graph: a template for one kind of request."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from agentreach.models import Model, resolve_model
from agentreach.protocol.canonical import fingerprint, plain
from agentreach.protocol.errors import BadInput
from agentreach.protocol.shown import Outlined
from agentreach.runtime.agent import limits_of, model_identity
from agentreach.runtime.assignment import check_name
from agentreach.runtime.decisions import describe_models
from agentreach.runtime.graphs.nodes import FunctionNode, ModelNode, Node, ToolNode, walk
from agentreach.runtime.graphs.slots import NO_DEFAULT, Slot
from agentreach.runtime.graphs.wiring import Level, edges_of, require_distinct_names
from agentreach.runtime.limits import Limits
from agentreach.runtime.options import about, require
from agentreach.runtime.versions import code_version
from agentreach.tools.declaration import Tool
lazy from agentreach.runtime.graphs.templates import carry_out
lazy from agentreach.runtime.run import Run

REQUEST = "request"
"""Every node can refer to the user's request by this name."""


@dataclass(frozen=True, eq=False)
class Graph(Outlined):
    """Fixed steps for one kind of request. A node runs as soon as its inputs are there."""

    name: str
    nodes: Sequence[Node] = field(repr=False)
    _: KW_ONLY
    description: str = ""
    """The requests that it is for. `Templates` matches on this."""
    slots: Sequence[Slot] = field(default=(), repr=False)
    output: Any = None
    """Text or data with references. By default, the result of each node that ran."""
    model: str | Model | None = None
    """For model nodes, and to find slots in what the user says."""
    concurrency: int = 4
    """Nodes at a time, fan-outs included."""
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    max_seconds: float | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        check_name("a graph's name", self.name)
        require("a list", f"the graph {self.name}", nodes=self.nodes, slots=self.slots)
        object.__setattr__(self, "nodes", tuple(self.nodes))
        slots = tuple(slot if isinstance(slot, Slot) else Slot(slot) for slot in self.slots)
        object.__setattr__(self, "slots", slots)
        with about(f"the graph {self.name}"):
            if not isinstance(self.concurrency, int) or self.concurrency < 1:
                raise BadInput(f"concurrency is a whole number above 0, not {self.concurrency!r}")
            require_distinct_names(self.nodes, [REQUEST, *(slot.name for slot in slots)])
            _ = self.level, self.models, self.limits

    def but(self, **changes: Any) -> Graph:
        """A copy with some fields changed."""
        return replace(self, **changes)

    def outline(self) -> dict[str, Any]:
        """The nodes and edges as plain data, to draw from."""
        nodes = list(walk(self.nodes))
        return {
            "name": self.name,
            "nodes": [{"id": n.id, "kind": n.kind, "label": n.label, "hooks": []} for n in nodes],
            "edges": list(edges_of(self.nodes, {node.id for node in nodes})),
        }

    @cached_property
    def level(self) -> Level:
        return Level(self.nodes, plain(self.output), [REQUEST, *(slot.name for slot in self.slots)])

    @cached_property
    def chat_model(self) -> Model | None:
        return None if self.model is None else resolve_model(self.model)

    def model_of(self, node: ModelNode) -> Model:
        if (model := node.own_model or self.chat_model) is None:
            raise BadInput(f"node {node.id} needs a model, its own or the graph's")
        return model

    @cached_property
    def models(self) -> list[Model]:
        asked = [self.model_of(node) for node in walk(self.nodes) if isinstance(node, ModelNode)]
        return [self.chat_model, *asked] if self.chat_model else asked

    @cached_property
    def limits(self) -> Limits:
        return limits_of(self.max_tokens, self.max_cost_usd, self.max_seconds)

    @cached_property
    def tools_by_name(self) -> dict[str, Tool]:
        tools = [node.called for node in walk(self.nodes) if isinstance(node, ToolNode)]
        tools += [tool for node in self._functions for tool in node.tools]
        return {tool.name: tool for tool in tools}

    @cached_property
    def _functions(self) -> list[FunctionNode]:
        return [node for node in walk(self.nodes) if isinstance(node, FunctionNode)]

    @cached_property
    def code_version(self) -> str:
        holders = [*self.tools_by_name.values(), *self.models]
        functions = [holder.function for holder in holders if hasattr(holder, "function")]
        return self.version or code_version([*functions, *(node.code for node in self._functions)])

    @cached_property
    def fingerprint(self) -> str:
        slots = [
            [slot.name, slot.schema, slot.required, slot.default is NO_DEFAULT or [slot.default]]
            for slot in self.slots
        ]
        parts = [self.name, self.description, self.output, self.limits, self.code_version, slots]
        parts += [[model_identity(model) for model in self.models], self.outline()]
        parts += [[tool.definition for tool in self.tools_by_name.values()]]
        return fingerprint(plain([parts, [_settings_of(node) for node in walk(self.nodes)]]))

    def describe(self, run: Run) -> dict[str, Any]:
        for node in self._functions if run.mode != "live" else ():
            if not node.side_effect_free:
                raise BadInput(
                    f"node {node.id} of {self.name} could change things that a {run.mode} cannot "
                    "intercept. If it writes only through tools, give it side_effect_free=True."
                )
        return describe_models(run, self.models) | {"code_version": self.code_version}

    async def execute(self, run: Run) -> Any:
        return await carry_out(self, run)


def _settings_of(node: Node) -> dict[str, Any]:
    """All but its code, tools, model and inner nodes, which are fingerprinted apart."""
    apart = ("called", "code", "tools", "own_model", "nodes", "kind")
    return {name: getattr(node, name) for name in node.__dataclass_fields__ if name not in apart}
