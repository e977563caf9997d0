"""A workflow for the crash harness.

    python -m benchmarks.crashes --scenario benchmarks.workflow_crashes:WORKFLOW

It has an agent with writes and an approval, a function with a side effect of its own, a retry, a
fallback that calls a tool, a loop and two hooks. Each effect must happen exactly once.
"""

from typing import Any

import agentreach as ar
from benchmarks.crashes import AGENT, Scenario, send, write_tool

PATH = ["support", "invoice", "pack", "pack", "pack", "count", "count", "count", "DONE"]
"""The state that each transition of a whole task leads to, resumes left out."""


def _workflow(port: int) -> ar.Workflow:
    def effect(name: str) -> Any:
        def apply(state_data: dict[str, Any]) -> dict[str, Any]:
            send(port, "POST", state_data["handoff"]["task_id"], name)
            return {}

        apply.__name__ = name
        return apply

    label = write_tool(port, "label")

    def pack(state_data: dict[str, Any]) -> dict[str, Any]:
        raise RuntimeError("the packer is broken")

    def pack_by_hand(state_data: dict[str, Any]) -> dict[str, Any]:
        label()
        return {"count": 0}

    def count(state_data: dict[str, Any]) -> dict[str, Any]:
        return {"count": state_data["count"] + 1}

    counting = {"DONE": {"counted": lambda data: data["count"] == 3}, "count": None}
    states = [
        ar.State("support", AGENT.build(port), on_exit=effect("log")),
        ar.State("invoice", effect("invoice")),
        ar.State("pack", pack, retries=1, fallback=pack_by_hand, side_effect_free=True),
        ar.State("count", count, then=counting, side_effect_free=True),
        ar.State("DONE", on_enter=effect("announce")),
    ]
    return ar.Workflow("order", states)


WORKFLOW = Scenario(
    _workflow, (*AGENT.effects, "log", "invoice", "label", "announce"), steps=AGENT.steps + 2
)
