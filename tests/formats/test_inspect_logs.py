"""What the public logs do not show, in synthetic ones laid out as Inspect AI writes them."""

import json

import pytest

from agentreach.formats.inspect_logs import zipfile

SPEC = {"run_id": "r", "task_id": "t", "task": "sums", "model": "mockllm/model"}


def model_event(span, refs, answer, **usage):
    output = {"choices": [{"message": {"role": "assistant", "content": answer}}], "usage": usage}
    return {
        "event": "model",
        "span_id": span,
        "model": "m",
        "input": [],
        "input_refs": [refs],
        "output": output,
    }


def sample(value="C", marks=None):
    begin = {"event": "span_begin", "id": "grading", "type": "scorer", "name": "model_graded_qa"}
    usage = {"input_tokens": 100, "output_tokens": 5, "input_tokens_cache_read": 20}
    pool = [{"role": "user", "content": "1+1?"}, {"role": "user", "content": "attachment://long"}]
    return {
        "id": 1,
        "epoch": 1,
        "scores": {"first": {"value": value}, "second": {"value": "I"}},
        "attachments": {"long": "Grade this."},
        "events_data": {"messages": pool},
        "events": [
            model_event(None, [0, 1], "2", **usage, total_tokens=125),
            marks or begin,
            model_event("grading", [1, 2], "GRADE: C", input_tokens=999, output_tokens=5),
        ],
    }


def write_archive(path, *samples):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": SPEC}))
        for number, one in enumerate(samples):
            archive.writestr(f"samples/{number}_epoch_1.json", json.dumps(one | {"id": number}))
    return path


@pytest.mark.parametrize("marks", [None, {"event": "step", "type": "scorer", "action": "begin"}])
def test_a_graders_call_is_a_judges_decision_and_not_the_agents_work(ws, tmp_path, marks):
    ws.import_traces(write_archive(tmp_path / "log.eval", sample(marks=marks)), "b")
    decisions = ws.traces.rows("SELECT purpose, text, input_tokens FROM decisions ORDER BY 1")
    assert [tuple(row.values()) for row in decisions] == [
        ("agent", "2", 120),
        ("judge", "GRADE: C", 999),
    ]
    assert ws.traces.rows("SELECT model_calls, input_tokens, output FROM tasks") == [
        {"model_calls": 1, "input_tokens": 120, "output": "2"}
    ]
    assert ws.traces.rows("FROM messages WHERE text = 'Grade this.'")


def test_the_first_score_decides_and_one_that_is_no_verdict_leaves_the_task_unscored(ws, tmp_path):
    values = ["C", "P", True, 0.0, 7.5, float("nan"), {"a": 1}, "good"]
    ws.import_traces(write_archive(tmp_path / "log.eval", *map(sample, values)), "b")
    passed = [row["passed"] for row in ws.traces.rows("SELECT passed FROM tasks ORDER BY case_id")]
    assert passed == [True, False, True, False, None, None, None, None]


def test_a_log_that_is_scored_after_its_import_gives_its_scores(ws, tmp_path):
    for one in (sample() | {"scores": None}, sample()):
        ws.import_traces(write_archive(tmp_path / "log.eval", one), "b")
    assert ws.traces.rows("SELECT passed FROM tasks") == [{"passed": True}]
