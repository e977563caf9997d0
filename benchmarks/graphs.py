"""How a fan-out's time and storage grow with its items, and scenarios for the crash harness.

python -m benchmarks.graphs [--items 250 1000 4000]
python -m benchmarks.crashes --scenario benchmarks.graphs:GRAPH
python -m benchmarks.crashes --scenario benchmarks.graphs:COMPACTING
"""

import argparse
import json
import secrets
import tempfile
import time
from typing import Any

import agentreach as ar
from agentreach import Node
from benchmarks.crashes import Scenario, write_tool

# Results and replies differ on every call, so a step that ran twice cannot hide.
look = ar.tool(effect="read", name="look")(lambda: secrets.token_urlsafe(4))


def _graph(port: int) -> ar.Graph:
    """Every kind of node, a question, an approval, a condition and an error branch."""
    charge, email = write_tool(port, "charge"), write_tool(port, "email")
    ship = [
        Node.tool(f"ship_{name}", write_tool(port, f"ship_{name}"), when=f"item == '{name}'")
        for name in "ab"
    ]
    nodes = [
        Node.function("parcels", lambda: ["a", "b"], side_effect_free=True),
        Node.each(
            "sent", "{parcels}", [Node.tool("look", look), Node.model("say", "{look}"), *ship]
        ),
        Node.function("pay", lambda: [look(), charge(), email()], side_effect_free=True),
        Node.event("confirmed", timeout=0.001, after="pay"),
        Node.tool(
            "refund",
            write_tool(port, "refund", needs_approval=True),
            {"phone": "{phone}"},
            on_error="confirmed",
        ),
    ]
    model = ar.FunctionModel(lambda _: json.dumps({"phone": "13812345678", "n": look()}))
    return ar.Graph("orders", nodes, slots=[ar.Slot("phone", required=False)], model=model)


GRAPH = Scenario(
    _graph,
    ("charge", "email", "refund", "ship_a", "ship_b"),
    steps=12,
    request=["{}", "I am on 13812345678"],
)


def _compacting_agent(port: int) -> ar.Agent:
    """Its history is compacted several times, around its writes."""
    read = ar.tool(effect="read", name="read")(lambda: f"{look()} {'word ' * 300}")
    tools = [read, write_tool(port, "charge"), write_tool(port, "refund", needs_approval=True)]
    moves = ["read", "read", "charge", "read", "read", "refund", "read", "read"]

    def model(messages: list[ar.Message]) -> list[Any]:
        said = [message.text for message in messages if message.role == "assistant"]
        turn = int(said[-1].split()[0]) + 1 if said else 0
        return [f"{turn} {look()}", *(ar.ToolCall(name) for name in moves[turn : turn + 1])]

    return ar.Agent("reader", ar.FunctionModel(model), tools=tools, budget=ar.Budget(900))


COMPACTING = Scenario(_compacting_agent, ("charge", "refund"), steps=17)


def fan_out(items: int, effect: Any) -> dict[str, Any]:
    """Two tool calls and a model call for each item; then a resume that goes over them all."""
    numbers = ar.tool(effect="read", name="numbers")(lambda: list(range(items)))
    find = ar.tool(effect="read", name="find")(lambda n: {"id": n, "tier": "gold"})
    update = ar.tool(effect=effect, name="update")(lambda n, status: n)
    each = [
        Node.tool("found", find, {"n": "{item}"}),
        Node.model("decide", "{found}"),
        Node.tool("update", update, {"n": "{found.id}", "status": "{decide}"}),
    ]
    nodes = [
        Node.tool("all", numbers),
        Node.each("done", "{all}", each, output="{update}"),
        Node.event("end", after="done"),
    ]
    graph = ar.Graph("bench", nodes, model=ar.FunctionModel(lambda _: "close"), output="{done}")
    with tempfile.TemporaryDirectory() as folder:
        ws = ar.Workspace(folder)
        _ = ws.engine
        began = time.process_time()
        task = ws.run(graph, "go")
        ran = time.process_time()
        stored = sum(path.stat().st_size for path in (ws.path / "traces/inbox").iterdir())
        task = ws.deliver(task.id, "end", agent=graph)
        resumed = time.process_time()
        ws.recorder.close()
    if task.output != list(range(items)):
        raise RuntimeError(f"the fan-out went wrong: {task}")
    return {
        "items": items,
        "cpu_ms_per_item": round(1000 * (ran - began) / items, 3),
        "resume_cpu_ms_per_item": round(1000 * (resumed - ran) / items, 3),
        "inbox_bytes_per_item": stored // items,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, nargs="*", default=[250, 1000, 4000])
    sizes = parser.parse_args().items
    fan_out(20, "read")
    print(json.dumps({kind: [fan_out(n, kind) for n in sizes] for kind in ("read", "write")}))


if __name__ == "__main__":
    main()
