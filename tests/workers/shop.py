"""The agent that workers run in the tests. A request lists the tools to call, in order.

Every call leaves a line in a file that stands for the outside world, and `hold` waits for another.
"""

import os
import time
from pathlib import Path

import agentreach as ar


def leave(call, what):
    with Path(os.environ["WORLD"], "calls").open("a") as file:
        file.write(f"{call.task_id} {what} {Path.cwd().name}\n")
    return what


def wait_for_go():
    while not Path(os.environ["WORLD"], "go").exists():
        time.sleep(0.02)


@ar.tool(effect="write")
def charge(call: ar.ToolContext) -> str:
    return leave(call, "charge")


@ar.tool(effect="write", timeout=300)
def ship(call: ar.ToolContext) -> str:
    leave(call, "ship")
    wait_for_go()
    return "shipped"


@ar.tool(effect="write", needs_approval=True)
def refund(call: ar.ToolContext) -> str:
    return leave(call, "refund")


@ar.tool(effect="write", needs_approval=True, approval_expires_after=0.5)
def rush(call: ar.ToolContext) -> str:
    return leave(call, "rush")


@ar.tool(effect="read", timeout=300)
def hold(call: ar.ToolContext) -> str:
    leave(call, "hold")
    wait_for_go()
    return "held"


def decide(messages):
    words = next(message.text for message in messages if message.role == "user").split()
    if "outage" in words and not Path(os.environ["WORLD"], "go").exists():
        raise RuntimeError("the provider is down")
    plan = [word for word in words if word in agent.tools_by_name]
    turn = sum(message.role == "assistant" for message in messages)
    calls = (ar.ToolCall(plan[turn], {}),) if turn < len(plan) else ()
    return ar.Reply(ar.Message("assistant", "" if calls else "finished", calls), ar.Usage(1000, 0))


agent = ar.Agent(
    "shop",
    ar.FunctionModel(decide),
    instructions=os.environ.get("SHOP_PROMPT", "Serve the customer."),
    tools=[charge, ship, refund, rush, hold],
)


def file_away(state_data):
    return {"filed": True}


flow = ar.Workflow("flow", [agent, file_away])
