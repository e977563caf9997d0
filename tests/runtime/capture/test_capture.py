import asyncio
import gc
import json
import logging
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pydantic
import pytest

import agentreach as ar
from agentreach.runtime.capture import guard
from tests.provider_server import (
    Answer,
    Provider,
    chunk,
    claude,
    completion,
    events,
    interactions,
    recorded,
    recordings,
)

PATHS = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic-messages": "/v1/messages",
}
HELLO = [{"role": "user", "content": "Hello"}]
USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
STREAM = events(chunk(role="assistant", content="H"), chunk(content="i"), chunk("stop"), USAGE)
STREAM += "data: [DONE]\n\n"
PHONE = "+1 415 555 2671"


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    return ar.Workspace(tmp_path_factory.mktemp("ws"))


@pytest.fixture
def batch(request):
    return request.node.name


@pytest.fixture
def make(ws, server, batch):
    def client(kind=openai.OpenAI, **options):
        made = kind(base_url=server.url, api_key="k", **{"max_retries": 0} | options)
        return ws.wrap(made, batch=batch)

    return client


@pytest.fixture
def read(ws, batch):
    def rows(table, columns):
        order = "started_at" if table == "tasks" else "task_id, thread, position"
        query = f"SELECT {columns} FROM {table} WHERE batch = ? ORDER BY {order}"
        return [tuple(row.values()) for row in ws.traces.rows(query, [batch])]

    return rows


def say(client, messages=HELLO, **options):
    return client.chat.completions.create(model="gpt-4.1", messages=messages, **options)


def loop(client, request, run=lambda call: "shipped"):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": request}]
    while (said := say(client, messages).choices[0].message).tool_calls:
        messages.append(said)
        for call in said.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": run(call)})
    return said.content


def order_desk(body):
    """Looks up the order that the request names, with the same id every time, and answers."""
    request, last = body["messages"][1]["content"], body["messages"][-1]
    if last["role"] == "user":
        return completion(None, ("find", {"order": request}, "call_0"))
    return completion(f"{request} is {last['content']}")


@pytest.mark.parametrize("compress", [False, True])
def test_every_recording_is_traced_with_its_expected_figures(
    ws, server, shared, make, read, monkeypatch, compress
):
    monkeypatch.setattr(server, "compress", compress)
    gpt, claude_client, expected = make(), make(anthropic.Anthropic), []
    for name, api, recording, figures in recordings(shared):
        client, sdk = (claude_client, anthropic) if "anthropic" in api else (gpt, openai)
        server.play(*map(recorded, recording))
        with ws.task(case_id=name):
            for interaction, facts in zip(recording, figures["interactions"], strict=True):
                options = {"stream": facts["streamed"], "stream_cls": sdk.Stream[object]}
                body = interaction["request"]["body"]
                try:
                    list(client.post(PATHS[api], body=body, cast_to=object, **options))
                except sdk.APIStatusError:
                    assert facts["status"] != 200
        answered = sum(facts["status"] == 200 for facts in figures["interactions"])
        counts = [figures["tool_calls"], figures["input_tokens"], figures["output_tokens"]]
        expected.append((name, answered, *(counts if answered else [0, None, None])))
    columns = "case_id, model_calls, tool_calls, input_tokens, output_tokens"
    assert read("tasks", columns) == expected


def test_signed_reasoning_is_stored_unchanged(ws, server, shared, make, read):
    name = "pydantic-ai/anthropic-messages/test_anthropic_tool_with_thinking.json"
    first, _ = interactions(shared, name)
    server.play(recorded(first))
    make(anthropic.Anthropic).messages.create(model="m", max_tokens=9, messages=HELLO)
    ((stored,),) = read("steps", "provider_data")[1:]
    assert json.loads(stored)["anthropic"][0] == first["response"]["body"]["content"][0]


@pytest.mark.parametrize("kind", [openai.OpenAI, anthropic.Anthropic])
def test_no_request_changes_and_the_client_stays_itself(ws, server, kind):
    client = kind(base_url=server.url, api_key="k")
    create = (
        client.messages.create if kind is anthropic.Anthropic else client.chat.completions.create
    )
    server.play(*[claude("Hi") if kind is anthropic.Anthropic else completion("Hi")] * 2)
    request = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": PHONE}]}
    before = create(**request)
    assert ws.wrap(ws.wrap(client)) is client
    with ws.task() as task:
        assert create(**request) == before
    assert server.requests[0] == server.requests[1]
    assert len(ws.traces.rows("FROM decisions WHERE task_id = ?", [task.id])) == 1


