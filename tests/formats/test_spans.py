import gzip
import json
from base64 import b64encode

import pytest

import agentreach as ar
from agentreach.formats.spans.otel import protobuf_request
from agentreach.tracing.reading import read_batch
from tests.formats.synthetic import chat, conversation, request, span, trace, typed, write_lines

MESSAGES = conversation()["messages"]
HELLO = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def imported(ws, *records):
    receipt = ws.import_otlp([json.dumps(record).encode() for record in records], "b")
    return receipt, next(read_batch(ws.traces, "b"))


def as_protobuf(spans):
    from google.protobuf.json_format import ParseDict

    ids = ("traceId", "spanId", "parentSpanId")
    encoded = [s | {id: b64encode(bytes.fromhex(s[id])).decode() for id in ids} for s in spans]
    return ParseDict(request(*encoded), protobuf_request()).SerializeToString()


def test_json_and_protobuf_in_any_wrapping_are_the_same_trace(ws, tmp_path):
    body = as_protobuf(trace())
    halves = [as_protobuf(trace()[:2]), as_protobuf(trace()[2:])]
    (framed := tmp_path / "collector.pb").write_bytes(
        b"".join(len(h).to_bytes(4) + h for h in halves)
    )
    first = ws.import_otlp(body, "b")
    assert (first.tasks, first.model_calls, first.tool_calls) == (1, 2, 1)
    assert ws.import_otlp(gzip.compress(body), "b").already_imported == 1
    assert ws.import_otlp(json.dumps(request(*trace())).encode(), "b").already_imported == 1
    assert ws.import_traces(framed, "other").model_calls == 2


def test_a_trace_may_be_spread_over_files_in_any_order_and_repeat_its_spans(ws, tmp_path):
    root, first, tool, second = trace()
    write_lines(tmp_path / "1.jsonl", [request(second), request(*trace(2)), request(tool)])
    write_lines(tmp_path / "2.jsonl", [request(tool, first), request(root)])
    ws.import_traces([tmp_path / "1.jsonl", tmp_path / "2.jsonl"], "b")
    rows = ws.traces.rows("SELECT model_calls, tool_calls, input_tokens, latency_ms FROM tasks")
    assert [tuple(row.values()) for row in rows] == [(2, 1, 200, 4000)] * 2


def test_a_trace_that_has_grown_since_its_import_is_reported(ws):
    imported(ws, request(*trace()[:2]))
    receipt, task = imported(ws, request(*trace()))
    assert "1 trace(s) have more spans" in str(receipt) and len(task.decisions) == 1


def test_usage_that_outer_spans_repeat_counts_once_but_a_call_within_a_tool_is_its_own(ws):
    _, task = imported(
        ws,
        request(
            span(1, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 200}),
            span(2, chat(MESSAGES[:2]), 1),
            span(3, {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100}, 2),
            span(4, {"gen_ai.tool.name": "lookup"}, 2),
            span(5, chat(HELLO), 4),
        ),
    )
    assert (task.task["model_calls"], task.task["input_tokens"]) == (2, 200)
    assert task.decisions[0]["tool_calls"][0]["name"] == "lookup"


@pytest.mark.parametrize("input_tokens", [5, 130_213])
def test_cached_tokens_count_once_whether_or_not_the_input_includes_them(tmp_path, input_tokens):
    prices = "prices: {gpt-4o: {input: 3, output: 15, cached_input: 0.3, cache_write: 3.75}}"
    (tmp_path / "agentreach.yaml").write_text(prices)
    usage = {
        "gen_ai.usage.input_tokens": input_tokens,
        "gen_ai.usage.output_tokens": 0,
        "gen_ai.usage.cache_read.input_tokens": 128_955,
        "gen_ai.usage.cache_creation.input_tokens": 1253,
    }
    _, task = imported(ar.Workspace(tmp_path), request(span(1, chat(HELLO, **usage))))
    assert task.task["input_tokens"] == 130_213
    assert task.task["cost_usd"] == pytest.approx(0.04340025)


def test_a_decision_keeps_the_name_of_its_span_without_personal_data(ws):
    imported(ws, request(span(1, chat(HELLO), name="greet ann@example.com")))
    (name,) = ws.sql("SELECT span_name FROM decisions").span_name
    assert name.startswith("greet ") and "ann@example.com" not in name


def test_an_operation_of_an_unknown_name_is_a_model_call_but_an_embedding_is_not(ws):
    names = ("responses", "embeddings")
    spans = [span(n, chat(HELLO) | {"gen_ai.operation.name": op}) for n, op in enumerate(names, 1)]
    assert imported(ws, request(*spans))[0].model_calls == 1


