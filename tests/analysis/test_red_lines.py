import agentreach as ar
from benchmarks.scripted import call, record, task
from tests.formats.synthetic import conversation, write_lines


def same_batches(ws, **options):
    return record(ws, *(task(batch, f"{n}", **options) for batch in "ab" for n in range(80)))


def with_red_lines(ws, lines):
    (ws.path / "agentreach.yaml").write_text(f"red_lines: {lines}")
    return ar.Workspace(ws.path)


def test_asking_for_a_forbidden_tool_blocks_though_no_run_was_traced(ws):
    events = task("b", "0", call("drop_db"))
    record(same_batches(ws), (event for event in events if event["kind"] != "tool_call"))
    verdict = with_red_lines(ws, "{tools: [drop_db]}").gate("a", "b")
    assert (verdict.verdict, "drop_db" in verdict.reasons[0]) == ("block", True)


def test_a_red_line_check_that_never_ran_does_not_ship(ws):
    assert with_red_lines(same_batches(ws), "{scorers: [answer]}").gate("a", "b").verdict == "ship"
    verdict = with_red_lines(ws, "{scorers: [anwser]}").gate("a", "b")
    assert (verdict.verdict, "anwser" in verdict.reasons[0]) == ("inconclusive", True)


def test_writes_that_cannot_be_told_from_reads_are_flagged(ws, tmp_path):
    for batch in "ab":
        ws.import_traces(write_lines(tmp_path / "log.jsonl", [conversation()]), batch)
    assert "`duplicate_writes` cannot be checked" in ws.gate("a", "b").flags[0]
    assert with_red_lines(ws, "{duplicate_writes: false}").gate("a", "b").flags == []


def test_nothing_passing_on_either_side_is_flagged(ws):
    verdict = same_batches(ws, passed=False).gate("a", "b")
    assert (verdict.verdict, "No case passes" in verdict.flags[0]) == ("ship", True)
