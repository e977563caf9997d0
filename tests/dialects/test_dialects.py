import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.dialects import anthropic, openai_chat, openai_responses
from agentreach.dialects.calls import safe_name, with_sound_ids
from agentreach.protocol.errors import BadInput
from agentreach.protocol.messages import Message, ToolCall, ToolDefinition, hash_history
from tests.provider_server import chunk, claude, completion

DIALECTS = pytest.mark.parametrize("dialect", [openai_chat, openai_responses, anthropic])
PICTURE = "data:image/png;base64,AAAA"

words = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8).filter(str.strip)
calls = st.builds(
    ToolCall,
    st.sampled_from(["find", "refund"]),
    st.dictionaries(words, st.integers() | words, max_size=2),
    st.sampled_from([None, "", "a", "b", "functions.find:0", "x" * 99]),
)


@st.composite
def conversations(draw):
    messages = [Message("system", draw(words))]
    for _ in range(draw(st.integers(1, 3))):
        images = draw(st.lists(st.sampled_from([PICTURE, "https://example.com/a.png"]), max_size=2))
        messages.append(Message("user", draw(words), images=images))
        for asked in draw(st.lists(st.lists(calls, min_size=1, max_size=3), max_size=2)):
            messages.append(Message("assistant", draw(st.just("") | words), asked))
            messages += [Message("tool", draw(words), (), call.id, call.name) for call in asked]
        messages.append(Message("assistant", draw(words)))
    return messages


@DIALECTS
@given(conversations())
def test_a_conversation_comes_back_from_the_wire_with_the_same_hash(dialect, messages):
    tools = [ToolDefinition("find", "Find it.", {"type": "object", "properties": {}})]
    body = json.loads(json.dumps(dialect.write_request(messages, tools)))
    read = dialect.read_request(body)
    assert hash_history(read) == hash_history(messages)
    assert [message.tool for message in read] == [message.tool for message in messages]
    assert dialect.read_tools(body["tools"]) == tools


@given(conversations(), st.integers(0, 20))
def test_ids_are_made_unique_and_stay_the_same_as_a_conversation_grows(messages, length):
    sound = with_sound_ids(messages)
    ids = [call.id for message in sound for call in message.tool_calls]
    assert all(ids) and len(set(ids)) == len(ids)
    assert [message.tool_call_id for message in sound if message.role == "tool"] == ids
    assert with_sound_ids(messages[:length]) == sound[:length]


@given(st.text(min_size=1, max_size=80))
def test_a_safe_name_is_one_that_every_provider_accepts(name):
    safe = safe_name(name)
    assert safe.isascii() and safe.replace("-", "_").isidentifier() and len(safe) <= 64
    assert safe_name(safe) == safe


FIELDS = [
    *("role", "content", "type", "text", "tool_calls", "function", "name", "arguments", "input"),
    *("output", "choices", "message", "usage", "source", "image_url", "custom", "function_call"),
    *("id", "status", "cost", "incomplete_details", "messages"),
]
WORDS = ["user", "assistant", "tool", "text", "tool_use", "tool_result", "image", "function_call"]
wire = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
)


@DIALECTS
@given(st.dictionaries(st.sampled_from(FIELDS), wire), st.sampled_from(WORDS[:3]))
def test_what_is_not_of_the_format_is_bad_input_and_nothing_else(dialect, fields, role):
    item = {**fields, "role": role}
    for read, value in [
        (dialect.read_messages, [item]),
        (dialect.read_tools, [fields]),
        (dialect.read_reply, fields),
        (dialect.read_reply, {"choices": [{"message": item}], "content": [item], "output": [item]}),
    ]:
        with contextlib.suppress(BadInput):
            assert read(value) is not None


