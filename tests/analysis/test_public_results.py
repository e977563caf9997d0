"""The figures of the public tau-bench and tau2-bench results."""

import json

import pytest

import agentreach as ar

TELECOM = "tau2-bench/telecom_no-user_gpt-4.1.json.gz"
TUNED = "tau2-bench/telecom_no-user_gpt-4.1-finetuned.json.gz"


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "data" / "expected.json").read_text())


@pytest.fixture(scope="module")
def results(expected):
    files = expected["files"].items()
    return {name: file["figures"] for name, file in files if file["format"].endswith("-bench")}


@pytest.fixture(scope="module")
def imported(shared, results, tmp_path_factory):
    ws = ar.Workspace(tmp_path_factory.mktemp("tau"))
    for name in results:
        ws.import_traces([shared / "data" / name], batch=name)
    return ws


def test_every_summary_has_the_files_figures(imported, results):
    renamed = {"trajectories": "tasks", "tasks": "cases"}
    same = ("passed", "pass_rate", "pass_hat_k", "model_calls", "tool_calls", "tool_calls_by_name")
    tokens = ("input_tokens", "output_tokens", "cached_input_tokens")
    assert len(results) > 10
    for name, figures in results.items():
        summary = imported.summary(name).to_json()
        for theirs, ours in (renamed | {key: key for key in same + tokens}).items():
            assert summary[ours] == pytest.approx(figures[theirs], abs=1e-6), (name, theirs)
        # A recorded 0 beside tokens is not a price.
        if figures.get("cost_usd"):
            assert summary["cost_usd"] == pytest.approx(figures["cost_usd"]), name
        else:
            assert summary["cost_usd"] != 0, name


def test_every_comparison_comes_out(imported, expected):
    renamed = {
        "tasks_in_common": "cases_in_common",
        "common_contexts_with_different_action": "changed_decisions",
    }
    assert expected["comparisons"]
    for comparison in expected["comparisons"]:
        wanted = {renamed.get(key, key): value for key, value in comparison.items()}
        found = imported.diff(comparison["a"], comparison["b"]).to_json()
        assert {key: found[key] for key in wanted} == wanted


def test_the_first_screen_says_what_the_fine_tune_does_differently(imported):
    diff = imported.diff(TELECOM, TUNED)
    assert (diff.only_b_passes, diff.only_a_passes) == (16, 2)
    assert diff.causes["same_context"] == diff.changed_decisions == 40
    assert "3 cases: no longer calls `refuel_data`; 2 broke" in str(diff)
    assert "11 cases: makes calls one after another that were made at once; 9 fixed" in str(diff)
    assert diff.volatile_fields == []
    assert imported.gate(TELECOM, TUNED).verdict == "ship"
    assert imported.gate(TUNED, TELECOM).verdict == "block"


def test_every_failed_task_is_attributed_with_evidence(imported, results):
    for name, figures in results.items():
        failures = imported.failures(name).failures
        assert len(failures) == figures["trajectories"] - figures["passed"], name
        assert all(failure.evidence for failure in failures)


def test_imported_traces_do_not_claim_that_their_writes_agree(imported):
    assert imported.shadow_diff(TELECOM, TUNED).to_json()["same_writes"] is None
