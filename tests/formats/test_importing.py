import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentreach as ar
from agentreach.formats.recognising import read_record
from agentreach.formats.records import MAX_RECORD_BYTES, read_body
from tests.formats.synthetic import conversation, request, tau, trace, write_lines


def column(ws, name, batch="b"):
    rows = ws.traces.rows(
        f"SELECT {name} AS it FROM tasks WHERE batch = ? ORDER BY request", [batch]
    )
    return [row["it"] for row in rows]


def stored_files(ws):
    return {path: path.read_bytes() for path in (ws.path / "traces").rglob("*") if path.is_file()}


def test_importing_twice_adds_nothing_but_another_batch_gets_its_own_tasks(ws, tmp_path):
    path = write_lines(tmp_path / "chats.jsonl", [conversation(), conversation()])
    (packed := tmp_path / "copy").write_bytes(gzip.compress(path.read_bytes()))
    assert ws.import_traces([path, packed], "b").tasks == 2
    again = ws.import_traces(packed, "b")
    assert (again.tasks, again.already_imported) == (0, 2)
    assert ws.import_traces(str(path), "other").tasks == 2
    assert len(ws.sql("FROM decisions")) == 8


def test_different_runs_of_the_same_task_ids_are_all_kept(ws, tmp_path):
    for name, reward in (("monday", 1.0), ("tuesday", 0.93)):
        (tmp_path / name).write_text(json.dumps([tau(0, reward, name)], indent=2))
        ws.import_traces(tmp_path / name, "b")
    assert column(ws, "case_id") == ["0", "0"]
    assert sorted(column(ws, "passed")) == [False, True]


def test_equal_task_ids_of_different_domains_are_different_cases(ws, tmp_path):
    def results(domain, trial=0):
        policy = {"role": "system", "content": f"# {domain.title()} agent policy"}
        record = tau(7, 1) | {"trial": trial, "traj": [policy, *conversation(domain)["messages"]]}
        return write_lines(tmp_path / f"{domain}.json", [[record]])

    ws.import_traces([results("retail"), results("airline")], "b")
    assert column(ws, "case_id") == ["airline/7", "retail/7"]
    for domain, trial in (("airline", 0), ("retail", 0), ("airline", 1)):
        ws.import_traces(results(domain, trial), "one by one")
    assert column(ws, "case_id", "one by one") == ["7", "7", "retail/7"]


def test_a_logged_request_with_its_response_is_one_model_call(ws, tmp_path):
    *messages, answer = conversation()["messages"]
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    record = {"messages": messages, "response": {"choices": [{"message": answer}], "usage": usage}}
    ws.import_traces(write_lines(tmp_path / "a.jsonl", [record]), "b")
    assert column(ws, "(model_calls, input_tokens, output)") == [(1, 9, "Shipped.")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"[%s]" % (b"9" * 5000), "line 1: Exceeds the limit"),
        (b"name,value\n1,2", "is not in a known format.*tau2-bench"),
        (
            json.dumps(conversation()).encode() + b'\n\n{"messages": [\n',
            "line 3, column 15: the JSON is cut off",
        ),
        (b'[\n{"traj": [],}\n]', "line 2, column 12: not JSON"),
        (json.dumps([tau(0, 1), {"traj": []}]).encode(), "item 2: lacks 'task_id'"),
        (json.dumps([tau(0, "high")]).encode(), "item 1: the reward must be a number"),
        (b'{"messages": [{"role": "robot"}]}', "role is one of"),
        (json.dumps(conversation(model=7)).encode(), "model: Input should be a valid string"),
        (
            b'{"simulations": [{"task_id": "1", "messages": [{"role": "tool"}]}]}',
            "simulation 1: message 1: is a result",
        ),
        (b'{"messages": "\xff"}', "line 1: is not UTF-8"),
        (json.dumps(conversation()).encode("utf-16"), "is UTF-16"),
        (gzip.compress(json.dumps(conversation()).encode())[:-20], "gzip data is cut off"),
        (b"PK\x03\x04 and no more", "archive is cut off"),
        (b"\n\x05\x12\x03", "is not OTLP protobuf"),
        (b"[" * 200_000, "nested more than 100 levels"),
        (
            b'{"messages": [{"role": "user", "content": %s}]}' % (b"[" * 150 + b"]" * 150),
            "nested more than 100",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_among_good_ones_is_named_and_changes_nothing(ws, tmp_path, content, message):
    good = write_lines(tmp_path / "good.jsonl", [conversation()])
    (bad := tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ar.BadInput, match=rf"bad\.json.*{message}"):
        ws.import_traces([good, bad], "b")
    assert stored_files(ws) == {}


def test_a_record_past_the_size_limit_is_refused_without_unpacking_the_rest(ws, tmp_path):
    megabyte = gzip.compress(b"a" * 2**20)
    content = gzip.compress(b'{"messages": "') + megabyte * ((MAX_RECORD_BYTES >> 20) + 2)
    (path := tmp_path / "huge.json.gz").write_bytes(content + b"not even gzip")
    with pytest.raises(ar.BadInput, match="is over 256 MB in one piece"):
        ws.import_traces(path, "b")


def test_a_fault_in_the_first_line_is_reported_without_reading_on(ws, tmp_path):
    rest = gzip.compress(b" " * 2**20) + b"not even gzip"
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"{'messages': []}\n") + rest)
    with pytest.raises(ar.BadInput, match="line 1, column 2: not JSON"):
        ws.import_traces(path, "b")


