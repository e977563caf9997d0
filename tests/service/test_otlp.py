"""Receiving spans: in any order, in any number of requests, and more than once."""

import gzip
import json
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import agentreach as ar
from agentreach.formats.spans.otel import read_protobuf
from agentreach.service.otlp import wire
from agentreach.service.otlp.importer import Importer
from agentreach.service.refusals import Refused
from agentreach.state.spool import ROOTLESS_SPANS_KEPT, SPANS_KEPT, Spool
from tests.servers import eventually
from tests.service.running import Served, headers, new_workspace

MODEL = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 100}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}


def trace(request="Where is my order?"):
    """Synthetic spans: a root, then three model calls with two tool calls between them."""
    trace_id, root = os.urandom(16), os.urandom(8)
    kinds = [{"gen_ai.operation.name": "invoke_agent", "input.value": request}]
    return [
        {
            "trace_id": trace_id,
            "span_id": os.urandom(8) if n else root,
            "parent_span_id": root if n else b"",
            "name": f"span {n} for Zoe",
            "start_time_unix_nano": (1_700_000_000 + n) * 10**9,
            "end_time_unix_nano": (1_700_000_001 + (n or 9)) * 10**9,
            "attributes": [
                {"key": key, "value": {"int_value" if isinstance(v, int) else "string_value": v}}
                for key, v in attributes.items()
            ],
        }
        for n, attributes in enumerate([*kinds, MODEL, TOOL, MODEL, TOOL, MODEL])
    ]


def message(spans):
    resource = {"attributes": [{"key": "service.name", "value": {"string_value": "shop"}}]}
    group = {"resource": resource, "scope_spans": [{"spans": spans}]}
    return otlp.ExportTraceServiceRequest(resource_spans=[group])


def encoded(spans, encoding=wire.PROTOBUF):
    if encoding == wire.JSON:
        return json.dumps(MessageToDict(message(spans))).encode()
    return message(spans).SerializeToString()


def steps(ws, batch):
    sql = """SELECT attributes ->> 'trace_id' AS trace, request, tasks.status, latency_ms,
            list((kind, position, tool, steps.input_tokens) ORDER BY position) AS steps
        FROM tasks JOIN (SELECT * EXCLUDE (latency_ms) FROM steps) steps USING (task_id, batch)
        WHERE batch = ? GROUP BY ALL ORDER BY 1"""
    return ws.traces.rows(sql, [batch])


def imported(served):
    eventually(lambda: Spool(served.ws.private).backlog()[0] == 0)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(new_workspace(tmp_path_factory.mktemp("otlp")), "--max-otlp-mb", 1) as served:
        yield served
        assert "Traceback" not in served.log


def test_spans_shuffled_repeated_and_split_over_two_copies_give_what_one_file_does(served):
    spans = [span for n in range(8) for span in trace(f"mail {n} to zoe@example.com")]
    shuffled = sorted(spans + spans[::3], key=lambda span: span["span_id"])
    with Served(served.ws) as other:
        for n in range(0, len(shuffled), 5):
            copy, encoding = (served, other)[n % 2], (wire.JSON, wire.PROTOBUF)[n % 3 > 0]
            body = encoded(shuffled[n : n + 5], encoding)
            assert copy.send_spans(body, encoding, **{"Agentreach-Batch": "v2"}).status_code == 200
        imported(served)
    served.ws.import_otlp(encoded(spans), "whole")
    found = steps(served.ws, "otlp-v2")
    assert len(found) == 8 and found == steps(served.ws, "whole")
    assert "zoe@" not in repr(found)


def test_a_span_that_comes_after_its_task_was_written_joins_it_and_counts_once(served):
    spans = trace()
    for part, calls in ((spans[:3], 1), (spans[3:], 3), (spans[::-1], 3)):
        served.send_spans(encoded(part))
        imported(served)
        assert served.ws.traces.rows("SELECT model_calls FROM tasks WHERE batch = 'otlp'") == [
            {"model_calls": calls}
        ]
        metrics = served.metrics()
        assert metrics("agent_tokens_total", batch="otlp", kind="input") == 100 * calls
        assert metrics("agent_tasks_finished_total", batch="otlp") == 1
    assert "Zoe" not in metrics.text


