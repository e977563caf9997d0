"""What a workflow's transition costs, beside an agent's step. Nothing does any work of its own.

    python -m benchmarks.workflow

A transition here includes running its state's function. Each figure is the best of a few rounds,
in milliseconds of CPU time.
"""

import argparse
import json
import tempfile
import time
from typing import Any

import agentreach as ar

COUNTER = {
    "$id": "urn:bench:counter:v1",
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 0}, "note": {"type": "string"}},
    "required": ["n"],
}


def agent_of(steps: int, effect: Any) -> ar.Agent:
    @ar.tool(effect=effect)
    def count(n: int) -> dict[str, Any]:
        """Count on."""
        return {"n": n + 1, "note": "counted"}

    def model(messages: list[ar.Message]) -> str | ar.ToolCall:
        turn = len(messages) // 2
        return "counted" if 2 * turn > steps - 1 else ar.ToolCall("count", {"n": turn})

    return ar.Agent("counter", ar.FunctionModel(model), tools=[count], max_steps=steps)


def workflow_of(transitions: int, **options: Any) -> ar.Workflow:
    def count(state_data: dict[str, Any]) -> dict[str, Any]:
        return {"n": state_data["n"] + 1, "note": "counted"}

    then = {"DONE": {"counted": lambda data: data["n"] == transitions}, "count": None}
    state = ar.State("count", count, then=then, **options)
    return ar.Workflow("counter", [state], max_transitions=transitions)


def measure(length: int, tasks: int, rounds: int) -> dict[str, float]:
    """`length` is the steps or transitions of one task."""
    checked = {"takes": "counter.v1", "gives": "counter.v1"}
    runnables = {
        "agent_step": agent_of(length, "read"),
        "transition": workflow_of(length, side_effect_free=True),
        "transition_with_contracts": workflow_of(length, side_effect_free=True, **checked),
        "agent_step_with_writes": agent_of(length, "write"),
        "transition_with_a_write": workflow_of(length),
    }
    best = dict.fromkeys(runnables, float("inf"))
    with tempfile.TemporaryDirectory() as folder:
        ws = ar.Workspace(folder)
        (ws.path / "schemas" / "counter.v1.json").write_text(json.dumps(COUNTER))
        for _ in range(rounds):
            for name, runnable in runnables.items():
                started = time.process_time()
                ended = [ws.run(runnable, '{"n": 0}', batch=name).status for _ in range(tasks)]
                best[name] = min(best[name], (time.process_time() - started) / (tasks * length))
                if set(ended) != {"done"}:
                    raise RuntimeError(f"{name} ended as {set(ended)}")
        ws.recorder.close()
    ratios = {
        "ratio": best["transition"] / best["agent_step"],
        "ratio_with_contracts": best["transition_with_contracts"] / best["agent_step"],
        "ratio_with_writes": best["transition_with_a_write"] / best["agent_step_with_writes"],
    }
    figures = {f"{name}_ms": 1000 * seconds for name, seconds in best.items()} | ratios
    return {name: round(figure, 3) for name, figure in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    shapes = {"tasks_of_11": (11, 50), "one_task_of_1001": (1001, 1)}
    print(json.dumps({name: measure(*shape, rounds) for name, shape in shapes.items()}, indent=2))


if __name__ == "__main__":
    main()