@pytest.mark.parametrize(
    ("dialect", "body", "stop"),
    [
        (openai_chat, completion("H", finish="length"), "length"),
        (openai_chat, completion(None, ("f", {}, "a"), finish="length"), "length"),
        (openai_chat, completion(None, ("f", {}, "a"), finish="stop"), "tool_calls"),
        (openai_chat, completion(None, finish="content_filter"), "refusal"),
        (openai_chat, completion(None, finish="insufficient_system_resource"), "error"),
        (openai_chat, completion(None, finish="MALFORMED_FUNCTION_CALL"), "error"),
        (openai_chat, {"choices": [{"message": {"refusal": "No"}}]}, "refusal"),
        (anthropic, claude("H", stop="model_context_window_exceeded"), "length"),
        (anthropic, claude("H", stop="pause_turn"), "pause"),
        (anthropic, claude(stop="refusal"), "refusal"),
        (anthropic, claude("{", stop="schema_enforcement_failed"), "error"),
        (openai_responses, {"output": [], "status": "incomplete"}, "length"),
    ],
)
def test_stop_reasons_come_in_one_shape(dialect, body, stop):
    assert dialect.read_reply(body).stop_reason == stop


@DIALECTS
def test_broken_arguments_go_back_as_valid_json(dialect):
    said = Message("assistant", "", [ToolCall.parse("find", '{"id": "A1', "a")])
    (read,) = dialect.read_messages(dialect.write_messages([said]))
    assert read.tool_calls[0].args == {"invalid_json": '{"id": "A1'}


@DIALECTS
def test_the_image_of_a_result_reaches_the_model(dialect):
    asked = Message("assistant", "", [ToolCall("look", {}, "a"), ToolCall("look", {}, "b")])
    results = [Message("tool", "seen", (), "a", images=[PICTURE]), Message("tool", "no", (), "b")]
    read = dialect.read_messages(dialect.write_messages([asked, *results]))
    assert [message.role for message in read[:3]] == ["assistant", "tool", "tool"]
    assert [url for message in read for url in message.images] == [PICTURE]


def test_signed_blocks_keep_their_places_when_the_text_is_redacted():
    first = {"type": "thinking", "thinking": "Hm", "signature": "s1"}
    second = {"type": "redacted_thinking", "data": "s2"}
    call = {"type": "tool_use", "id": "a", "name": "find", "input": {}}
    body = claude(first, "One. ", second, "Call 555", call)
    said = anthropic.read_reply(body).message
    assert anthropic.write_messages([said])[0]["content"] == body["content"]
    said.text = "One. Call [phone:abcd]"
    edited = claude(first, "One. ", second, "Call [phone:abcd]", call)
    assert anthropic.write_messages([said])[0]["content"] == edited["content"]
    assert "555" not in json.dumps(said.provider_data)


def test_a_phase_goes_back_but_reasoning_that_was_left_at_the_provider_does_not():
    output = [
        {"type": "reasoning", "id": "rs", "summary": []},
        {
            "type": "message",
            "id": "msg",
            "role": "assistant",
            "phase": "commentary",
            "content": "H",
        },
    ]
    said = openai_responses.read_reply({"output": output}).message
    (item,) = openai_responses.write_messages([said])
    assert item["phase"] == "commentary"
    assert "id" not in item


def streamed(*chunks):
    stream = openai_chat.start_stream()
    for piece in chunks:
        stream.add(piece)
    return openai_chat.read_reply(stream.body()).message


def test_whole_calls_streamed_without_ids_stay_apart_and_keep_their_signatures():
    signature = {"google": {"thought_signature": "s"}}
    one = {"id": "", "function": {"name": "find", "arguments": '{"n":1}'}}
    two = {"id": "", "function": {"name": "find", "arguments": '{"n":2}'}}
    said = streamed(chunk(tool_calls=[one | {"extra_content": signature}]), chunk(tool_calls=[two]))
    assert [call.args for call in said.tool_calls] == [{"n": 1}, {"n": 2}]
    sent = openai_chat.write_messages([said])[0]["tool_calls"]
    assert [call.get("extra_content") for call in sent] == [signature, None]


def test_pieces_of_reasoning_and_of_a_character_are_joined():
    detail = {"type": "reasoning.text", "index": 0}
    said = streamed(
        chunk(reasoning_details=[detail | {"text": "a"}], content="\ud83d"),
        chunk(reasoning_details=[detail | {"text": "b", "signature": "s"}], content="\ude00"),
    )
    assert said.text == "\U0001f600"
    sent = openai_chat.write_messages([said])[0]
    assert sent["reasoning_details"] == [detail | {"text": "ab", "signature": "s"}]


def test_reasoning_that_is_counted_beside_the_output_is_added_to_it():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 35}
    usage["completion_tokens_details"] = {"reasoning_tokens": 20}
    assert openai_chat.read_usage(usage).output_tokens == 25
