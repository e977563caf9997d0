"""Synthetic agents for a service under test. They speak to the test through files.

A request is a list of words. Each names a tool call, such as `pay=5`, and the model makes them in
turn. `hold=NAME` and `slow_pay=NAME` wait until a file of that name exists, and so does the model
at `think=NAME`.
"""

import asyncio
import os
import time
from pathlib import Path

import agentreach as ar


def _record(line):
    with Path("effects.txt").open("a") as file:
        file.write(f"{line}\n")


async def _gate(name):
    Path(f"{name}.reached").touch()
    while not Path(name).exists():
        await asyncio.sleep(0.02)


@ar.tool(effect="write", needs_approval=lambda call: call.args["what"].startswith("big"))
def pay(what: str) -> str:
    _record(what)
    time.sleep(0.01)
    return "paid"


@ar.tool(
    effect="write", needs_approval=True, approver_roles={"finance"}, approval_expires_after=600
)
def wire(what: str) -> str:
    _record(what)
    return "wired"


@ar.tool(effect="write", needs_approval=True, approval_expires_after=0.3)
def offer(what: str) -> str:
    _record(what)
    return "offered"


@ar.tool(effect="write", timeout=120)
async def slow_pay(what: str) -> str:
    await _gate(what)
    _record(what)
    return "paid"


@ar.tool(effect="read", timeout=120, concurrency=100)
async def hold(what: str) -> str:
    await _gate(what)
    return "held"


@ar.tool(effect="read", concurrency=100)
async def nap(what: str) -> str:
    await asyncio.sleep(float(what))
    return "rested"


@ar.tool(effect="read", roles={"staff"})
def peek(what: str) -> str:
    return "peeked"


@ar.tool(effect="read")
def crash(what: str) -> str:
    os._exit(9)


async def stand_in(messages):
    turn = max(n for n, message in enumerate(messages) if message.role == "user")
    words = [word.split("=") for word in messages[turn].text.split() if "=" in word]
    made = sum(message.role == "assistant" for message in messages[turn:])
    usage = ar.Usage(input_tokens=1000, output_tokens=10, cached_input_tokens=400)
    if made >= len(words):
        turns = sum(message.role == "user" for message in messages)
        return ar.Reply(ar.Message("assistant", f"turn {turns}: {messages[-1].text}"), usage)
    name, what = words[made]
    if name == "outage" and not Path(what).exists():
        raise ValueError("the model is down")
    if name == "think":
        await _gate(what)
    call = ar.ToolCall(name, {"what": what})
    if name in ("outage", "think"):
        call = ar.ToolCall("nap", {"what": "0"})
    return ar.Reply(ar.Message("assistant", "", [call]), usage)


TOOLS = [pay, wire, offer, slow_pay, hold, nap, peek, crash]
clerk = ar.Agent("clerk", ar.FunctionModel(stand_in), tools=TOOLS)
routine = ar.Workflow("routine", [ar.State("WORK", clerk, heartbeat=3)])
survey = ar.Graph(
    "survey",
    [ar.Node.event("paid", "payment")],
    slots=[ar.Slot("city", question="Which city?")],
    output="{city} {paid}",
)
