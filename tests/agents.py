"""Small agents for tests."""

import json

import agentreach as ar


def call(name, **args):
    return ar.ToolCall(name, args)


def script(*moves, name="function"):
    """A model that makes these moves in turn, then repeats the last message back."""

    def decide(messages):
        turn = sum(message.role == "assistant" for message in messages)
        move = moves[turn] if turn < len(moves) else messages[-1].text
        return move(messages) if callable(move) else move

    return ar.FunctionModel(decide, name)


def agent_of(tools, *moves, **options):
    return ar.Agent("tester", script(*moves), tools=tools, **options)


def last_result(task):
    """The last tool result, which a scripted model gives as its answer."""
    assert task.status == "done", task
    return json.loads(task.output)


def with_settings(ws, text):
    (ws.path / "agentreach.yaml").write_text(text, encoding="utf-8")
    return ar.Workspace(ws.path)


def column(ws, sql):
    return [next(iter(row.values())) for row in ws.traces.rows(sql)]


def priced(text, *calls, input_tokens=1000, output_tokens=0):
    usage = ar.Usage(input_tokens, output_tokens)
    return ar.Reply(ar.Message("assistant", text, calls), usage)


DOLLAR_A_THOUSAND = "prices:\n  function: {input: 1000, output: 0}\n"
QUICK_RETRIES = "retries: {waits: [0.001, 0.003, 0.009]}\n"
