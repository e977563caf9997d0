"""What `ws.wrap` adds to a call, in CPU time, for short and long conversations.

The provider is a synthetic transport in this process, so the figures hold no network time.
"""

import json
import tempfile
import time
from typing import Any

import httpx2
import openai

import agentreach as ar

RESULT = json.dumps({"status": "shipped", "lines": ["A blue kettle, boxed"] * 40})


def _answer(request: httpx2.Request) -> httpx2.Response:
    function = {"name": "find", "arguments": json.dumps({"page": len(request.content)})}
    call = {"id": "call_0", "type": "function", "function": function}
    choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return httpx2.Response(200, json={"model": "gpt-4.1", "choices": [choice], "usage": usage})


def _client() -> openai.OpenAI:
    transport = httpx2.Client(transport=httpx2.MockTransport(_answer))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1", http_client=transport)


def _milliseconds_a_call(ws: ar.Workspace, client: Any, turns: int, tasks: int) -> float:
    started = time.process_time()
    for _ in range(tasks):
        messages: list[Any] = [{"role": "user", "content": "Where is my kettle?"}]
        with ws.task():
            for _ in range(turns):
                reply = client.chat.completions.create(model="gpt-4.1", messages=messages)
                messages.append(reply.choices[0].message.to_dict())
                messages.append({"role": "tool", "tool_call_id": "call_0", "content": RESULT})
    return round(1000 * (time.process_time() - started) / (turns * tasks), 2)


def main() -> dict[str, Any]:
    figures: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ws = ar.Workspace(folder)
        clients = {"plain_ms": _client(), "wrapped_ms": ws.wrap(_client())}
        for client in clients.values():
            _milliseconds_a_call(ws, client, 2, 1)
        for turns, tasks in ((5, 40), (50, 2), (200, 1)):
            figures[f"{turns}_turns"] = {
                name: _milliseconds_a_call(ws, client, turns, tasks)
                for name, client in clients.items()
            }
    return figures


if __name__ == "__main__":
    print(json.dumps(main(), indent=2))