def test_records_may_share_a_line(ws, tmp_path):
    a, b, c = (json.dumps(conversation(text)) for text in "abc")
    (path := tmp_path / "joined.jsonl").write_text(f"{a}{b}\n{c}")
    assert ws.import_traces(path, "b").tasks == 3


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(ws, tmp_path):
    lines = [json.dumps(conversation(text), ensure_ascii=False) for text in ("订单\u2028", "b")]
    (path := tmp_path / "a.jsonl").write_bytes(("\ufeff\r\n" + "\r\n\r\n".join(lines)).encode())
    ws.import_traces(path, "b")
    assert column(ws, "request") == ["b", "订单\u2028"]


def test_odd_characters_and_numbers_are_stored(ws, tmp_path):
    odd = conversation("nul \x00 and half \ud83d")
    odd["messages"][1]["tool_calls"][0] |= {
        "id": "\ud83d",
        "function": {"name": "f", "arguments": '{"x": NaN}'},
    }
    ws.import_traces(write_lines(tmp_path / "odd.jsonl", [odd]), "b")
    assert column(ws, "request") == ["nul \x00 and half \ufffd"]
    assert ws.traces.rows("SELECT args FROM tool_calls") == [{"args": '{"x":"NaN"}'}]


def test_a_folder_is_searched_and_what_is_left_out_is_named(ws, tmp_path):
    (folder := tmp_path / "logs" / "monday").mkdir(parents=True)
    write_lines(folder / "A.JSONL", [conversation()])
    for name in ("notes.txt", ".DS_Store", "._A.jsonl"):
        (folder / name).write_text("hello")
    imported = ws.import_traces(folder.parent, "b")
    assert (imported.tasks, imported.warnings) == (1, ["left out 1 other file(s): notes.txt"])


def test_an_anthropic_result_that_is_marked_as_an_error_is_one(ws, tmp_path):
    result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": "No such order",
        "is_error": True,
    }
    messages = [
        {"role": "user", "content": "Order 7?"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
        },
        {"role": "user", "content": [result]},
    ]
    ws.import_traces(
        write_lines(tmp_path / "a.jsonl", [{"system": "Hi", "messages": messages}]), "b"
    )
    assert ws.traces.rows("SELECT status, error FROM tool_calls") == [
        {"status": "error", "error": "No such order"}
    ]


def test_the_import_says_what_can_be_replayed_and_what_the_rest_lack(ws, tmp_path):
    cut_short = conversation("b")
    del cut_short["messages"][2:]
    imported = ws.import_traces(
        write_lines(tmp_path / "a.jsonl", [conversation("a"), cut_short]), "b"
    )
    assert (imported.replayable, imported.decisions_replayable) == (1, 2)
    assert "1 task: a tool call has no recorded result" in str(imported)
    assert ["tool_results" in lacks for lacks in column(ws, "attributes ->> 'lacks'")] == [
        False,
        True,
    ]


