import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentreach as ar
from agentreach.protocol.canonical import canonical_json, dump_json, fingerprint, plain
from agentreach.protocol.documents import Document, dump_yaml, read_yaml
from agentreach.protocol.lines import dump_line
from agentreach.protocol.messages import hash_history

TRICKY = st.sampled_from(
    ["no", "0042", "1e3", "1.", ".5", "1_000", "~", "12:30", "2026-01-01", "<<"]
)
TEXT = st.text(st.characters(), max_size=8) | TRICKY
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


class Holder(Document):
    value: list


def shuffled(value):
    if isinstance(value, dict):
        return {k: shuffled(value[k]) for k in random.Random(1).sample(list(value), len(value))}
    return [shuffled(item) for item in value] if isinstance(value, list) else value


@given(VALUES)
def test_any_value_becomes_strict_json(value):
    text = dump_json(plain(value)).encode()
    assert json.loads(text, parse_constant=pytest.fail) == plain(value)


@given(VALUES)
def test_a_stored_line_is_the_plain_value_as_one_line_of_strict_json(value):
    line = dump_line(value).encode()
    assert json.loads(line, parse_constant=pytest.fail) == plain(value)
    assert b"\n" not in line


@given(VALUES.map(plain), VALUES.map(plain))
def test_hashes_ignore_key_order_and_nothing_that_matters(a, b):
    assert fingerprint(shuffled(a)) == fingerprint(a)
    assert json.loads(canonical_json(a)) == a
    assert a == b or fingerprint(a) != fingerprint(b)


def test_a_history_hash_ignores_generated_ids_but_not_order():
    def said(id):
        return [
            ar.Message("assistant", "", [ar.ToolCall("pay", {"n": 1}, id)]),
            ar.Message("tool", "ok", tool_call_id=id),
        ]

    assert hash_history(said("a")) == hash_history(said("b")) != hash_history(said("a")[::-1])


@given(value=VALUES.map(plain))
def test_yaml_gives_back_what_was_written(tmp_path, value):
    path = tmp_path / "file.yaml"
    path.write_text(dump_yaml({"value": [value]}), encoding="utf-8")
    assert canonical_json(read_yaml(path, Holder)[0].value) == canonical_json([value])


@given(text=st.text("ab:-[]{}&*!|>'\"#%? \n1", max_size=30))
def test_any_yaml_is_read_or_refused_with_its_file(tmp_path, text):
    path = tmp_path / "file.yaml"
    path.write_text(f"value: {text}")
    try:
        assert all(isinstance(held.value, list) for held in read_yaml(path, Holder))
    except ar.BadInput as error:
        assert "file.yaml" in str(error)
