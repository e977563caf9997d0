"""The nodes of a graph, as their author declares them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, TypedDict, Unpack

from agentreach.models import Model, resolve_model
from agentreach.process.signatures import signature_of
from agentreach.protocol.canonical import plain
from agentreach.protocol.contracts import check_schema
from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.protocol.users import name_set
from agentreach.runtime.graphs.references import Condition, Reference, references_in
from agentreach.runtime.options import require
from agentreach.tools.declaration import Tool


class Placing(TypedDict, total=False):
    """When a node runs, beside having the values that it names."""

    after: str | Iterable[str]
    """Nodes that must have succeeded. With `?` after its id, a node need only have ended."""
    when: str
    """A condition, such as `decide.action == 'close'`."""
    on_error: str
    """The node whose failure this one handles. It runs only then."""


@dataclass(frozen=True, eq=False)
class Node:
    """Make one with `Node.tool`, `.model`, `.function`, `.event` or `.each`."""

    kind: ClassVar[str]
    id: str
    after: str | Iterable[str] = field(default=(), kw_only=True)
    when: str | None = field(default=None, kw_only=True)
    on_error: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id.isidentifier()):
            raise BadInput(f"a node's id is a name such as find_customer, not {self.id!r}")
        after = name_set(self.after) if isinstance(self.after, Iterable) else [self.after]
        for name in after:
            require("text", f"node {self.id}", after=name)
        require("text", f"node {self.id}", on_error=self.on_error or "", when=self.when or "")
        object.__setattr__(self, "after", tuple(sorted(after)))
        _ = self.condition

    @staticmethod
    def tool(
        id: str,
        tool: Tool,
        args: Mapping[str, Any] | None = None,
        *,
        allow_partial: bool = False,
        **placing: Unpack[Placing],
    ) -> Node:
        """Call a tool. A read that says something is missing fails, unless `allow_partial`."""
        require("a dict", f"node {id}", args=args or {})
        return ToolNode(id, tool, plain(args or {}), allow_partial, **placing)

    @staticmethod
    def model(
        id: str,
        prompt: str,
        *,
        instructions: str = "",
        output_schema: dict[str, Any] | None = None,
        model: str | Model | None = None,
        **placing: Unpack[Placing],
    ) -> Node:
        """Ask a model, by default the graph's, for text or for JSON that fits `output_schema`."""
        require("text", f"node {id}", prompt=prompt, instructions=instructions)
        own = None if model is None else resolve_model(model)
        return ModelNode(id, prompt, instructions, output_schema, own, **placing)

    @staticmethod
    def function(
        id: str,
        function: Callable[..., Any],
        *,
        side_effect_free: bool = False,
        tools: Iterable[Tool] = (),
        **placing: Unpack[Placing],
    ) -> Node:
        """Run a function whose parameters name its inputs. The tools it calls pass the gateway.

        side_effect_free: it changes nothing outside except through tools, so it may run again
            after a stop, and in a replay or a shadow.
        tools: those that it calls, for `lint` and for a replay's stubs.
        """
        require("a list", f"node {id}", tools=tools)
        return FunctionNode(id, function, side_effect_free, tuple(tools), **placing)

    @staticmethod
    def event(
        id: str,
        name: str | None = None,
        *,
        timeout: float | None = None,
        **placing: Unpack[Placing],
    ) -> Node:
        """Wait for an outside event, by default one named as the node, for `timeout` seconds."""
        require("text", f"node {id}", name=name or "")
        require("a number", f"node {id}", timeout=timeout or 0)
        return EventNode(id, name or id, timeout, **placing)

    @staticmethod
    def each(
        id: str,
        over: str,
        nodes: Node | Iterable[Node],
        *,
        item: str = "item",
        output: Any = None,
        **placing: Unpack[Placing],
    ) -> Node:
        """Run `nodes` for each item of the list `over`, and give their outputs in its order."""
        inner = (nodes,) if isinstance(nodes, Node) else nodes
        require("a list", f"node {id}", nodes=inner)
        require("text", f"node {id}", item=item)
        return EachNode(id, over, tuple(inner), item, plain(output), **placing)

    @cached_property
    def condition(self) -> Condition | None:
        return None if self.when is None else Condition.parse(self.when)

    @cached_property
    def gates(self) -> list[Reference]:
        """What decides whether the node runs at all."""
        gates = [Reference(id.removesuffix("?"), optional=id.endswith("?")) for id in self.after]
        gates += [Reference(self.on_error)] if self.on_error else []
        return gates + ([self.condition.subject] if self.condition else [])

    @cached_property
    def inputs(self) -> list[Reference]:
        return list(self._inputs())

    def _inputs(self) -> Iterable[Reference]:
        raise NotImplementedError

    @property
    def label(self) -> str:
        return self.id


