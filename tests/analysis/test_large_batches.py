"""A batch too large to hold is read in parts, and gives what it would give if read whole."""

import pytest

import agentreach as ar
from agentreach.analysis import scope, shadow
from agentreach.analysis.diff import reader
from agentreach.analysis.diff.retraced import read_courses
from agentreach.protocol.messages import Message
from benchmarks.scripted import call, record, task

REFUND, NOTIFY = call("refund", {"amount": 50}), call("notify")
CASES = 48


def _task(batch, number):
    """Most cases repeat themselves. Others see a clock, loop, flip or change their words."""
    kind, changed = number % 8, batch == "b"
    clock = f"2026-01-05T12:00:0{int(changed and kind in (1, 2))}Z"
    look = call("look", {"id": number}, {"state": "sent", "seen": clock})
    turns = {
        2: [look, NOTIFY if changed else REFUND],
        3: [look] * (4 if changed else 1),
        4: ["Which?", Message("user", "That."), look, f"Done, says {batch}."],
    }.get(kind, [look, REFUND, "Done."])
    now = f" It is 2026-01-05 12:0{int(changed)}." * (kind == 5)
    passed = not (changed and kind in (3, 6))
    return task(batch, f"{number:02}", *turns, passed=passed, instructions=f"Be {batch}.{now}")


@pytest.fixture(scope="module")
def ws(tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("large"))
    for batch in "ab":
        for start in range(0, CASES, 16):
            record(ws, *(_task(batch, n) for n in range(start, start + 16))).traces.load()
    return ws


def _in_parts(monkeypatch):
    monkeypatch.setattr(scope, "STEPS_AT_A_TIME", 150)
    monkeypatch.setattr(reader, "MOST_KEPT", 5)
    monkeypatch.setattr(shadow, "PAIRS_AT_A_TIME", 20)


def _by_case(diff):
    return {case.case_id: (case.to_json(), case.contexts_in_common) for case in diff.cases}


@pytest.mark.parametrize("ignored", [[], ["seen"]])
def test_a_diff_in_parts_counts_every_case_and_reads_any_again(ws, monkeypatch, ignored):
    whole = ws.diff("a", "b", ignore_fields=ignored)
    expected = whole.to_json()
    _in_parts(monkeypatch)
    parts = ws.diff("a", "b", ignore_fields=ignored)
    found = parts.to_json()
    assert len(parts.cases.at_hand) == 5
    assert found.pop("changed_cases_left_out") == len(expected["changed_cases"]) - 5
    assert found.pop("changed_cases") == expected["changed_cases"][:5]
    assert found == {key: expected[key] for key in found}
    assert _by_case(parts) == _by_case(whole) and len(parts.to_frame()) == CASES
    assert "7 more are left out for size" in parts._repr_html_()


def test_the_census_is_the_same_when_the_store_counts_the_unchanged_cases(ws, monkeypatch):
    courses = read_courses(scope.Scope.of_batches(ws.traces, "a"))
    assert len(courses) == CASES and (3, ["look", "refund", "user"]) in [
        (course.decisions, sorted(course.sources)) for course in courses.values()
    ]

    def census():
        return vars(ws.diff("a", "b").cases._reader.census)

    whole = census()
    _in_parts(monkeypatch)
    assert census() == whole and whole["_differed"]


@pytest.mark.parametrize(
    "ask",
    [lambda ws: ws.failures("b"), lambda ws: ws.health("b"), lambda ws: ws.shadow_diff("a", "b")],
)
def test_other_results_in_parts_are_the_same(ws, monkeypatch, ask):
    whole = ask(ws).to_json()
    _in_parts(monkeypatch)
    monkeypatch.setattr(scope, "STEPS_AT_A_TIME", 25)
    assert ask(ws).to_json() == whole


def test_a_task_that_is_labelled_many_loads_later_is_read_whole(tmp_path):
    ws = ar.Workspace(tmp_path)
    record(ws, task("a", "1", *[REFUND] * 4, passed=False, task_id="t"))
    before = ws.trace("t")
    for n in range(10):
        record(ws, task("b", f"{n}", NOTIFY)).traces.load()
    after = ws.label("t", False)
    assert after.task["loads"] == [1, 12] and after.failure.loop
    assert after.to_json()["timeline"] == before.to_json()["timeline"]


def test_a_label_of_fail_is_shown_beside_the_cause_and_keeps_a_red_line(tmp_path):
    (tmp_path / "agentreach.yaml").write_text("red_lines:\n  scorers: [answer]\n")
    ws = ar.Workspace(tmp_path)
    record(ws, task("a", "1", REFUND), task("b", "1", NOTIFY, passed=False, task_id="t"))
    cause, reasons = ws.failures("b").failures[0].cause, ws.gate("a", "b").reasons
    assert "`answer`" in cause and "Red line" in reasons[0]
    for note in ("Unsure", "It never refunded"):
        ws.label("t", False, note=note)
    failures, diff = ws.failures("b"), ws.diff("a", "b")
    assert (failures.failures[0].cause, ws.gate("a", "b").reasons) == (cause, reasons)
    assert [scorer for _, scorer, _ in diff.case("1").checks] == ["label", "answer"]
    for shown in (str(failures), failures._repr_html_(), diff._repr_html_()):
        assert "answer" in shown and "It never refunded" in shown and "Unsure" not in shown
    ws.label("t", True)
    assert not ws.gate("a", "b").red_lines
