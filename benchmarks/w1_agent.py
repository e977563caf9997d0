"""agentreach on the peers' workloads W1 (durable loop) and W2 (evaluation), with its defaults.

    python -m benchmarks.w1_agent [--writes] [--evaluate]

The stub model and tool come from the peers' own `common.py`, so both sides do the same work.
"""

import argparse
import asyncio
import json
import resource
import sys
from pathlib import Path
from typing import Any

import agentreach as ar

PEERS = Path(__file__).parents[2] / "shared" / "peers"
sys.path.insert(0, str(PEERS))

import common  # noqa: E402


def build_agent(turns: int, effect: Any = "read") -> ar.Agent:
    @ar.tool(effect=effect, concurrency=common.CONCURRENCY)
    def lookup(query: str) -> str:
        """Look something up."""
        return common.tool_result(query)

    def model(messages: list[ar.Message]) -> str | ar.ToolCall:
        turn = (len(messages) - 2) // 2
        if turn >= turns:
            return common.ANSWER
        return ar.ToolCall("lookup", {"query": f"{messages[1].text}/{turn}"}, f"call-{turn}")

    agent = ar.Agent(
        "bench", ar.FunctionModel(model), common.SYSTEM_PROMPT, [lookup], max_steps=turns + 1
    )
    # The peers send a long task's whole history, so the context budget is off there.
    return agent if turns <= 10 else agent.but(budget=None)


def run_tasks(ws: ar.Workspace, agent: ar.Agent, names: list[str], concurrency: int) -> None:
    if concurrency == 1:
        for name in names:
            ws.run(agent, name)
        return
    waiting = iter(names)

    async def worker() -> None:
        for name in waiting:
            await ws.arun(agent, name)

    async def together() -> None:
        await asyncio.gather(*(worker() for _ in range(concurrency)))

    asyncio.run(together())


def _sizes(ws: ar.Workspace) -> tuple[int, int]:
    ws.recorder.close()
    ws.traces.load()
    return common.tree_bytes(ws.path / "traces"), common.sqlite_bytes(ws.private / "state.sqlite")


def loop(count: int, turns: int, concurrency: int, effect: str) -> dict[str, Any]:
    with common.scratch() as folder:
        ws, agent = ar.Workspace(folder), build_agent(turns, effect)
        run_tasks(
            ws, agent if turns == common.TURNS else build_agent(common.TURNS), ["a", "b", "c"], 1
        )
        before = _sizes(ws)
        with common.timed() as spent:
            run_tasks(ws, agent, [f"task-{n}" for n in range(count)], concurrency)
        with common.timed() as loading:
            after = _sizes(ws)
        steps = count * (2 * turns + 1)
        (traced,) = ws.traces.rows(
            "SELECT sum(model_calls + tool_calls) AS steps FROM tasks "
            "WHERE request LIKE 'task-%' AND status = 'done'"
        )
        common.check(traced["steps"] == steps, f"{traced['steps']} of {steps} steps traced")
    return {
        "wall_s": round(spent.wall, 4),
        "ms_per_step": round(1000 * spent.wall / steps, 3),
        "cpu_ms_per_step": round(1000 * spent.cpu / steps, 3),
        "ms_per_step_with_load": round(1000 * (spent.wall + loading.wall) / steps, 3),
        "bytes_per_task": (after[0] - before[0]) // count,
        "state_bytes_per_task": (after[1] - before[1]) // count,
    }


def evaluate(count: int) -> dict[str, Any]:
    def case(name: str) -> dict[str, Any]:
        queries = [f"{name}/{turn}" for turn in range(common.TURNS)]
        recorded = [
            {"tool": "lookup", "args": {"query": query}, "result": common.tool_result(query)}
            for query in queries
        ]
        return {
            "id": name,
            "request": name,
            "recorded": recorded,
            "expect": {"equals": common.ANSWER},
        }

    with common.scratch() as folder:
        ws, agent = ar.Workspace(folder), build_agent(common.TURNS)
        ws.replay(agent, [case("a"), case("b"), case("c")], batch="warm")
        cases = ws.cases([case(f"task-{n}") for n in range(count)])
        with common.timed() as spent:
            outcome = ws.replay(agent, cases, batch="w2", concurrency=common.CONCURRENCY)
        common.check(outcome.passed == count, f"{outcome.passed} of {count} cases passed")
        return common.w2_figures(count, spent, common.tree_bytes(ws.path / "traces"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=200)
    parser.add_argument("--long", type=int, nargs="*", default=[10, 100, 300, 1000])
    parser.add_argument("--writes", action="store_true", help="declare the tool a write")
    parser.add_argument("--evaluate", action="store_true", help="run W2 instead")
    options = parser.parse_args()
    if options.evaluate:
        figures = evaluate(1000)
    else:
        effect, tasks = "write" if options.writes else "read", options.tasks
        shapes = {
            "seq": (tasks, common.TURNS, 1),
            "conc20": (tasks, common.TURNS, common.CONCURRENCY),
        }
        shapes |= {f"turns{turns}": (1, turns, 1) for turns in options.long}
        figures = {name: loop(*shape, effect) for name, shape in shapes.items()}
    figures["peak_rss_mb"] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
