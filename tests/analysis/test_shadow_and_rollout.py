import json
import time

import pytest

import agentreach as ar
from agentreach.analysis.settings import RolloutSettings
from benchmarks.scripted import call, record, task


def refund(amount, **fields):
    return call("refund", {"order": 1, "amount": amount}, effect="write", **fields)


def beside(case, live_turns, shadow_turns, **options):
    yield from task("live", case, *live_turns, task_id=case, passed=None, cost=0.01)
    shadow = {"mode": "shadow", "parent_task_id": case, "passed": None, "cost": 0.02, "seconds": 3}
    yield from task("shadow", case, *shadow_turns, **shadow | options)


@pytest.fixture(scope="module")
def shadowed(tmp_path_factory):
    answers = [json.dumps({"total": 10 + n / 1000, "at": n, "lines": [1]}) for n in (1, 2)]
    return record(
        ar.Workspace(tmp_path_factory.mktemp("shadow")),
        beside("same", [refund(5), "Done."], [refund(5.0, answered_by="live"), "Done. "]),
        beside("more", [refund(50), "Done."], [refund(500, answered_by="stub"), "Done."]),
        beside("extra", ["Done."], [refund(5, answered_by="stub"), "Done."]),
        beside("json", answers[:1], answers[1:]),
        beside("crash", ["Done."], ["Done."], status="running"),
        task("live", "not sampled"),
        task("shadow", "same", mode="shadow", parent_task_id="erased"),
    )


def test_a_write_that_differs_is_spelt_out(shadowed):
    writes = {p.live.task_id: list(map(str, p.writes)) for p in shadowed.shadow_diff().pairs}
    assert writes["more"] == [
        "would have called `refund` with `amount=500`; live called it with `amount=50`"
    ]
    assert writes["extra"] == ["would have called `refund(order=1, amount=5)`; live did not"]
    assert writes["same"] == []
    assert set(shadowed.shadow_diff().write_counts) == {
        ("refund", "other arguments", 1),
        ("refund", "only the shadow", 1),
    }


def test_a_crashed_shadow_disagrees_and_an_orphan_is_counted(shadowed, cli):
    found = cli(shadowed.path, "shadow-diff", "--json").json
    assert (found["pairs"], found["unpaired"], found["agreement"]) == (5, 1, 0.2)
    assert (found["live"]["p95_latency_ms"], found["shadow"]["p95_latency_ms"]) == (1000, 3000)


@pytest.mark.parametrize(
    ("rules", "fields"),
    [
        ({}, {"at", "total"}),
        ({"ignore_fields": ["at"]}, {"total"}),
        ({"tolerances": {"total": 0.001}}, {"at"}),
        ({"tolerances": {"total": 0.0001}}, {"at", "total"}),
    ],
)
def test_outputs_are_compared_by_field_under_the_rules(shadowed, rules, fields):
    assert shadowed.shadow_diff(**rules).output_fields.keys() == fields


def traffic(name, count, *turns, days=4, stage="partial", arm="candidate", **options):
    attributes = {"rollout": name, "stage": stage, "arm": arm}
    options = {"passed": None, "time": time.time() - days * 86400, **options}
    return [task("live", f"{n}", *turns, attributes=attributes, **options) for n in range(count)]


@pytest.fixture(scope="module")
def rollouts(tmp_path_factory):
    limit = {"status": "failed", "error_code": "ERR_STEP_LIMIT"}
    names = ["good", "dip", "bad", "simple", "loops", "hung", "denied"]
    return record(
        ar.Workspace(tmp_path_factory.mktemp("rollout")),
        *(one for name in names for one in traffic(name, 80, cost=0.02)),
        *traffic("good", 80, arm="live", status="failed"),
        *traffic("good", 80, stage="shadow", status="failed"),
        *traffic("young", 80, days=2.9),
        *traffic("few", 5, status="failed"),
        *traffic("dip", 16, passed=False),
        *traffic("bad", 40, status="failed"),
        *traffic("simple", 8, tags=["simple"], passed=True),
        *traffic("simple", 1, tags=["simple"], passed=False),
        *traffic("loops", 1, **limit),
        *traffic("hung", 40, status="running"),
        *traffic("slow", 80, seconds=25),
        *traffic("denied", 1, call("delete", status="denied"), stage="internal", days=0),
    )


@pytest.mark.parametrize(
    ("name", "options", "advice", "reason"),
    [
        ("good", {}, "advance", "Set `rollout.stage` to `all`"),
        ("good", {"max_cost_per_task_usd": 0.01}, "hold", "Cost a task: $0.0200"),
        ("young", {}, "hold", "Days at this stage: 2.9"),
        ("young", {"min_days": 2, "max_cost_per_task_usd": 1}, "hold", "Cost a task: unknown"),
        ("few", {}, "hold", "Finished tasks: 5"),
        ("unheard of", {}, "hold", "Finished tasks: 0"),
        ("dip", {}, "hold", "Completion: 83.3%"),
        ("bad", {}, "roll back", "Completion: 66.7%"),
        ("simple", {}, "hold", "Completion of simple tasks"),
        ("loops", {}, "hold", "Abnormal tasks: 1.2%"),
        ("hung", {}, "hold", "40 unfinished"),
        ("slow", {}, "roll back", "P95 latency: 25 s"),
        ("denied", {}, "roll back", "tried to call `delete`"),
    ],
)
def test_the_advice_and_its_reason(rollouts, name, options, advice, reason):
    status = rollouts.rollout_status(name=name, stage="partial", **options)
    assert (status.advice, reason in " ".join(status.reasons)) == (advice, True), status


def test_a_rollout_that_is_off_reaches_nobody_and_holds(rollouts):
    assert RolloutSettings(stage="off").share == 0
    assert rollouts.rollout_status(name="good", stage="off").advice == "hold"


def test_the_command_exits_with_the_advice(rollouts, cli):
    done = cli(rollouts.path, "rollout", "status", "--name", "bad", "--stage", "partial", "--json")
    assert (done.code, done.json["advice"]) == (1, "roll back")


def test_a_write_that_the_recording_lacks_is_still_an_intention(ws):
    lacking = refund(500, status="missing", answered_by="gateway")
    record(ws, beside("1", ["Done."], [lacking], status="diverged"))
    assert "would have called `refund(order=1, amount=500)`" in str(ws.shadow_diff())


def test_a_rollout_whose_tools_mostly_fail_holds(ws):
    record(ws, *traffic("broken", 80, call("look", status="error"), "Done."))
    status = ws.rollout_status(name="broken", stage="partial")
    assert (status.advice, status.reasons[0][:16]) == ("hold", "Tool success: 0%")