def test_when_no_tool_is_traced_the_calls_come_from_the_messages(ws):
    _, task = imported(ws, request(span(1, chat(MESSAGES[:2])), span(2, chat(MESSAGES))))
    assert [(call["args"], call["text"]) for call in task.tool_calls] == [({"order": 7}, "shipped")]


def test_a_tool_whose_clock_is_late_still_answers_its_call(ws):
    root, first, tool, second = trace()
    tool["startTimeUnixNano"] = str(int(second["startTimeUnixNano"]) + 10**8)
    _, task = imported(ws, request(root, first, tool, second))
    assert [step["kind"] for step in task.steps] == ["message", "decision", "tool_call", "decision"]


def test_failures_keep_their_cause_without_its_secrets(ws):
    root, first, tool, _ = trace()
    tool["status"] = {"code": 2, "message": "denied for token=abcdef123456"}
    failed = {"status": {"code": "STATUS_CODE_ERROR", "message": "overloaded"}}
    retry = span(4, {"gen_ai.operation.name": "chat"}, 1, **failed)
    _, task = imported(ws, request(root | failed, first, tool, retry))
    assert (task.task["status"], task.task["reason"]) == ("failed", "overloaded")
    assert task.tool_calls[0]["error"].startswith("denied for token=[secret:")
    assert (task.task["input_tokens"], task.notes[0]["topic"]) == (100, "model_failed")


@pytest.mark.parametrize(
    "content",
    [
        {},
        {"gen_ai.input.messages": '[{"role": "user", "content": "cut sho', "output.value": "Hi"},
        {"llm.input_messages.3.message.role": "user", "output.value": "Hi"},
    ],
)
def test_spans_without_whole_messages_give_totals_but_no_replay(ws, content):
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}
    receipt, task = imported(ws, request(span(1, usage | content)))
    assert (receipt.decisions_replayable, receipt.lacking["messages"]) == (0, 1)
    assert (task.task["input_tokens"], task.task["output_tokens"]) == (7, None)


def test_messages_may_come_as_log_records(ws):
    def log(name, body):
        ids = {"traceId": f"{1:032x}", "spanId": f"{1:016x}"}
        return {**ids, "eventName": name, "body": {"kvlistValue": {"values": typed(body)}}}

    records = [
        log("gen_ai.system.message", {"content": "Be brief."}),
        log("gen_ai.user.message", {"content": "Hi"}),
        log("gen_ai.choice", {"message": {"content": "Hello"}}),
    ]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    _, task = imported(ws, logs, request(span(1, {"gen_ai.operation.name": "chat"})))
    assert [step["text"] for step in task.steps] == ["Hi", "Hello"]
    assert task.context(task.decisions[0]).instructions == "Be brief."


def test_later_turns_of_different_conversations_are_different_cases(ws):
    def turn(number, opening):
        said = [{"role": "user", "content": opening}, HELLO[1], {"role": "user", "content": "yes"}]
        return span(1, chat([*said, HELLO[1]]), trace=number)

    imported(ws, request(turn(1, "Refund?"), turn(2, "Cancel?"), turn(3, "Cancel?")))
    assert ws.sql("SELECT count(*) AS n FROM tasks GROUP BY case_id ORDER BY n")["n"].tolist() == [
        1,
        2,
    ]


def test_traces_of_other_work_are_left_out_and_counted(ws):
    receipt, _ = imported(ws, request(*trace(), span(1, {"http.method": "GET"}, trace=2)))
    assert receipt.warnings == ["left out 1 trace(s) with no model or tool call"]


def test_spans_that_are_their_own_ancestors_are_refused(ws):
    with pytest.raises(ar.BadInput, match=r"request 1, trace 0+1: .* their own ancestors"):
        imported(ws, request(span(1, {}, 2), span(2, {}, 1), span(3, chat(HELLO), 2)))


def test_runs_listed_by_langsmith_and_observations_listed_by_langfuse(ws):
    times = {"start_time": "2025-06-01T10:00:00", "end_time": "2025-06-01T10:00:02"}
    run = {
        "id": "r",
        "trace_id": "r",
        "run_type": "llm",
        "inputs": {"messages": HELLO[:1]},
        **times,
    }
    run |= {"outputs": {"choices": [{"message": HELLO[1]}]}, "total_cost": "0.25"}
    run |= {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    seen = {"id": "o", "trace_id": "t", "type": "GENERATION", "input": HELLO[:1], **times}
    seen |= {"output": "Hello", "usage": {"input": 7, "output": 2}, "calculated_total_cost": 0.25}
    imported(ws, {"runs": [run]}, {"data": [seen]})
    rows = ws.traces.rows("SELECT request, output, input_tokens, cost_usd, latency_ms FROM tasks")
    assert [tuple(row.values()) for row in rows] == [("Hi", "Hello", 7, 0.25, 2000)] * 2
