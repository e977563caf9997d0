import pytest

import agentreach as ar
from tests.formats.synthetic import conversation, write_lines


@pytest.fixture
def log(tmp_path):
    return write_lines(
        tmp_path / "log.jsonl", [conversation(key="k", tags=["a"], metadata={"tags": "b, c"})]
    )


@pytest.fixture
def sheet(tmp_path):
    (path := tmp_path / "outcomes.csv").write_text("key,score,passed,tags\nk,1,no,critical; a\n")
    return path


def test_tags_come_from_the_log_and_the_outcomes_and_passed_wins_over_score(ws, log, sheet):
    ws.import_traces(log, "b", outcomes=sheet)
    assert ws.import_traces(log, "b", outcomes=sheet).already_imported == 1
    expected = {"tags": ["a", "b", "c", "critical"], "passed": False}
    assert ws.traces.rows("SELECT tags, passed FROM tasks") == [expected]


def test_a_later_import_says_that_it_cannot_change_cases_or_tags(ws, log, sheet):
    ws.import_traces(log, "b")
    assert "new batch" in ws.import_traces(log, "b", case_by="key").warnings[0]
    with pytest.raises(ar.BadInput, match="without the tag 'critical'"):
        ws.import_traces(log, "b", outcomes=sheet)
    ws.import_traces(log, "c", case_by="key")
    assert ws.import_traces(log, "c", case_by="key").warnings == []


def test_a_result_that_reads_as_an_error_is_a_failed_call(ws, tmp_path):
    statuses = {"Error: timeout": "error", "KeyError: 7": "error", "Error rate is 2%": "ok"}
    records = [conversation(text) for text in statuses]
    for record, text in zip(records, statuses, strict=True):
        record["messages"][2]["content"] = text
    ws.import_traces(write_lines(tmp_path / "log.jsonl", records), "b")
    assert {row["result"]: row["status"] for row in ws.traces.rows("FROM tool_calls")} == statuses


def test_the_only_line_of_a_log_is_named(ws, tmp_path):
    with pytest.raises(ar.BadInput, match=r"log.jsonl, line 1"):
        ws.import_traces(write_lines(tmp_path / "log.jsonl", [{"messages": [None]}]), "b")


def test_no_batch_takes_the_name_of_a_pin(ws, log):
    ws.import_traces(log, "b")
    ws.pin("b", "production")
    agent = ar.Agent("a", ar.FunctionModel(lambda messages: "Hi"))
    (row,) = ws.traces.rows("SELECT task_id FROM tasks")
    for record in (
        lambda: ws.import_traces(log, "production"),
        lambda: ws.replay(agent, [{"id": "1", "request": "Hi"}], batch="production"),
        lambda: ws.replay_decisions("b", batch="production", agent=agent),
        lambda: ws.fork(agent, row["task_id"], step=1, batch="production"),
    ):
        with pytest.raises(ar.BadInput, match="is a pin for 'b'"):
            record()
    assert ws.pins.resolve("production") == "b"


def test_an_export_replaces_only_its_own_files_and_spares_the_workspace(ws, log, tmp_path):
    ws.import_traces(log, "b")
    before, folder = log.read_bytes(), tmp_path / "tables"
    for _ in range(2):
        ws.export("b", tmp_path / "out.jsonl")
        ws.export("b", folder, format="parquet")
    (folder / "notes.csv").write_text("mine")
    (tmp_path / "out.jsonl").write_text("edited")
    for to, format in ((log, None), (tmp_path / "out.jsonl", None), (folder, "csv")):
        with pytest.raises(ar.BadInput, match="not from an earlier export"):
            ws.export("b", to, format=format)
    for to in ("traces", "cases/new.csv", "reports/../cases"):
        with pytest.raises(ar.BadInput, match="workspace's own files"):
            ws.export("b", ws.path / to, format="csv")
    assert (log.read_bytes(), (folder / "notes.csv").read_text()) == (before, "mine")
