from itertools import count

import pytest

import agentreach as ar
from agentreach.protocol.messages import Message, Reply, ToolCall, ToolDefinition, Usage
from agentreach.tracing.transcript import Preamble, Transcript, add_cost

JANUARY_1 = 1_767_225_600
PRICES = """
prices:
  mine: {input: 3, cached_input: 0.3, cache_write: 3.75, output: 15}
  half: {input: 1.5, cached_input: 0.15, cache_write: 1.875, output: 7.5}
"""


class Talk:
    """Records one synthetic task, step by step."""

    def __init__(self, ws, task_id, batch, instructions=None, tools=None, time=JANUARY_1, **start):
        self.ws, self.id, self.batch, self.time = ws, task_id, batch, time
        self.thread, self.calls = Transcript(task_id, batch), []
        started = {"kind": "task", "task_id": task_id, "batch": batch, "case_id": task_id}
        ws.recorder.write(started | {"mode": "live", "source": "test", "time": time} | start)
        self.brief(instructions, tools)

    def brief(self, instructions, tools=None):
        offered = tools and [ToolDefinition(name, f"Does {name}. " * 20, {}) for name in tools]
        self.preamble = Preamble.of(instructions, offered)
        self.ws.recorder.define(self.preamble.instructions_hash, self.preamble.instructions)
        self.ws.recorder.define(self.preamble.tools_hash, self.preamble.tools_json)
        return self

    def on(self, thread):
        self.thread = Transcript(self.id, self.batch, thread)
        return self

    def add(self, step):
        self.thread.add(step)
        self.ws.recorder.write(step)
        return self

    def user(self, text="Where is my order?"):
        return self.add(self.thread.message(Message("user", text)))

    def decide(self, *usage, calls=(), text="", model="mine", cost=None, **more):
        """`usage` is input, output, cached, written and reasoning tokens."""
        self.calls = [ToolCall(c) if isinstance(c, str) else ToolCall(*c) for c in calls]
        message = Message("assistant", text or ("" if calls else "Done."), list(self.calls))
        reply = Reply(message, Usage(*usage), model=model, cost_usd=cost)
        step = self.thread.decision(reply, self.preamble, self.time)
        add_cost(step, reply, self.ws.prices, None)
        return self.add(step | more)

    def result(self, text="word " * 200, **more):
        return self.add(self.thread.tool_call(self.calls.pop(0), text, "ok", self.time) | more)

    def keep(self, *indexes):
        """Rebuild the context from some of its messages, as trimming does."""
        messages = [self.thread.messages[index] for index in indexes]
        self.thread.rewind(0)
        for message in messages:
            self.add(self.thread.message(message) | {"copied": True})
        return self


@pytest.fixture
def ws(tmp_path):
    (tmp_path / "agentreach.yaml").write_text(PRICES)
    return ar.Workspace(tmp_path)


@pytest.fixture
def talk(ws):
    numbers = count()
    return lambda batch="b", **start: Talk(ws, f"t{next(numbers)}", batch, **start)


@pytest.fixture
def sources(ws):
    return lambda batch="b": {entry.name: entry for entry in ws.cost(batch).sources}