def test_a_task_groups_calls_and_recovers_its_tools(ws, server, make, read):
    server.play(order_desk, order_desk)
    client = make()
    with ws.task(user=ar.User("u7", "support"), case_id=42, tags="critical") as task:
        loop(client, "A1")
    task.score("solved", True)
    task.score("polite", False)
    columns = "task_id, status, request, output, user_id, case_id, tags, model, passed"
    assert read("tasks", columns) == [
        (task.id, "done", "A1", "A1 is shipped", "u7", "42", ["critical"], "gpt-4.1", False)
    ]
    assert read("tool_calls", "tool, args, status") == [("find", '{"order":"A1"}', "ok")]
    assert read("tasks", "cost_usd") == [(pytest.approx(2 * (100 * 2 + 10 * 8) / 1e6),)]


def test_conversations_outside_a_task_are_told_apart_across_threads(server, make, read):
    server.play(*[order_desk] * 12)
    client = make()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: loop(client, f"A{n}"), range(6)))
    assert sorted(read("tasks", "request, output, status, model_calls, tool_calls")) == [
        (f"A{n}", f"A{n} is shipped", "done", 2, 1) for n in range(6)
    ]


def test_concurrent_async_tasks_keep_their_own_calls(ws, server, make, read):
    server.play(*[lambda body: events(chunk("stop", content=body["messages"][0]["content"]))] * 8)

    async def one(client, text):
        async with ws.task():
            for _ in range(2):
                stream = await say(client, [{"role": "user", "content": text}], stream=True)
                assert [piece.choices[0].delta.content async for piece in stream] == [text]

    async def main():
        async with make(openai.AsyncOpenAI) as client:
            await asyncio.gather(*(one(client, text) for text in "abcd"))

    asyncio.run(main())
    assert sorted(read("tasks", "request, output, model_calls")) == [(t, t, 2) for t in "abcd"]


class City(pydantic.BaseModel):
    city: str


def test_openai_helpers_and_copies_are_traced(server, make, read):
    client, request = make(), {"model": "m", "messages": HELLO}
    chat = client.chat.completions
    server.play(
        completion('{"city":"Oslo"}'), STREAM, completion("raw"), STREAM, completion("copy")
    )
    assert chat.parse(**request, response_format=City).choices[0].message.parsed.city == "Oslo"
    with chat.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.content == "Hi"
    assert chat.with_raw_response.create(**request).parse().choices[0].message.content == "raw"
    with chat.with_streaming_response.create(**request, stream=True) as response:
        assert "[DONE]" in "".join(response.iter_lines())
    say(client.with_options(timeout=5))
    assert read("tasks", "output, input_tokens") == [
        ('{"city":"Oslo"}', 100),
        ("Hi", 7),
        ("raw", 100),
        ("Hi", 7),
        ("copy", 100),
    ]


def test_a_reply_that_the_parse_helper_rejects_was_still_paid_for(server, make, read):
    server.play(completion('{"ci', finish="length"))
    with pytest.raises(openai.LengthFinishReasonError):
        make().chat.completions.parse(model="m", messages=HELLO, response_format=City)
    assert read("decisions", "stop_reason, output_tokens") == [("length", 10)]


def test_the_stream_helpers_of_anthropic_and_responses_are_traced(ws, server, shared, make, read):
    thinking = "openllmetry/anthropic-messages/test_async_anthropic_thinking_streaming_legacy.json"
    response = "pydantic-ai/openai-responses/test_openai_responses_stream.json"
    answers = [recorded(interactions(shared, name)[-1]) for name in (thinking, thinking, response)]
    server.play(*answers)
    request = {"model": "m", "max_tokens": 9, "messages": HELLO}

    async def streamed():
        async with make(anthropic.AsyncAnthropic) as c, c.beta.messages.stream(**request) as stream:
            return "".join([text async for text in stream.text_stream])

    with make(anthropic.Anthropic).messages.stream(**request) as stream:
        texts = ["".join(stream.text_stream)]
    texts.append(asyncio.run(streamed()))
    with make().responses.stream(model="m", input="Hello") as stream:
        texts.append(stream.get_final_response().output_text)
    assert all(texts)
    assert read("tasks", "output, status, output_tokens > 0") == [(t, "done", True) for t in texts]


