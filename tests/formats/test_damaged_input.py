"""A valid file of any format, once damaged, gives whole tasks or is refused with its place."""

import gzip
import io
import json
import math
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentreach as ar
from agentreach.formats.conversion import Converter, Destination, storing
from agentreach.formats.recognising import read_record, read_spans
from agentreach.formats.records import read_body, reading
from agentreach.formats.spans.span import Span, Traces
from agentreach.service.otlp import wire
from agentreach.tracing.context_tree import MOST_CALLS
from tests.formats import test_inspect_logs as inspect
from tests.formats.synthetic import chat, conversation, request, span, tau, trace, write_lines
from tests.formats.test_spans import as_protobuf

EXAMPLES = 800
MESSAGES = conversation()["messages"]
WHEN = "2025-01-31T09:30:00Z"
USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "cost": 0.5}
CALL = chat(MESSAGES, **{"gen_ai.usage.cost": "0.5"})
USE = {"type": "tool_use", "id": "c1", "name": "lookup", "input": {"order": 7}}
SAMPLES = {
    "openai": {
        "messages": MESSAGES[:-1],
        "response": {"choices": [{"message": MESSAGES[-1]}], "usage": USAGE},
    },
    "anthropic": {
        "system": "Help.",
        "messages": [
            MESSAGES[0],
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1"}]},
        ],
    },
    "tau": tau(0, 1),
    "tau2": {
        "simulations": [
            {
                "task_id": "1",
                "start_time": WHEN,
                "reward_info": {"reward": 0, "db_check": {"db_match": False}},
                "messages": [m | {"timestamp": WHEN, "usage": USAGE, "cost": 1} for m in MESSAGES],
            }
        ]
    },
    "inspect": {"eval": inspect.SPEC, "status": "success", "samples": [inspect.sample()]},
    "otlp": request(*trace(), span(5, CALL, 1)),
    "sdk": {"context": {"trace_id": 1, "span_id": 2}, "start_time": WHEN, "attributes": CALL},
    "jaeger": {
        "traceID": "a",
        "spans": [
            {
                **{"traceID": "a", "spanID": "b", "operationName": "chat"},
                **{"startTime": 1_750_000_000_000_000, "duration": 5},
                "tags": [{"key": key, "value": value} for key, value in CALL.items()],
            }
        ],
    },
    "langfuse": {
        "id": "t",
        "observations": [
            {
                **{"id": "o", "type": "GENERATION", "startTime": WHEN, "totalCost": 0.5},
                **{"input": MESSAGES[:-1], "output": MESSAGES[-1], "usageDetails": {"input": 9}},
            }
        ],
    },
    "langsmith": {
        **{"id": "r", "run_type": "llm", "start_time": WHEN, "total_cost": 0.5},
        "inputs": {"messages": [MESSAGES[:-1]]},
        "outputs": {"generations": [[{"text": "Hi"}]], "llm_output": {"token_usage": USAGE}},
    },
    "mlflow": {
        "info": {"trace_id": "m", "trace_metadata": {"mlflow.trace.cost": '{"total_cost": 2}'}},
        "data": {"spans": [span(1, CALL)]},
    },
}
WRONG = [
    *(None, True, "", "text", "{", "[1]", "NaN", "-5", "²", "\ud800", "a\0b", "0001-01-01"),
    *(-1, 1.5, 2**63, 10**400, 1e300, math.nan, math.inf, [], [None], [{}], {}, {"a": {}}),
]
# Only an export can hold a task that is still running.
UNSOUND = """
    FROM tasks WHERE status = 'running' AND (attributes ->> 'exported_task_id') IS NULL
        OR least(cost_usd, input_tokens, output_tokens) < 0 OR NOT isfinite(cost_usd)"""


