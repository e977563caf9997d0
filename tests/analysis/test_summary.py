import pytest

import agentreach as ar
from benchmarks.scripted import call, record, task


def test_unscored_tasks_are_not_hidden_in_the_average(ws):
    record(ws, task("a", "0"), *(task("a", f"{n}", passed=None) for n in (1, 2, 3)))
    summary = ws.summary("a")
    assert (summary.passed, summary.unscored, summary.pass_rate) == (1, 3, 1)
    assert "1 of 4 scored" in str(summary)


def test_alternating_repeats_are_flaky(ws):
    record(ws, *(task("a", "case", passed=bool(n % 2)) for n in range(4)))
    summary = ws.summary("a")
    assert (summary.pass_rate, summary.pass_hat_k[4], summary.flaky_cases) == (0.5, 0, ["case"])


def test_repeats_do_not_narrow_the_interval_by_themselves(ws):
    for batch, repeats in (("once", 1), ("often", 9)):
        record(ws, *(task(batch, f"{n}", passed=n < 7) for n in range(10) for _ in range(repeats)))
    once, often = (ws.summary(batch).pass_rate_interval for batch in ("once", "often"))
    assert often == pytest.approx(once)


def test_diverged_tasks_are_counted_apart_from_failed_ones(ws):
    record(ws, task("a", "1", passed=False), task("a", "2", status="diverged", passed=None))
    summary = ws.summary("a")
    assert (summary.failed, summary.diverged, summary.unscored) == (1, 1, 1)


def test_one_unpriced_call_leaves_the_cost_unknown(ws):
    record(ws, task("a", "1", cost=0.5), task("a", "2"))
    summary = ws.summary("a")
    assert (summary.cost_usd, summary.input_tokens, summary.unpriced_calls) == (None, None, 1)


def test_reused_answers_are_not_spend(ws):
    def reused(events):
        return (e | {"reused": True} if e["kind"] == "decision" else e for e in events)

    record(ws, task("a", "1", cost=0.02), *(reused(task("a", "1", cost=0.02)) for _ in range(10)))
    summary = ws.summary("a")
    assert (summary.cost_usd, summary.notional_cost_usd) == pytest.approx((0.02, 0.2))


def test_the_commands_print_the_fixed_keys_and_refuse_an_unknown_batch(ws, cli):
    record(ws, task("baseline", "1", call("look"), "Done.", cost=0.25))
    wanted = {"tasks": 1, "cases": 1, "passed": 1, "unscored": 0, "pass_rate": 1}
    wanted |= {"pass_hat_k": {"1": 1}, "model_calls": 2, "tool_calls": 1, "cost_usd": 0.5}
    wanted |= {"input_tokens": 200, "output_tokens": 20, "cached_input_tokens": None}
    assert cli(ws.path, "summary", "baseline", "--json").json.items() >= wanted.items()
    assert [row["batch"] for row in cli(ws.path, "batches", "--json").json] == ["baseline"]
    mistyped = cli(ws.path, "summary", "baselin")
    assert mistyped.code == 2 and "did you mean 'baseline'" in mistyped.err


def test_a_pin_stands_for_its_batch_until_it_is_moved(ws):
    record(ws, task("v1", "1"), task("v2", "1", passed=False))
    ws.pin("v1", "production")
    assert ar.Workspace(ws.path).diff("production", "v2").only_a_passes == 1
    ws.pin("v2", "production")
    assert ws.summary("production").batch == "v2"
    assert ws.unpin("production") == {}


def test_a_pin_never_hides_a_batch(ws):
    record(ws, task("v1", "1"), task("v2", "1"))
    with pytest.raises(ar.BadInput, match="no batch has"):
        ws.pin("v1", "v2")
    ws.pin("v1", "v3")
    record(ws, task("v3", "1"))
    with pytest.raises(ar.BadInput, match="both a batch and a pin"):
        ws.gate("v3", "v2")