def test_the_opentelemetry_sdk_can_send_to_it(served):
    exporter = OTLPSpanExporter(
        f"{served.url}/v1/traces",
        headers=headers() | {"Agentreach-Batch": "sdk"},
        compression=Compression.Gzip,
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("agent"):
        for attributes in (MODEL, TOOL, MODEL):
            tracer.start_span("step", attributes=attributes).end()
    provider.shutdown()
    imported(served)
    sql = "SELECT model_calls, tool_calls, input_tokens FROM tasks WHERE batch = 'otlp-sdk'"
    assert [tuple(row.values()) for row in served.ws.traces.rows(sql)] == [(2, 1, 200)]


def test_a_bad_request_is_answered_in_its_own_encoding(served):
    response = served.send_spans(encoded(trace())[:-3])
    assert response.status_code == 400 and "cut off" in Status.FromString(response.content).message
    nameless = encoded([trace()[0] | {"trace_id": b""}], wire.JSON)
    for body in (b"{", b"[1]", b'{"spans": []}', b'{"resourceSpans": 3}', b"[" * 10**5, nameless):
        response = served.send_spans(body, wire.JSON)
        assert response.status_code == 400 and response.json()["message"]
    assert served.send_spans(b"{}", wire.JSON).json() == {}
    assert served.send_spans(b"{}", "text/plain").status_code == 415
    bomb = gzip.compress(bytes(2**24))
    assert served.send_spans(bomb, **{"Content-Encoding": "gzip"}).status_code == 413


def test_accepted_spans_outlive_a_kill_and_a_full_spool_refuses_more(tmp_path):
    ws, spans = new_workspace(tmp_path), trace()
    with Served(ws, "--max-spool-mb", 0.0001, "--settle-seconds", 600) as served:
        assert served.send_spans(encoded(spans[1:])).status_code == 200
        refused = served.send_spans(encoded(trace()))
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert steps(ws, "otlp") == []
    with Served(ws) as served:
        served.send_spans(encoded(spans[:1]))
        served.process.terminate()
        assert served.process.wait(60) == 0
    assert [task["model_calls"] for task in ws.traces.rows("FROM tasks")] == [3]


def pieces_of(spans):
    return wire.split(encoded(spans), wire.PROTOBUF)


def spooled(ws, *requests):
    spool = Spool(ws.private)
    late = [spool.add("otlp", pieces_of(spans), 0) for spans in requests]
    return spool, late


def test_a_dead_importers_traces_go_to_another_and_a_bad_trace_holds_up_none(ws):
    circular = trace()
    circular[0]["parent_span_id"] = circular[1]["span_id"]
    spool, _ = spooled(ws, trace() + circular + trace(), trace()[1:])
    assert len(spool.claim(7, 2**20)) == 4
    assert Importer(ws, 0).round()
    assert (len(steps(ws, "otlp")), spool.unreadable(), spool.backlog()) == (3, 1, (0, 0))


def test_raw_spans_are_forgotten_and_one_that_comes_after_that_is_reported(ws):
    spans = trace("call zoe@example.com")
    spool, _ = spooled(ws, spans[:4])
    Importer(ws, 0).round()
    before = steps(ws, "otlp")
    assert holds(ws, spans[:4])
    spool.expire(time.time() + SPANS_KEPT + 1, 2**30)
    assert not holds(ws, spans[:4])
    assert spooled(ws, spans)[1] == [2]
    reply = otlp.ExportTraceServiceResponse.FromString(wire.success(wire.PROTOBUF, 300).body)
    assert reply.partial_success.rejected_spans == 300
    # Once even its id is forgotten, stray spans must not take the place of the task.
    spool.expire(time.time() + 10**6, 2**30)
    for stray in spans[4:]:
        spooled(ws, [stray])
        assert Importer(ws, 0).round()
    assert steps(ws, "otlp") == before


def test_a_trace_without_its_root_is_kept_longer_for_the_root_to_join(ws):
    joined, lost = trace(), trace()
    spool, _ = spooled(ws, joined[1:], lost[1:])
    Importer(ws, 0).round()
    spool.expire(time.time() + SPANS_KEPT + 1, 2**30)
    assert spooled(ws, joined[:1])[1] == [0]
    Importer(ws, 0).round()
    assert {task["request"] for task in steps(ws, "otlp")} == {"Where is my order?", None}
    spool.expire(time.time() + ROOTLESS_SPANS_KEPT + 1, 2**30)
    assert not holds(ws, lost[1:])


def test_a_late_span_that_cannot_be_read_leaves_the_task_as_it_was(ws):
    spans = trace()
    spool, _ = spooled(ws, spans[1:])
    Importer(ws, 0).round()
    before = steps(ws, "otlp")
    spooled(ws, [spans[0] | {"parent_span_id": spans[1]["span_id"]}])
    Importer(ws, 0).round()
    assert before and (steps(ws, "otlp"), spool.unreadable()) == (before, 1)


def test_a_trace_that_was_imported_from_a_file_is_not_added_again(ws):
    ws.import_otlp(encoded((spans := trace())[:4]), "otlp")
    before = steps(ws, "otlp")
    spooled(ws, spans[1:] + trace())
    Importer(ws, 0).round()
    assert len(after := steps(ws, "otlp")) == 2 and before[0] in after


def test_a_history_that_every_span_repeats_takes_its_room_once():
    spans = trace()
    history = {"key": "input.value", "value": {"string_value": os.urandom(5000).hex()}}
    (piece,) = pieces_of([span | {"attributes": [history]} for span in spans])
    assert piece.size > 60_000 and len(piece.body) < 7000


def holds(ws, spans):
    """Whether the files still have the compressed piece that these spans came in."""
    (piece,) = pieces_of(spans)
    return any(piece.body[20:60] in path.read_bytes() for path in ws.private.glob("spans.sqlite*"))


def trace_of(user):
    spans = trace(f"call {user}@example.com")
    spans[0]["attributes"].append({"key": "user.id", "value": {"string_value": user}})
    return spans


def test_forget_erases_raw_spans_and_no_later_span_brings_the_task_back(ws):
    spans = trace_of("zoe")
    spooled(ws, spans[:4], trace_of("bob"))
    Importer(ws, 0).round()
    assert holds(ws, spans[:4])
    assert ws.forget(user="zoe")["tasks"] == 1
    assert not holds(ws, spans[:4])
    assert spooled(ws, spans)[1] == [2]
    assert not Importer(ws, 0).round()
    assert ws.traces.rows("SELECT user_id FROM tasks") == [{"user_id": "bob"}]


def test_forget_erases_raw_spans_that_made_no_task(ws):
    spooled(ws, spans := trace_of("zoe")[:1])
    Importer(ws, 0).round()
    assert holds(ws, spans)
    assert ws.forget(user="zoe")["tasks"] == 0
    assert not holds(ws, spans)


def test_forget_waits_for_the_spans_that_came_before_it_and_for_no_others(ws):
    spooled(ws, trace_of("ann"))
    Importer(ws, 0).round()
    spool, _ = spooled(ws, spans := trace_of("zoe"))
    with ThreadPoolExecutor() as pool:
        forgetting = pool.submit(ar.Workspace(ws.path).forget, user="zoe")
        eventually(lambda: pieces_in(spool) == 1)
        spool.add("otlp", wire.split(encoded(trace()[1:]), wire.PROTOBUF), 600)
        Importer(ws, 0).round()
        assert forgetting.result()["tasks"] == 1
    assert not holds(ws, spans) and spool.backlog()[0] == 1


def pieces_in(spool):
    with closing(sqlite3.connect(spool.path)) as db:
        return db.execute("SELECT count(*) FROM pieces").fetchone()[0]


@pytest.mark.parametrize("settle_seconds", [0, 600])
def test_forget_is_refused_while_nothing_imports_the_spans(ws, monkeypatch, settle_seconds):
    monkeypatch.setattr("agentreach.state.spool.IMPORT_SECONDS", 0)
    spool, _ = spooled(ws, trace_of("zoe"))
    Importer(ws, 0).round()
    spool.add("otlp", wire.split(encoded(trace()[1:]), wire.PROTOBUF), settle_seconds)
    with pytest.raises(ar.AgentreachError, match=r"1 received trace.* not imported yet"):
        ws.forget(user="zoe")
    assert (len(steps(ws, "otlp")), spool.backlog()[0]) == (1, 1)


def test_a_resource_that_many_traces_share_cannot_fill_the_disk():
    request = message([trace()[0] for _ in range(100)])
    request.resource_spans[0].resource.attributes[0].value.string_value = "x" * 2**20
    with pytest.raises(Refused, match="large resource"):
        wire.split(request.SerializeToString(), wire.PROTOBUF)


SPANS = [span for _ in range(3) for span in trace("订单" * 100)]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(SPANS), min_size=1), st.sampled_from([wire.JSON, wire.PROTOBUF]))
def test_splitting_by_trace_keeps_every_span(spans, encoding):
    def facts(found):
        return sorted(
            repr(vars(span) | {"place": "", "parent": span.parent or ""}) for span in found
        )

    pieces = wire.split(encoded(spans, encoding), encoding)
    found = [span for piece in pieces for span in wire.spans_in(piece.body)]
    assert facts(found) == facts(read_protobuf(encoded(spans)))


@given(st.binary(max_size=20), st.integers(0, 600), st.sampled_from([wire.JSON, wire.PROTOBUF]))
def test_a_damaged_body_is_read_or_is_bad_input(noise, place, encoding):
    body = encoded(SPANS[1:3], encoding)
    try:
        pieces = wire.split(body[:place] + noise + body[place + len(noise) :], encoding)
    except ar.BadInput as error:
        assert str(error).startswith("the request: ")
    else:
        assert all(piece.trace_id and piece.span_ids for piece in pieces)