def test_a_stored_conversation_is_followed_by_its_id(server, make, read):
    call = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
    text = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "OK"}],
    }
    server.play({"id": "r1", "output": [call]}, {"id": "r2", "output": [text]})
    client, result = make(), {"type": "function_call_output", "call_id": "c", "output": "here"}
    client.responses.create(model="m", instructions="Help.", input="Where?")
    client.responses.create(
        model="m", instructions="Help.", input=[result], previous_response_id="r1"
    )
    assert read("steps", "kind, text, parent") == [
        ("message", "Where?", -1),
        ("decision", "", 0),
        ("tool_call", "here", 1),
        ("decision", "OK", 2),
    ]


def test_a_result_that_is_marked_as_an_error_is_a_failed_call(server, make, read):
    use = {"type": "tool_use", "id": "t", "name": "find", "input": {}}
    server.play(claude(use, stop="tool_use"), claude("Sorry"))
    create, request = make(anthropic.Anthropic).messages.create, {"model": "m", "max_tokens": 9}
    said = {"role": "assistant", "content": create(**request, messages=HELLO).content}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Down", "is_error": True}
    create(**request, messages=[*HELLO, said, {"role": "user", "content": [result]}])
    assert read("tool_calls", "status, error") == [("error", "Down")]


def test_the_sdks_own_retries_are_one_decision(server, make, read):
    server.play(Answer({}, 500, {"retry-after-ms": "1"}), completion("Hi"))
    say(make(max_retries=1))
    assert read("decisions", "attempts, text") == [(2, "Hi")]


def test_failures_reach_the_program_unchanged_and_fail_the_task(ws, server, make, read):
    client = make()
    server.play(Answer({}, 401), Answer(events(chunk(content="H")), drop=True), completion("Hi"))
    with pytest.raises(openai.AuthenticationError), ws.task():
        say(client)
    with pytest.raises(openai.APIConnectionError), ws.task():
        list(say(client, stream=True))
    with pytest.raises(KeyError), ws.task():
        say(client)
        raise KeyError(PHONE)
    codes = ["ERR_MODEL_FAILED", "ERR_MODEL_FAILED", "ERR_EXECUTION_FAILED"]
    assert read("tasks", "status, error_code") == [("failed", code) for code in codes]
    assert PHONE not in str(read("tasks", "reason"))


def test_a_stream_that_is_left_early_or_read_late_is_recorded(ws, server, make, read):
    client = make()
    server.play(*[STREAM] * 3)
    with say(client, stream=True) as closed:
        next(closed)
    with ws.task():
        next(say(client, stream=True))
        gc.collect()
    with ws.task():
        late = say(client, stream=True)
    assert len(list(late)) == 4
    assert read("tasks", "status, output") == [("done", "Hi")] * 3


def test_a_reply_that_is_used_before_its_stream_ends_keeps_its_place(ws, server, make, read):
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    server.play(events(chunk("tool_calls", tool_calls=[call]), USAGE), completion("Done"))
    client, find = make(), ar.tool(effect="read", name="find")(lambda: "here")
    with ws.task():
        stream = say(client, stream=True)
        next(stream)
        result = {"role": "tool", "tool_call_id": "a", "content": find()}
        say(client, [*HELLO, {"role": "assistant", "tool_calls": [call]}, result])
    assert read("steps", "kind, effect") == [
        ("message", None),
        ("decision", None),
        ("tool_call", "read"),
        ("decision", None),
    ]


