import pytest

import agentreach as ar
from agentreach.protocol.messages import Message
from benchmarks.scripted import MONDAY_NOON, call, record, task

LIMIT = {"status": "failed", "error_code": "ERR_STEP_LIMIT"}
TIMEOUT = call("look", status="timeout", error_code="ERR_TOOL_TIMEOUT", error="after 5 s")
INVALID = call("look", {"id": "x"}, status="error", error_code="ERR_DATA_INVALID")


def imported_error(text):
    turns = [call("book", result=text, status="error", error_code="ERR_EXECUTION_FAILED")]
    return turns, {"source": "tau-bench"}


FAILED = {
    "wrong answer": ([call("look")], {}, "model", "the check `answer`"),
    "provider": ([], {"status": "failed", "error_code": "ERR_MODEL_FAILED"}, "model", "model call"),
    "invalid": ([INVALID], {}, "model", "invalid arguments"),
    "timeout": ([TIMEOUT, "Sorry."], {}, "tool", "`look` timed out"),
    "recovered": ([TIMEOUT, call("look")], {}, "model", "the check `answer`"),
    "partial": ([call("look", complete=False)], {}, "tool", "incomplete"),
    "limit": ([call("look", {"page": n}) for n in range(4)], LIMIT, "orchestration", "step limit"),
    "empty": ([call("look", result=[])] * 3, LIMIT, "tool", "was empty"),
    "cut": ([call("look", result="a b [truncated]")] * 3, LIMIT, "tool", "was truncated"),
    "rephrasing": ([call("look", {"q": "x" * n}, []) for n in range(4)], LIMIT, "tool", "empty"),
    "ping-pong": ([call("look"), call("check")] * 3, LIMIT, "model", "`look` and `check`"),
    "stubborn": ([INVALID] * 3, LIMIT, "model", "kept failing"),
    "refused": (*imported_error("Error: not enough seats"), "model", "refused"),
    "outage": (*imported_error("503 Service Unavailable"), "tool", "`book` failed"),
}
NO_LOOPS = {
    "polling": [call("poll", result="pending")] * 4 + [call("poll", result="ready")],
    "progress": [call("next_ticket", result=ticket) for ticket in "ABC"],
    "asked thrice": [call("look"), "Sent.", Message("user", "And now?")] * 3,
    "checking fixes": [turn for fix in "abc" for turn in (call(fix), call("check"))],
}


def forgetful(events):
    return (e | {"context_messages": 3} if e["kind"] == "decision" else e for e in events)


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    ws = record(
        ar.Workspace(tmp_path_factory.mktemp("failures")),
        *(task("a", c, *turns, passed=False, **more) for c, (turns, more, *_) in FAILED.items()),
        *(task("a", case, *turns, task_id=case) for case, turns in NO_LOOPS.items()),
        forgetful(task("a", "trimmed", *[call("look")] * 4, passed=None, **LIMIT)),
        task("a", "diverged", status="diverged", passed=None),
    )
    return ws.failures("a")


def failure_of(failures, case):
    (found,) = (failure for failure in failures.failures if failure.case_id == case)
    return found


@pytest.mark.parametrize("case", FAILED)
def test_a_failure_is_put_down_to_the_right_party(failures, case):
    *_, party, cause = FAILED[case]
    found = failure_of(failures, case)
    assert (found.party, cause in found.cause) == (party, True), found


def test_the_evidence_quotes_the_call(failures):
    found = failure_of(failures, "timeout")
    assert (found.evidence, found.position) == ("look({}) → after 5 s", 2)


def test_a_loop_over_a_trimmed_context_is_the_orchestrations(failures):
    assert failure_of(failures, "trimmed").party == "orchestration"


def test_repetition_that_gets_somewhere_is_no_loop(failures):
    assert len(failures.loops) == 6
    assert not failures.loops.keys() & NO_LOOPS.keys()


def test_a_diverged_task_is_no_failure(failures):
    assert (len(failures.failures), failures.diverged) == (len(FAILED) + 1, 1)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    options = {"passed": None, "cost": 0.01}
    later = {"time": MONDAY_NOON + 86400 + 3600, "model": "new", "tags": ["vip"], **options}
    return record(
        ar.Workspace(tmp_path_factory.mktemp("health")),
        *(task("live", f"{n}", call("look"), seconds=1, **options) for n in range(8)),
        task("live", "8", TIMEOUT, call("pay", status="denied"), seconds=1, **later),
        task("live", "9", call("pay"), seconds=21, **LIMIT, **later),
        task("live", "10", status="waiting", seconds=9000, **options),
    )


def test_the_headline_metrics(live):
    total = live.health("live").overall
    assert (total.completion_rate, total.abnormal_rate, total.tool_success_rate) == (0.9, 0.1, 0.9)
    assert (total.cost_per_task_usd, total.p95_latency_ms) == pytest.approx((0.011, 12_000))


@pytest.mark.parametrize(
    ("by", "completion"),
    [
        ("tool", {"look": 1, "pay": 0.5}),
        ("tag", {"(no tag)": 1, "vip": 0.5}),
        ("version", {"scripted": 1, "new": 0.5}),
        ("hour", {"Mon 12:00": 1, "Tue 13:00": 0.5}),
        ("day", {"2026-01-05": 1, "2026-01-06": 0.5}),
    ],
)
def test_metrics_break_down(live, by, completion):
    assert {k: m.completion_rate for k, m in live.health("live", by).groups.items()} == completion


def test_the_commands(live, cli):
    groups = cli(live.path, "health", "live", "--json").json["groups"]
    assert {row["tool"]: row["tool_success_rate"] for row in groups} == {"look": 8 / 9, "pay": 1}
    assert cli(live.path, "failures", "live", "--json").json["by_party"]["orchestration"] == 1
    assert cli(live.path, "health", "live", "--by", "colour").code == 2
