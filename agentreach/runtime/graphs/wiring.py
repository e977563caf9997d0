"""Work out what each node waits for, and refuse a graph that could not run."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from agentreach.protocol.documents import suggest
from agentreach.protocol.errors import BadInput
from agentreach.runtime.graphs.nodes import EachNode, Node, walk
from agentreach.runtime.graphs.references import references_in


class Level:
    """The nodes of a graph, or of one fan-out, each after those that it needs."""

    def __init__(self, nodes: Sequence[Node], output: Any, outer: Collection[str]) -> None:
        """`outer` holds the names that come from outside: slots, items and enclosing nodes."""
        if not nodes:
            raise BadInput("a graph or a fan-out needs at least one node")
        by_id = {node.id: node for node in nodes}
        visible = [*outer, *by_id]
        self.output = output
        self.inner = {
            node.id: Level(node.nodes, node.output, [*visible, node.item])
            for node in nodes
            if isinstance(node, EachNode)
        }
        names = {node.id: self._names_used_by(node, visible, by_id) for node in nodes}
        in_output = [reference.name for reference in references_in(output)]
        _require_known("the output", in_output, visible)
        self.needs = {id: [name for name in used if name in by_id] for id, used in names.items()}
        self.borrowed: set[str] = set(in_output).union(*names.values()) - by_id.keys()
        """The outer names that are used here."""
        self.handlers: dict[str, list[str]] = {}
        for node in nodes:
            if node.on_error:
                self.handlers.setdefault(node.on_error, []).append(node.id)
        self.nodes = [by_id[id] for id in _in_order(self.needs)]

    def _names_used_by(self, node: Node, visible: list[str], own: Collection[str]) -> list[str]:
        names = [reference.name for reference in [*node.gates, *node.inputs]]
        _require_known(f"node {node.id}", names, visible)
        if node.on_error and node.on_error not in own:
            raise BadInput(f"node {node.id} can only handle the errors of a node beside it")
        if isinstance(node, EachNode):
            names += sorted(self.inner[node.id].borrowed - {node.item})
        return list(dict.fromkeys(names))


def _require_known(user: str, names: list[str], visible: list[str]) -> None:
    for name in names:
        if name not in visible:
            problem = f"{user} refers to {name!r}, which is no slot or node that it can see"
            raise BadInput(f"{problem}; {suggest(name, visible)}")


def _in_order(needs: dict[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise BadInput(f"its nodes form a cycle: {' -> '.join(error.args[1])}") from None


def require_distinct_names(nodes: Sequence[Node], others: Sequence[str]) -> None:
    every = list(walk(nodes))
    items = {node.item for node in every if isinstance(node, EachNode)}
    name, count = Counter([*others, *items, *(node.id for node in every)]).most_common(1)[0]
    if count > 1:
        raise BadInput(f"{name!r} names more than one node, slot or item")


def edges_of(nodes: Sequence[Node], ids: Collection[str], within: str = "") -> Iterator[Any]:
    for node in nodes:
        labels = dict.fromkeys((r.name for r in [*node.inputs, *node.gates] if r.name in ids), "")
        if within and not labels.keys() & {other.id for other in nodes}:
            labels[within] = "each"
        if node.on_error:
            labels[node.on_error] = "on error"
        if node.condition and labels:
            subject = node.condition.subject.name
            source = subject if subject in labels else next(reversed(labels))
            labels[source] = ", ".join(filter(None, [labels[source], node.condition.text]))
        yield from ({"from": id, "to": node.id, "label": label} for id, label in labels.items())
        if isinstance(node, EachNode):
            yield from edges_of(node.nodes, ids, node.id)