def test_declared_tools_run_as_before_and_are_timed_on_any_thread(ws, server, make, read):
    client, order = make(), object()
    server.play(completion("Summary"))

    @ar.tool(effect="write")
    def refund(amount: float):
        say(client)
        return order

    @ar.tool(effect="read")
    async def find(id: str):
        raise LookupError(id)

    with ws.task("Refund it"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(refund, 5).result() is order
        with pytest.raises(LookupError):
            asyncio.run(find("A1"))
    assert read("tool_calls", "tool, args, effect, status, latency_ms >= 0") == [
        ("refund", '{"amount":5}', "write", "ok", True),
        ("find", '{"id":"A1"}', "read", "error", True),
    ]
    assert read("decisions", "thread") == [("refund",)]


def test_a_thread_that_outlives_its_task_starts_tasks_of_its_own(ws, server, make, read):
    client, go = make(), threading.Event()
    server.play(completion("Late"))
    with ws.task() as task:
        (thread := threading.Thread(target=lambda: go.wait() and say(client))).start()
    go.set()
    thread.join()
    assert read("tasks", "parent_task_id, output") == [(task.id, "Late")]


def test_personal_data_reaches_the_model_but_no_file(tmp_path, server):
    ws, mail, street = ar.Workspace(tmp_path), "ann@example.com", "12 Quay Lane, Leith"
    client = ws.wrap(openai.OpenAI(base_url=server.url, api_key="k"))
    find = ar.tool(effect="read", name="find")(lambda order: {"address": street})
    thoughtful = completion(None, ("find", {"order": PHONE}, "a"))
    thoughtful["choices"][0]["message"]["reasoning_content"] = f"Look up {PHONE}"
    server.play(thoughtful, order_desk)
    with ws.task(user=mail, attributes={"mail": mail}) as task:
        answer = loop(client, PHONE, lambda call: f"Sent to {find(PHONE)['address']}")
        task.score("mail", True, detail=mail)
    assert answer == f"{PHONE} is Sent to {street}"
    written = "".join(path.read_text() for path in (tmp_path / "traces/inbox").glob("*.jsonl"))
    assert "[phone:" in written
    assert not [value for value in (PHONE, mail, street) if value in written]


def test_a_broken_workspace_does_not_break_the_program(tmp_path, server, caplog, monkeypatch):
    # A process logs only the first failure of each kind.
    monkeypatch.setattr(guard, "_reported", set())
    ws = ar.Workspace(tmp_path)
    client = ws.wrap(openai.OpenAI(base_url=server.url, api_key="k"))
    shutil.rmtree(tmp_path / "traces")
    (tmp_path / "traces").write_text("not a folder")
    server.play(order_desk, order_desk, completion("Odd"))
    with caplog.at_level(logging.WARNING), ws.task():
        assert loop(client, "A1") == "A1 is shipped"
        assert say(client, [{"role": "narrator"}]).choices[0].message.content == "Odd"
    assert "could not trace" in caplog.text


def test_a_client_that_shares_connections_with_a_wrapped_one_is_not_traced(server, make, read):
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=completion("Hi")))
    with httpx2.Client(transport=transport) as shared_pool:
        say(make(http_client=shared_pool))
        say(openai.OpenAI(base_url=server.url, api_key="k", http_client=shared_pool))
    assert read("tasks", "output") == [("Hi",)]


@pytest.mark.parametrize("thing", [openai.OpenAI, "openai:gpt-4.1", None])
def test_only_a_client_can_be_wrapped(ws, thing):
    with pytest.raises(ar.BadInput, match="such as OpenAI"):
        ws.wrap(thing)


def test_what_is_open_when_the_process_ends_is_recorded(tmp_path, server):
    server.play(completion(None, ("extract", {}, "a")), STREAM)
    program = f"""
import agentreach as ar, openai, sys
client = ar.Workspace({str(tmp_path)!r}).wrap(openai.OpenAI(base_url={server.url!r}, api_key="k"))
client.chat.completions.create(model="m", messages={HELLO})
next(stream := client.chat.completions.create(model="m", messages={HELLO}, stream=True))
assert not {{"pandas", "plotly", "anthropic"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    tasks = ar.Workspace(tmp_path).traces.rows("SELECT status, model_calls FROM tasks")
    assert tasks == [{"status": "done", "model_calls": 1}] * 2


def test_a_signature_that_redaction_has_voided_is_not_kept(server, make, read):
    server.play(claude({"type": "thinking", "thinking": "Hm", "signature": "s"}, "Hi"))
    messages = [{"role": "user", "content": PHONE}]
    make(anthropic.Anthropic).messages.create(model="m", max_tokens=9, messages=messages)
    assert read("steps", "provider_data") == [(None,), (None,)]


def test_a_score_means_what_it_says(ws):
    given = [ar.Score(False, "rude"), "fail", "False", 0.2, float("nan"), None, 1.0, "pass"]
    with ws.task("Hi") as task:
        for number, value in enumerate(given):
            task.score(str(number), value)
        for wrong in (5, "great", [False], ar.Score("no")):
            with pytest.raises(ar.BadInput, match="the score 'odd'"):
                task.score("odd", wrong)
    rows = ws.traces.rows("FROM scores QUALIFY round = max(round) OVER () ORDER BY scorer")
    assert [row["passed"] for row in rows] == [False] * 4 + [None, None, True, True]
    assert (rows[0]["detail"], rows[3]["value"]) == ("rude", 0.2)
