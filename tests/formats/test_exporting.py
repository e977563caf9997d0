import csv
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import duckdb
import pytest

import agentreach as ar
from agentreach.formats.spans.otel import protobuf_request
from agentreach.protocol.errors import AgentreachError
from tests.formats.synthetic import conversation, request, trace, write_lines

FORMULAS = ["=HYPERLINK(1)", "+1", "-x", "@SUM(1)", "\t=1", " =1", "'quoted", 'a,"b"\r\n订单\x00']
TARGETS = [
    ("a.jsonl", None),
    ("a.json.gz", None),
    ("a.pb", None),
    ("p[1]", "parquet"),
    ("c", "csv"),
]


@ar.tool(effect="read")
def lookup(order: str) -> dict:
    """Look up an order."""
    if order == "bad":
        raise ValueError("no order for +1 415 555 2671")
    return {"weight": float("nan")}


def stand_in(messages):
    if messages[-1].role == "tool":
        return "Done."
    return [ar.ToolCall("lookup", {"order": order}) for order in messages[-1].text.split()]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A batch of native tasks, and imported ones with usage, outcomes and awkward text."""
    ws = ar.Workspace(tmp_path_factory.mktemp("source"))
    for text, max_steps in (("7 8", 5), ("bad", 5), ("9", 1)):
        agent = ar.Agent("a", ar.FunctionModel(stand_in), tools=[lookup], max_steps=max_steps)
        ws.run(agent, text, batch="source")
    records = [request(*trace(1, "one")), request(*trace(2, "two")), *map(conversation, FORMULAS)]
    (ws.path / "outcomes.csv").write_text("request,passed\none,1\ntwo,0")
    path = write_lines(ws.path / "in.jsonl", records)
    ws.import_traces(path, "source", outcomes=ws.path / "outcomes.csv")
    ws.import_traces(write_lines(path, [request(*trace(3, "elsewhere"))]), "another")
    return ws


def facts(ws, batch):
    def rows(columns, table):
        joined = (
            table
            if table == "tasks"
            else f"{table} JOIN (SELECT task_id, case_id FROM tasks) USING (task_id)"
        )
        return ws.traces.rows(
            f"SELECT case_id, {columns} FROM {joined} WHERE batch = ? ORDER BY ALL", [batch]
        )

    return (
        ws.summary(batch).to_json() | {"batch": None},
        rows("request, output, status, passed, error_code, latency_ms, source", "tasks"),
        rows("context_hash, action_hash, input_tokens, cost_usd, time, span_name", "decisions"),
        rows("tool, args, result, status, error, attempts, effect", "tool_calls"),
    )


@pytest.mark.parametrize(("name", "format"), TARGETS)
def test_export_and_import_again_gives_the_same_batch(source, ws, tmp_path, name, format):
    assert source.export("source", tmp_path / name, format=format).tasks == 13
    imported = ws.import_traces(tmp_path / name, "copy")
    assert imported.warnings == []
    assert facts(ws, "copy") == facts(source, "source")
    assert source.import_traces(tmp_path / name, "source").tasks == 0


def test_real_traces_survive_the_round_trip(ws, shared, tmp_path):
    names = ["tau2-bench/telecom_gpt-4o.json.gz", "langsmith", "strands-evals", "inspect-ai"]
    ws.import_traces([shared / "data" / name for name in names], "real")
    ws.export("real", tmp_path / "real.pb")
    ws.import_traces(tmp_path / "real.pb", "copy")
    assert facts(ws, "copy") == facts(ws, "real")


def test_otlp_is_strict_json_that_the_genai_conventions_alone_explain(source, ws, tmp_path):
    source.export("source", path := tmp_path / "a.json")
    body = json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)
    assert "555 2671" not in str(body)
    for group in body["resourceSpans"]:
        for span in group["scopeSpans"][0]["spans"]:
            span["attributes"] = [a for a in span["attributes"] if a["key"].startswith("gen_ai.")]
    ws.import_otlp(json.dumps(body).encode(), "source")
    query = """SELECT context_hash, action_hash, input_tokens FROM decisions
        WHERE batch = 'source' ORDER BY ALL"""
    assert ws.traces.rows(query) == source.traces.rows(query)
    assert ws.summary("source").tool_calls == source.summary("source").tool_calls


def test_an_export_that_lost_a_span_or_is_from_a_later_version_is_refused(source, ws, tmp_path):
    source.export("another", path := tmp_path / "a.json")
    text = path.read_text("utf-8")
    (body := json.loads(text))["resourceSpans"][0]["scopeSpans"][0]["spans"].pop()
    with pytest.raises(ar.BadInput, match="has 2 of the 3 steps"):
        ws.import_otlp(json.dumps(body).encode(), "b")
    with pytest.raises(ar.BadInput, match="newer agentreach"):
        ws.import_otlp(text.replace(r"\"version\":1", r"\"version\":2").encode(), "b")


def test_no_cell_of_a_csv_file_runs_as_a_formula(source, tmp_path):
    source.export("source", path := tmp_path / "tasks.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        requests = {row["request"] for row in csv.DictReader(file)}
    assert {f"'{text}" for text in FORMULAS[:-1]} | {FORMULAS[-1]} < requests
    assert "elsewhere" not in requests


def test_parquet_keeps_types_and_text_as_they_are(source, tmp_path):
    source.export("source", path := tmp_path / "calls.parquet", table="messages")
    rows = (
        duckdb.connect()
        .execute("SELECT text, position FROM read_parquet(?)", [str(path)])
        .fetchall()
    )
    assert ("=HYPERLINK(1)", 0) in rows


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("sorce", "a.csv"), {}, "did you mean 'source'"),
        (("source", "a"), {}, "a suffix .* or name a format"),
        (("source", "a.csv"), {"format": "otlp"}, "calls for csv, not otlp"),
        (("source", "a.csv"), {"table": "task"}, "did you mean 'tasks'"),
        (("source", "tasks.csv/a.csv"), {}, "cannot write"),
        (("source", "."), {"format": "csv"}, "is not from an earlier export"),
    ],
)
def test_a_bad_export_says_why_and_writes_nothing(source, tmp_path, arguments, options, message):
    (own := tmp_path / "tasks.csv").write_text("mine")
    with pytest.raises(ar.BadInput, match=message):
        source.export(arguments[0], tmp_path / arguments[1], **options)
    assert (list(tmp_path.iterdir()), own.read_text()) == ([own], "mine")


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, self.headers, body))
        status, answer = self.server.answer
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received, server.answer = [], (200, b"")
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_command_sends_a_batch_to_a_collector(source, ws, cli, collector):
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20abc=="}
    assert (
        cli(source.path, "export", "source", collector.url, "--json", env=headers).json["tasks"]
        == 13
    )
    ((path, sent, body),) = collector.received
    assert (path, sent["Authorization"]) == ("/v1/traces", "Basic abc==")
    assert (
        len(protobuf_request().FromString(body).resource_spans[0].scope_spans[0].spans[0].trace_id)
        == 16
    )
    ws.import_otlp(gzip.compress(body), "copy")
    assert facts(ws, "copy") == facts(source, "source")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((503, b""), "503"),
        ((302, b""), "302"),
        ((200, b"\n\x07\x08\x02\x12\x03old"), "rejected 2 spans: old"),
    ],
)
def test_a_collector_that_does_not_take_the_spans_is_an_error(source, collector, answer, message):
    collector.answer = answer
    with pytest.raises(AgentreachError, match=f"took 0 spans.*{message}"):
        source.export("source", collector.url)


def test_an_export_comes_back_from_a_store_that_parses_json_attributes(source, ws, tmp_path):
    source.export("another", path := tmp_path / "a.json")
    spans = json.loads(path.read_text("utf-8"))["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for span in spans:
        span["attributes"] = {a["key"]: next(iter(a["value"].values())) for a in span["attributes"]}
    as_mlflow = {"info": {"trace_id": "tr-1"}, "data": {"spans": spans}}
    ws.import_traces(write_lines(path, [as_mlflow]), "copy")
    assert facts(ws, "copy") == facts(source, "another")


@pytest.mark.parametrize(
    ("alter", "sign"),
    [
        (lambda rows: [row for row in rows if "tool_call" not in row], "has lost or gained steps"),
        (lambda rows: [[*row, "mine"] for row in rows], "mine"),
    ],
)
def test_an_altered_table_is_refused(source, ws, tmp_path, alter, sign):
    source.export("another", folder := tmp_path / "tables", format="csv")
    with (folder / "steps.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    with (folder / "steps.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(alter(rows))
    with pytest.raises(ar.BadInput, match=f"steps.csv is not as agentreach exported it.*{sign}"):
        ws.import_traces(folder, "back")
