import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentreach as ar
from agentreach.models.providers import (
    AnthropicModel,
    OpenAIChatModel,
    OpenAIResponsesModel,
    model_named,
)
from agentreach.pricing import Price, PriceList
from agentreach.process.threads import block_on
from agentreach.protocol.failures import classify
from agentreach.protocol.messages import Message, ToolCall, ToolDefinition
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

KINDS = {
    "chat": OpenAIChatModel,
    "responses": OpenAIResponsesModel,
    "anthropic-messages": AnthropicModel,
}
HELLO = [Message("user", "Hello")]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
RESPONSE = {"status": "completed", "output": [{"role": "assistant", "content": "Hi"}]}
GREETINGS = {"chat": completion("Hi"), "responses": RESPONSE, "anthropic-messages": claude("Hi")}


@pytest.fixture(scope="module")
def server():
    with Provider() as provider:
        yield provider


def ask(server, api, answer=None, messages=HELLO, tools=(), *, model="m", chat=None, **options):
    server.play(GREETINGS[api] if answer is None else answer)
    asked = KINDS[api](model, base_url=server.url, **options)
    return block_on(asked.chat(messages, tools, **(chat or {})))


def failure_of(server, api, answer, stream=False):
    with pytest.raises(Exception) as raised:
        ask(server, api, answer, chat={"on_text": len} if stream else {})
    assert len(server.requests) == 1, "the SDK must not retry by itself"
    return classify(raised.value)


def test_every_recording_gives_its_expected_figures(server, shared):
    checked = 0
    for name, api, recording, figures in recordings(shared):
        for interaction, expected in zip(recording, figures["interactions"], strict=True):
            checked += 1
            if expected["status"] != 200:
                failure = failure_of(server, api, recorded(interaction))
                assert failure.transient == (expected["status"] == 429), name
                continue
            pieces = []
            chat = {"on_text": pieces.append} if expected["streamed"] else {}
            reply = ask(server, api, recorded(interaction), chat=chat)
            calls = reply.message.tool_calls
            assert [call.name for call in calls] == expected["tool_names"], name
            assert not any(call.broken_args for call in calls), name
            assert reply.message.text or calls or reply.stop_reason == "length", name
            assert (reply.stop_reason == "tool_calls") == bool(calls), name
            assert "".join(pieces) == (reply.message.text if chat else ""), name
            for figure in expected.keys() & reply.usage.__dataclass_fields__.keys():
                assert getattr(reply.usage, figure) == expected[figure], (name, figure)
    assert checked > 70


@pytest.mark.parametrize(
    ("name", "api", "history"),
    [
        ("anthropic-messages/test_anthropic_tool_with_thinking", "anthropic-messages", "messages"),
        (
            "anthropic-messages/test_anthropic_model_thinking_part_redacted",
            "anthropic-messages",
            "messages",
        ),
        ("openai-responses/test_openai_responses_thinking_with_tool_calls", "responses", "input"),
        ("deepseek-chat/test_deepseek_deferred_capability_with_thinking", "chat", "messages"),
    ],
)
def test_reasoning_goes_back_as_the_provider_accepted_it(server, shared, name, api, history):
    first, second, *_ = interactions(shared, f"pydantic-ai/{name}.json")
    said = ask(server, api, recorded(first)).message
    said.provider_data = json.loads(json.dumps(said.provider_data))
    ask(server, api, messages=[*HELLO, said])

    def meaning(items):
        for item in items:
            for call in [item, *(c["function"] for c in item.get("tool_calls", ()))]:
                call |= {"arguments": json.loads(call["arguments"])} if "arguments" in call else {}
        return items

    sent = server.requests[0].body[history][1:]
    accepted = second["request"]["body"][history]
    start = next(n for n, item in enumerate(accepted) if item.get("role") not in ("system", "user"))
    assert meaning(sent) == meaning(accepted[start : start + len(sent)])
    for other in KINDS.keys() - {api}:
        ask(server, other, messages=[*HELLO, said])
        with_reasoning = server.requests[0].body
        ask(server, other, messages=[*HELLO, Message("assistant", said.text, said.tool_calls)])
        assert with_reasoning == server.requests[0].body