def unpacked(value):
    """A copy in which JSON within text can be reached too, as a list of one value."""
    if isinstance(value, dict):
        return {key: unpacked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [unpacked(item) for item in value]
    is_json = isinstance(value, str) and value.startswith(('{"', "[{"))
    return Inner([unpacked(json.loads(value))]) if is_json else value


class Inner(list):
    pass


def packed(value):
    if isinstance(value, dict):
        return {key: packed(item) for key, item in value.items()}
    if isinstance(value, Inner):
        return "".join(json.dumps(packed(item)) for item in value)
    return [packed(item) for item in value] if isinstance(value, list) else value


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@st.composite
def with_wrong_values(draw, sample):
    record, random = unpacked(sample), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        if spots := list(places(record)):
            holder, key = random.choice(spots)
            holder[key] = unpacked(random.choice(WRONG))
            if random.random() < 0.15:
                del holder[key]
    return json.dumps(packed(record)).encode()


@st.composite
def with_wrong_bytes(draw, sample):
    random = draw(st.randoms(use_true_random=True))
    start, noise = random.randrange(len(sample)), random.randbytes(random.randrange(4))
    return sample[:start] + noise + sample[start + random.choice([len(noise)] * 6 + [1, 10**6]) :]


def any_of(samples, damaged):
    return st.integers(0, len(samples) - 1).flatmap(lambda number: damaged(samples[number]))


def runs_in(body):
    traces = Traces(io.BytesIO())
    for found in (found for record in read_body(body, "body") for found in read_record(record)):
        if isinstance(found, Span):
            traces.add(found)
        else:
            yield found
    yield from filter(None, map(read_spans, traces))


def check_every(ws, bodies):
    """What an import does, but with one load for all the bodies, which is what takes time."""
    events, numbers, outcomes = [], count(), set()

    @settings(max_examples=EXAMPLES)
    @given(bodies)
    def convert(body):
        converter = Converter(Destination(ws.traces, str(next(numbers)), ws.redactor, ws.prices))
        try:
            for run in runs_in(body):
                with reading(run.place):
                    events.extend(converter.convert(run).events)
        except ar.BadInput as error:
            outcomes.add(str(error).startswith("body"))

    convert()
    with storing(ws.traces) as write:
        write(events)
    assert outcomes == {True}
    assert not (ws.path / "traces/rejected").exists() and ws.traces.rows(UNSOUND) == []
    started = {event["task_id"] for event in events if event["kind"] == "task"}
    assert started and {row["task_id"] for row in ws.traces.rows("FROM tasks")} == started


def test_a_wrong_or_missing_value_anywhere_in_any_format(ws, tmp_path):
    path = write_lines(tmp_path / "all.jsonl", SAMPLES.values())
    assert ws.import_traces(path, "b").tasks == len(SAMPLES)
    ws.export("b", exported := tmp_path / "exported.jsonl", format="otlp")
    samples = [*SAMPLES.values(), *map(json.loads, exported.read_text().splitlines())]
    check_every(ar.Workspace(tmp_path / "other"), any_of(samples, with_wrong_values))


def test_wrong_or_missing_bytes_in_any_binary_format(ws, tmp_path):
    message = as_protobuf(trace())
    archive = inspect.write_archive(tmp_path / "log.eval", inspect.sample()).read_bytes()
    samples = [
        message,
        len(message).to_bytes(4) + message,
        gzip.compress(message, mtime=0),
        archive,
    ]
    check_every(ws, any_of(samples, with_wrong_bytes))


@given(with_wrong_values(SAMPLES["otlp"]))
def test_a_request_with_wrong_values_is_split_into_readable_pieces_or_refused(body):
    try:
        pieces = wire.split(body, wire.JSON)
    except ar.BadInput as error:
        assert str(error).startswith("the request: ")
    else:
        for piece in pieces:
            assert {span.id for span in wire.spans_in(piece.body)} == piece.span_ids


@settings(max_examples=15)
@given(any_of([*SAMPLES.values()], with_wrong_values))
def test_a_refused_record_keeps_the_good_one_before_it_out(tmp_path, body):
    ws, batch = ar.Workspace(tmp_path), body.hex()
    try:
        tasks = ws.import_otlp([json.dumps(conversation("Hi")).encode(), body], batch).tasks
    except ar.BadInput as error:
        tasks = 0
        assert str(error).startswith("request 2")
    assert len(ws.traces.rows("FROM tasks WHERE batch = ?", [batch])) == tasks


def with_figures(cost, tokens):
    figures = {"gen_ai.usage.cost": cost, "gen_ai.usage.input_tokens": tokens}
    attributes = CALL | figures | {"gen_ai.request.model": "unlisted"}
    return json.dumps(SAMPLES["sdk"] | {"attributes": attributes}).encode()


def test_a_figure_may_be_text_and_nan_is_unknown(ws):
    ws.import_otlp(with_figures("0.25", "7"), "text")
    ws.import_otlp(with_figures(math.nan, math.nan), "unknown")
    rows = ws.traces.rows("SELECT cost_usd, input_tokens FROM tasks ORDER BY batch")
    assert [tuple(row.values()) for row in rows] == [(0.25, 7), (None, None)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (with_figures(-1, 7), "a cost is negative or too large: -1"),
        (with_figures(math.inf, 7), "a cost is negative or too large: inf"),
        (with_figures(1, "n/a"), "a token count must be a number, not 'n/a'"),
        (json.dumps(SAMPLES["sdk"] | {"start_time": "1/2/25"}).encode(), "'1/2/25' is not a time"),
        (
            json.dumps(
                {"messages": [{"role": "assistant", "tool_calls": [{}] * (MOST_CALLS + 1)}]}
            ).encode(),
            "more than 5,000 tool calls",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_figure_that_cannot_be_true_is_named(ws, body, cause):
    with pytest.raises(ar.BadInput, match=f"request 1.*{cause}"):
        ws.import_otlp(body, "b")
