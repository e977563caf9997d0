"""Small synthetic trace files."""

import json


def write_lines(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")
    return path


def conversation(request="Where is order 7?", answer="Shipped.", **more):
    call = {"id": "c1", "function": {"name": "lookup", "arguments": '{"order": 7}'}}
    messages = [
        {"role": "user", "content": request},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
        {"role": "assistant", "content": answer},
    ]
    return {"messages": messages, **more}


def tau(task_id, reward, answer="Shipped."):
    return {
        "task_id": task_id,
        "trial": 0,
        "reward": reward,
        "traj": conversation(answer=answer)["messages"],
    }


def typed(attributes):
    def value(item):
        if isinstance(item, int):
            return {"intValue": str(item)}
        return {"stringValue": item if isinstance(item, str) else json.dumps(item)}

    return [{"key": key, "value": value(item)} for key, item in attributes.items()]


def span(number, attributes, parent=None, trace=1, **more):
    """Spans start in the order of their numbers, and last a second."""
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": str((1_750_000_000 + number) * 10**9),
        "endTimeUnixNano": str((1_750_000_001 + number) * 10**9),
        "attributes": typed(attributes),
        **more,
    }


def request(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def chat(messages, **more):
    """The attributes of a model call whose reply is the last of the messages."""
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": messages[:-1],
        "gen_ai.output.messages": messages[-1:],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        **more,
    }


def trace(number=1, text="Where is order 7?", **root):
    messages = conversation(text)["messages"]
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "lookup",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.tool.call.result": "shipped",
    }
    return [
        span(1, {"gen_ai.operation.name": "invoke_agent", **root}, None, number),
        span(2, chat(messages[:2]), 1, number),
        span(3, tool, 1, number),
        span(4, chat(messages), 1, number),
    ]