def test_reasoning_survives_a_wait_a_resume_and_a_replay(ws, server, shared, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    name = "pydantic-ai/anthropic-messages/test_anthropic_tool_with_thinking.json"
    first, second = interactions(shared, name)
    country = ar.tool(effect="read", name="get_user_country", needs_approval=True)(lambda: "Mexico")
    agent = ar.Agent("guide", "anthropic:claude-sonnet-4-0", tools=[country])
    server.play(recorded(first), recorded(second))
    task = ws.run(agent, "What is the largest city in my country?")
    later = ar.Workspace(ws.path)
    later.approvals.approve(later.approvals.pending()[0].id, by=ar.User("lead"))
    assert later.resume(agent, task.id).status == "done"
    assert server.requests[1].body["messages"][1] == second["request"]["body"]["messages"][1]
    server.play(recorded(second), recorded(second))
    later.replay_decisions("live", batch="again", progress=False)
    assert first["response"]["body"]["content"][0]["signature"] in str(server.requests)


def test_the_engine_alone_retries(tmp_path, server):
    (tmp_path / "agentreach.yaml").write_text("retries: {waits: [0, 0, 0]}")
    server.play(*[Answer({}, 500)] * 12)
    task = ar.Workspace(tmp_path).run(
        ar.Agent("a", OpenAIChatModel("m", base_url=server.url)), "Hi"
    )
    assert (task.error_code, len(server.requests)) == ("ERR_MODEL_FAILED", 4)


def test_a_streamed_signature_is_put_together(server, shared):
    name = "openllmetry/anthropic-messages/test_async_anthropic_thinking_streaming_legacy.json"
    (interaction,) = interactions(shared, name)
    reply = ask(server, "anthropic-messages", recorded(interaction), chat={"on_text": len})
    thinking = reply.message.provider_data["anthropic"][0]
    assert len(thinking["signature"]) > 100
    assert thinking["signature"] in interaction["response"]["body_sse"]
    assert thinking["thinking"] and thinking["thinking"] not in reply.message.text


def test_cached_tokens_are_counted_once_in_either_shape(server):
    fresh = {"input_tokens": 5, "output_tokens": 0}
    cache = {"cache_read_input_tokens": 128_955, "cache_creation_input_tokens": 1253}
    details = {"cached_tokens": 128_955, "cache_write_tokens": 1253}
    whole = {"prompt_tokens": 130_213, "completion_tokens": 0, "prompt_tokens_details": details}
    prices = PriceList({"m": Price(input=3, cached_input=0.3, cache_write=3.75, output=15)})
    for api, usage in (("anthropic-messages", fresh | cache), ("chat", whole)):
        reply = ask(server, api, GREETINGS[api] | {"usage": usage})
        assert reply.usage.input_tokens == 130_213
        assert prices.rates("m", time=None).cost(reply.usage) == pytest.approx(0.04340025)


def error_event(kind):
    return {"type": "error", "error": {"type": kind, "message": "Oh"}}


def failed_response(code):
    return {"status": "failed", "output": [], "error": {"code": code, "message": "Oh"}}


@pytest.mark.parametrize(
    ("api", "answer", "code", "transient"),
    [
        ("chat", Answer({"error": {"code": "insufficient_quota"}}, 429), "RATE_LIMITED", False),
        ("chat", Answer({"error": {"message": "No balance"}}, 402), "EXECUTION_FAILED", False),
        ("chat", Answer({}, 500, {"x-should-retry": "false"}), "DOWNSTREAM_FAILED", False),
        ("chat", {"error": {"code": 429, "message": "Oh"}}, "RATE_LIMITED", True),
        ("chat", {"error": {"code": 400, "message": "Oh"}}, "EXECUTION_FAILED", False),
        ("chat", {"choices": [{"error": {"code": 502}}]}, "DOWNSTREAM_FAILED", True),
        ("chat", completion("H", finish="insufficient_system_resource"), "DOWNSTREAM_FAILED", True),
        ("chat", {"choices": []}, "EXECUTION_FAILED", False),
        ("chat", events(chunk(content="H"), {"error": {"code": 503}}), "DOWNSTREAM_FAILED", True),
        ("chat", events({"error": {"code": "context_length_exceeded"}}), "EXECUTION_FAILED", False),
        ("chat", events(chunk(content="H")), "CONNECTION_FAILED", True),
        ("chat", Answer(events(chunk(content="H")), drop=True), "CONNECTION_FAILED", True),
        ("chat", Answer(completion("Hi"), drop=True), "CONNECTION_FAILED", True),
        ("responses", failed_response("server_error"), "DOWNSTREAM_FAILED", True),
        ("responses", failed_response("invalid_image"), "EXECUTION_FAILED", False),
        (
            "responses",
            events({"type": "response.failed", "response": failed_response("rate_limit_exceeded")}),
            "RATE_LIMITED",
            True,
        ),
        ("responses", events({"type": "error", "code": "server_error"}), "DOWNSTREAM_FAILED", True),
        ("anthropic-messages", Answer({}, 529), "DOWNSTREAM_FAILED", True),
        ("anthropic-messages", events(error_event("overloaded_error")), "DOWNSTREAM_FAILED", True),
        ("anthropic-messages", events(error_event("billing_error")), "EXECUTION_FAILED", False),
        (
            "anthropic-messages",
            events({"type": "message_start", "message": claude()}),
            "CONNECTION_FAILED",
            True,
        ),
    ],
)
def test_failures_are_classified_wherever_they_are_reported(server, api, answer, code, transient):
    failure = failure_of(server, api, answer, isinstance(getattr(answer, "body", answer), str))
    assert (failure.code.name, failure.transient) == (f"ERR_{code}", transient)


@pytest.mark.parametrize("api", KINDS)
def test_retry_after_reaches_the_retry_policy(server, api):
    assert failure_of(server, api, Answer({}, 429, {"retry-after-ms": "1500"})).retry_after == 1.5


@pytest.mark.parametrize("api", KINDS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_web_page_in_place_of_a_reply_points_at_the_base_url(server, api, stream):
    page = Answer("<html>Welcome</html>", headers={"content-type": "text/html"})
    failure = failure_of(server, api, page, stream)
    assert "check the base URL" in failure.message
    assert not failure.transient


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Exception) as raised:
            block_on(OpenAIChatModel("m", base_url=url, timeout=0.05).chat(HELLO))
    assert classify(raised.value).code.name == "ERR_TOOL_TIMEOUT"


def test_a_server_that_ignores_streaming_still_gives_its_text(server):
    pieces = []
    assert ask(server, "chat", chat={"on_text": pieces.append}).message.text == "Hi"
    assert pieces == ["Hi"]


def test_a_stream_without_usage_leaves_it_unknown(server):
    reply = ask(server, "chat", events(chunk("stop", content="Hi")), chat={"on_text": len})
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (None, None)
    assert server.requests[0].body["stream_options"] == {"include_usage": True}


@pytest.mark.parametrize(
    ("api", "model", "field"),
    [
        ("chat", "gpt-5", "max_completion_tokens"),
        ("chat", "o3", "max_completion_tokens"),
        ("chat", "deepseek-chat", "max_tokens"),
        ("responses", "gpt-5", "max_output_tokens"),
        ("anthropic-messages", "claude-sonnet-4-5", "max_tokens"),
    ],
)
def test_options_are_spelled_as_each_server_wants(server, api, model, field):
    ask(server, api, model=model, max_tokens=50, temperature=0, extra_body={"top_p": 0.5})
    body = server.requests[0].body
    assert {key: body[key] for key in body if key.startswith("max_")} == {field: 50}
    assert (body["model"], body["temperature"], body["top_p"]) == (model, 0, 0.5)


def test_a_long_anthropic_reply_is_streamed(server):
    ask(server, "anthropic-messages", max_tokens=64_000)
    assert server.requests[0].body["stream"] is True


def test_responses_stores_nothing_and_keeps_optional_parameters_optional(server):
    ask(server, "responses", tools=[ToolDefinition("find", "", SCHEMA)])
    body = server.requests[0].body
    assert (body["store"], body["tools"][0]["strict"]) == (False, False)


def test_structured_output_is_asked_for_in_each_dialect(server):
    def body(api, schema=SCHEMA, **options):
        ask(server, api, chat={"output_schema": schema}, **options)
        return server.requests[0].body

    assert body("chat")["response_format"]["json_schema"]["schema"] == SCHEMA
    assert body("chat", model="deepseek-chat")["response_format"] == {"type": "json_object"}
    assert body("responses")["text"]["format"]["schema"] == SCHEMA
    config = body("anthropic-messages", extra_body={"output_config": {"effort": "low"}})
    assert config["output_config"]["effort"] == "low"
    assert config["output_config"]["format"]["schema"] == SCHEMA | {"additionalProperties": False}
    mapping = body("anthropic-messages", {"type": "object", "additionalProperties": SCHEMA})
    assert "output_config" not in mapping
    assert "additionalProperties" in mapping["system"]


def test_a_tool_name_that_a_provider_would_refuse_is_translated_both_ways(server):
    tools = [ToolDefinition("shop.find", "", SCHEMA)]
    history = [*HELLO, Message("assistant", "", [ToolCall("shop.find")]), Message("tool", "{}")]
    reply = ask(server, "chat", completion(None, ("shop_find", {}, "a")), history, tools)
    assert b"shop.find" not in server.requests[0].raw
    assert reply.message.tool_calls[0].name == "shop.find"
    with pytest.raises(ar.BadInput, match="apart"):
        ask(server, "chat", tools=[*tools, ToolDefinition("shop_find", "", SCHEMA)])


@pytest.mark.parametrize("name", ["gpt-4.1", "openai:", "gemini:flash", ""])
def test_a_bad_name_is_refused_at_once(name):
    with pytest.raises(ar.BadInput):
        model_named(name)


def test_defining_an_agent_imports_no_sdk_and_no_asyncio():
    program = (
        "import sys, agentreach as ar\n"
        "assert ar.Agent('a', 'openai:qwen3:8b').chat_model.name == 'openai:qwen3:8b'\n"
        "ar.Agent('a', 'anthropic:x'), ar.Agent('a', 'openai-responses:x')\n"
        "assert not {'openai', 'anthropic', 'httpx2', 'asyncio'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("kind", KINDS.values())
def test_a_missing_key_names_its_variable(kind, server, monkeypatch):
    monkeypatch.setattr(kind, "_home", server.url)
    with pytest.raises(
        ar.BadInput, match=r"set the environment variable (OPENAI|ANTHROPIC)_API_KEY"
    ):
        block_on(kind("m").chat(HELLO))


def test_a_compatible_server_needs_no_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.play(completion("Hi"))
    assert block_on(model_named("openai:smol").chat(HELLO)).message.text == "Hi"
    assert server.requests[0].path == "/v1/chat/completions"


@pytest.mark.parametrize("api", KINDS)
def test_another_server_gets_only_the_key_that_is_named_for_it(server, api, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "for-the-maker")
    monkeypatch.setenv("OTHER_KEY", "for-the-other\n")
    ask(server, api)
    assert "for-the" not in str(server.requests[0].headers)
    ask(server, api, api_key_env="OTHER_KEY")
    assert "for-the-other" in str(server.requests[0].headers)
    assert "for-the-maker" not in str(server.requests[0].headers)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_one_model_serves_threads_loops_and_forks(server):
    model = pickle.loads(pickle.dumps(OpenAIChatModel("m", base_url=server.url)))
    server.play()
    server.always = lambda body: completion(body["messages"][0]["content"])

    def echo(number):
        run = asyncio.run if number % 2 else block_on
        return int(run(model.chat([Message("user", str(number))])).message.text)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(echo, range(10))) == list(range(10))
    assert echo(20) == 20
    if hasattr(os, "fork"):
        if (child := os.fork()) == 0:
            try:
                os._exit(echo(30))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 30
    assert echo(40) == 40


@pytest.mark.parametrize("api", KINDS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_real_model_takes_a_history_with_tools(local_model_url, api, stream):
    url = local_model_url + ("" if api == "anthropic-messages" else "/v1")
    history = [
        Message("system", "Be brief."),
        Message("user", "What is the weather in Oslo?"),
        Message("assistant", "", [ToolCall("weather", {"city": "Oslo"})]),
        Message("tool", '{"sky":"clear"}', tool="weather"),
    ]
    pieces = []
    model = KINDS[api]("smol", base_url=url, max_tokens=12, temperature=0)
    tools = [ToolDefinition("weather", "The weather in a city.", SCHEMA)]
    reply = block_on(model.chat(history, tools, on_text=pieces.append if stream else None))
    assert reply.message.text or reply.message.tool_calls
    assert reply.usage.input_tokens > 40
    assert 0 < reply.usage.output_tokens <= 12
    assert "".join(pieces) == (reply.message.text if stream else "")


def test_a_real_model_answers_in_the_schema(local_model_url):
    schema = SCHEMA | {"properties": {"city": {"enum": ["Oslo", "Rome"]}}}
    model = OpenAIChatModel("smol", base_url=f"{local_model_url}/v1", max_tokens=40, temperature=0)
    reply = block_on(model.chat(HELLO, output_schema=schema | {"additionalProperties": False}))
    assert json.loads(reply.message.text)["city"] in ("Oslo", "Rome")