@dataclass(frozen=True, eq=False)
class ToolNode(Node):
    kind = "tool"
    called: Tool
    args: dict[str, Any]
    allow_partial: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.called, Tool):
            raise BadInput(f'node {self.id} needs a tool: declare it with @ar.tool(effect="...")')
        schema, name = self.called.parameters.schema, self.called.name
        known = list(schema.get("properties", {}))
        for given in self.args if schema.get("additionalProperties") is False else ():
            if given not in known:
                problem = f"{name} has no parameter {given!r}; {suggest(given, known)}"
                raise BadInput(f"node {self.id}: {problem}")
        if lacking := [key for key in schema.get("required", ()) if key not in self.args]:
            raise BadInput(f"node {self.id}: {name} also needs {', '.join(lacking)}")

    def _inputs(self) -> Iterable[Reference]:
        return references_in(self.args)

    @property
    def label(self) -> str:
        return self.id if self.id == self.called.name else f"{self.id}: {self.called.name}"


@dataclass(frozen=True, eq=False)
class ModelNode(Node):
    kind = "model"
    prompt: str
    instructions: str
    output_schema: dict[str, Any] | None
    own_model: Model | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_schema is not None:
            check_schema(self.output_schema)

    def _inputs(self) -> Iterable[Reference]:
        return references_in(self.prompt)


@dataclass(frozen=True, eq=False)
class FunctionNode(Node):
    kind = "function"
    code: Callable[..., Any]
    side_effect_free: bool
    tools: tuple[Tool, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.code, Tool) or not callable(self.code):
            raise BadInput(f"node {self.id} needs a plain function; for a tool, use Node.tool")
        if not all(isinstance(tool, Tool) for tool in self.tools):
            raise BadInput(f"the tools of node {self.id} must each be declared with @ar.tool")

    def _inputs(self) -> Iterator[Reference]:
        for name, parameter in signature_of(self.code).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise BadInput(
                    f"node {self.id}: each parameter names one input, unlike {parameter}"
                )
            yield Reference(name, optional=parameter.default is not parameter.empty)


@dataclass(frozen=True, eq=False)
class EventNode(Node):
    kind = "event"
    name: str
    timeout: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timeout is not None and not self.timeout > 0:
            raise BadInput(f"node {self.id}: a timeout must be above 0, not {self.timeout!r}")

    def _inputs(self) -> Iterable[Reference]:
        return references_in(self.name)

    @property
    def label(self) -> str:
        return f"wait for {self.name}"


@dataclass(frozen=True, eq=False)
class EachNode(Node):
    kind = "each"
    over: str
    nodes: Sequence[Node]
    item: str
    output: Any

    def _inputs(self) -> Iterable[Reference]:
        found = list(references_in(self.over))
        if len(found) != 1 or self.over not in (f"{{{found[0]}}}", f"{{{found[0]}?}}"):
            raise BadInput(f"node {self.id}: name its list as in '{{tickets}}', not {self.over!r}")
        return found

    @property
    def label(self) -> str:
        return f"{self.id}: each {self.item}"


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, with those inside fan-outs."""
    for node in nodes:
        if not isinstance(node, Node):
            raise BadInput(f"{node!r} is not a node; make one with ar.Node.tool and the like")
        yield node
        if isinstance(node, EachNode):
            yield from walk(node.nodes)