def test_tasks_pair_by_their_request_or_by_a_named_attribute(ws, tmp_path):
    first = write_lines(tmp_path / "1.jsonl", [request(*trace(1, "Hi", **{"app.ticket": "T-1"}))])
    second = write_lines(tmp_path / "2.jsonl", [conversation("Hi", metadata={"Ticket": "T-1"})])
    for path in (first, second):
        ws.import_traces(path, "by request")
        ws.import_traces(path, "named", case_by="ticket")
    assert len(set(column(ws, "case_id", "by request"))) == 1
    assert column(ws, "case_id", "named") == ["T-1", "T-1"]
    with pytest.raises(ar.BadInput, match=r"no task has 'app\.tickt'; did you mean 'app\.ticket'"):
        ws.import_traces(first, "misspelt", case_by="app.tickt")


@pytest.fixture
def three_traces(tmp_path):
    traces = [request(*trace(n, f"Request {n}", ticket=f"T-{n}")) for n in (1, 2, 3)]
    return write_lines(tmp_path / "spans.jsonl", traces)


@pytest.mark.parametrize(
    "sheet",
    [
        f"trace_id,passed\n{1:032x},true\n{2:032x},FALSE\n{3:032x},\n",
        "\ufeffReview of March\r\n\r\nRequest;Outcome\r\nRequest\u00a01;Pass\r\nRequest 2;fail\r\n",
        "notes;ticket;reward\nfine;T-1;1\n;T-2;0,5\n;T-9;1\n",
    ],
)
def test_outcomes_are_joined_from_a_sheet(ws, tmp_path, three_traces, sheet):
    (path := tmp_path / "outcomes.csv").write_text(sheet, encoding="utf-8")
    imported = ws.import_traces(three_traces, "b", outcomes=path)
    assert column(ws, "passed") == [True, False, None]
    assert ("match no task, the first on line 4" in str(imported)) == ("T-9" in sheet)


def test_outcomes_can_come_later_and_be_corrected(ws, tmp_path, three_traces):
    ws.import_traces(three_traces, "b")
    for verdict in ("yes", "no", "no"):
        (path := tmp_path / "outcomes.csv").write_text(f"ticket,passed\nT-1,{verdict}")
        ws.import_traces(three_traces, "b", outcomes=path)
        assert column(ws, "passed") == [verdict == "yes", None, None]
    assert len(ws.sql("FROM scores")) == 2


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("ticket,passed\nT-1,maybe", "line 2: 'maybe' is not an outcome"),
        ("ticket,score\nT-1,4", "line 2: '4' is not an outcome"),
        ("ticket,passed\nT-1,1\nT-1,0", "line 3: line 2 gives this ticket another outcome"),
        ("ticket,passed\nT-9,1", "no value of 'ticket' matches a task"),
    ],
)
def test_bad_outcomes_import_nothing(ws, tmp_path, three_traces, sheet, message):
    (path := tmp_path / "outcomes.csv").write_text(sheet)
    with pytest.raises(ar.BadInput, match=message):
        ws.import_traces(three_traces, "b", outcomes=path)
    assert stored_files(ws) == {}


def test_the_command_imports_into_a_new_folder_and_exits_with_2_on_bad_input(cli, tmp_path):
    write_lines(tmp_path / "a.jsonl", [conversation()])
    assert cli(tmp_path, "import", "a.jsonl", "--batch", "b", "--json").json["tool_calls"] == 1
    failed = cli(tmp_path, "import", "missing.json", "--batch", "b")
    assert (failed.code, failed.err) == (2, "agentreach: missing.json: no such file or folder\n")


def test_a_pattern_names_the_files_that_match_it(ws, tmp_path):
    for name in ("a.jsonl", "b.jsonl", "[c].json"):
        write_lines(tmp_path / name, [conversation(name)])
    assert ws.import_traces([tmp_path / "*.jsonl", tmp_path / "[c].json"], "b").tasks == 3
    with pytest.raises(ar.BadInput, match="no such file"):
        ws.import_traces(tmp_path / "*.pb", "b")


def test_a_task_id_that_a_table_has_made_a_decimal_names_the_same_case(ws, tmp_path):
    ws.import_traces(write_lines(tmp_path / "a.jsonl", [tau(7.0, 1), tau(7, 0)]), "b")
    assert column(ws, "case_id") == ["7", "7"]


@given(
    st.binary(max_size=60), st.sampled_from([b"", b"\n", b"{", b"[", b"\x1f\x8b", b"PK\x03\x04"])
)
def test_any_bytes_are_read_or_refused_with_their_place(content, start):
    try:
        for record in read_body(start + content, "body"):
            list(read_record(record))
    except ar.BadInput as error:
        assert str(error).startswith("body")
